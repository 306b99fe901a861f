"""Picks the headers that a tool's caller may get, and removes the gateway's credentials."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from maf_gateway.policy.compile.reply_headers import URL_HEADERS
from maf_gateway.upstreams.answer import Answer, Link, ReplyHead
from maf_gateway.upstreams.echoes import EchoFilter
from maf_gateway.upstreams.link_header import split_links
from maf_gateway.upstreams.reply_links import LinkResolver
from maf_gateway.upstreams.retry_after import retry_after

MAX_BYTES = 32 * 1024
MAX_LINKS = 32

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_SPELLINGS = {"etag": "ETag", **{name: name.title() for name in ("link", *URL_HEADERS)}}


def read_head(
    answer: Answer,
    headers: Mapping[str, str],
    is_allowed: Callable[[str], bool],
    echoes: EchoFilter,
    resolver: LinkResolver,
) -> ReplyHead | None:
    head, room = ReplyHead({}, [], []), MAX_BYTES
    for name, value in _allowed(answer, headers, is_allowed).items():
        if echoes.is_in(name.encode()):
            continue
        if len(value) > room:
            head.omitted.append(name)
            continue
        room -= len(value)
        if name == "Link":
            _add_links(head, value, resolver)
        elif name.lower() in URL_HEADERS:
            redirect = answer.status if name == "Location" and answer.is_redirect else 0
            head.links.append(resolver.link(name, value, redirect=redirect))
        else:
            head.fields[name] = value
    if head.fields:
        head.fields.update(zip(head.fields, echoes.clean([*head.fields.values()])[0], strict=True))
    return head if head.fields or head.links or head.omitted else None


def _allowed(
    answer: Answer, headers: Mapping[str, str], is_allowed: Callable[[str], bool]
) -> dict[str, str]:
    """Each name once, as the tool first spelled it, with its values joined."""
    hop_by_hop = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    spellings, found = dict(_SPELLINGS), dict[str, str]()
    for written, value in headers.items():
        if not is_allowed(written) or (lower := written.lower()) in hop_by_hop:
            continue
        name = spellings.setdefault(lower, str(written))
        if lower == "retry-after":
            # An error has its own `retry_after`.
            if answer.status < 400 and (seconds := retry_after(headers)) is not None:
                found[name] = str(seconds)
        elif name not in found:
            found[name] = _text(value)
        elif lower not in URL_HEADERS:
            found[name] += f", {_text(value)}"
    return found


def _add_links(head: ReplyHead, header: str, resolver: LinkResolver) -> None:
    links: list[Link] | None = None
    with suppress(ValueError):
        if len(written := split_links(header)) <= MAX_LINKS:
            links = [resolver.link("Link", *link) for link in written]
    if links is None:
        head.omitted.append("Link")
    else:
        head.links.extend(links)


def _text(value: str) -> str:
    """A header that is not UTF-8 is Latin-1."""
    try:
        value.encode()
    except UnicodeError:
        value = value.encode(errors="surrogateescape").decode("latin-1")
    return _CONTROL.sub(" ", value)
