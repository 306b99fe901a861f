"""Reading audit records back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from typing import Any

from maf_gateway import jsondata
from maf_gateway.errors import Unavailable
from maf_gateway.stores.backend import Backend, Link

PAGE = 200


async def links_after(backend: Backend, chain: str, seq: int) -> AsyncIterator[Link]:
    while page := await backend.links(chain, seq, PAGE):
        for link in page:
            yield link
        seq = page[-1].seq


async def count_links(backend: Backend) -> int:
    """A chain's numbers have no gaps, so bisecting finds its end without reading it."""
    total = 0
    for chain in await backend.chains():
        for first in await backend.links(chain, 0, 1):
            last, step = first.seq, 1
            while step:
                later = await backend.links(chain, last + step - 1, 1)
                last, step = (later[0].seq, step * 2) if later else (last, step // 2)
            total += last - first.seq + 1
    return total


async def links_with(backend: Backend, terms: Sequence[str]) -> AsyncIterator[Link]:
    """Newest first."""
    before = None
    while page := await backend.search(terms, before, PAGE):
        for _, link in page:
            yield link
        if len(page) < PAGE:
            return
        before = page[-1][0]


def shown(link: Link) -> dict[str, Any]:
    """A record, with its place in its chain."""
    try:
        return {**jsondata.decode(link.body), "chain": link.chain, "seq": link.seq}
    except (TypeError, ValueError):
        raise damaged(link) from None


def damaged(link: Link) -> Unavailable:
    return Unavailable(
        f"record {link.seq} of chain {link.chain} is damaged; run: maf-gateway audit verify"
    )
