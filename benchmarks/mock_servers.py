"""The other processes in a benchmark: the tool, and a bare proxy to compare with.

python -m benchmarks.mock_servers tool | python -m benchmarks.mock_servers bare|bare-uvloop TOOL_URL
"""

from __future__ import annotations

import asyncio
import itertools
import json
import re
import sys
from collections.abc import Iterable

import aiohttp
import uvloop
from aiohttp import web
from stdnum import luhn
from stdnum.iso7064 import mod_11_2

RESULT_BYTES = 1024
VALUES_A_RESULT = 8
EMAILS_A_RESULT = 2

_SIZED = re.compile(r"/shops/kb-(\d+)/")


def result_for(number: int) -> bytes:
    """About 1 KB with 8 personal values. All differ from call to call, so no cache can help."""

    def customer(n: int) -> dict[str, object]:
        card = f"411111{n % 10**9:09}"
        resident = f"{110101 + n // 10_000 % 2}{1960 + n // 1000 % 40}03{10 + n % 18}{n % 1000:03}"
        return {
            "customer_no": n % 9000,
            "email": f"buyer{n}@example.com",
            "phone": f"138{n % 10**8:08}",
            "card": card + luhn.calc_check_digit(card),
            "id_number": resident + mod_11_2.calc_check_digit(resident),
            "tier": "gold",
            "active": True,
        }

    items = [
        {"sku": f"SKU-{100 + i}", "title": "Steel water bottle", "quantity": i + 1, "price": 19.5}
        for i in range(4)
    ]
    result = {
        "order_count": 2,
        "total_amount": 195.0,
        "currency": "EUR",
        "updated": "2026-03-20T09:15:00Z",
        "customers": [customer(2 * number), customer(2 * number + 1)],
        "items": items,
        "note": "",
    }
    filler = "The parcels left the warehouse on time and no returns were asked for. " * 9
    result["note"] = filler[: RESULT_BYTES - len(json.dumps(result, separators=(",", ":")))]
    return json.dumps(result, separators=(",", ":")).encode()


def shop_of_size(kilobytes: int) -> str:
    """The shop for whose orders the tool gives a result of this size."""
    return "north" if kilobytes == 1 else f"kb-{kilobytes}"


async def _pages_for(numbers: Iterable[int]) -> bytes:
    pages = []
    for number in numbers:
        pages.append(result_for(number))
        await asyncio.sleep(0)  # A small call must not wait here, or the gateway takes the blame.
    return b'{"order_count":2,"total_amount":195.0,"pages":[%s]}' % b",".join(pages)


async def serve(handler: aiohttp.typedefs.Handler) -> None:
    app = web.Application()
    app.router.add_post("/{path:.*}", handler)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    # It lives for as long as the benchmark holds its standard input open.
    await asyncio.to_thread(sys.stdin.read)


async def tool() -> None:
    numbers = itertools.count()

    async def answer(request: web.Request) -> web.Response:
        await request.read()
        if sized := _SIZED.match(request.path):
            body = await _pages_for(itertools.islice(numbers, int(sized[1])))
        else:
            body = result_for(next(numbers))
        return web.Response(body=body, content_type="application/json")

    await serve(answer)


async def bare_proxy(tool_url: str) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def forward(request: web.Request) -> web.Response:
            async with session.post(tool_url, data=await request.read()) as response:
                body = await response.read()
            return web.Response(body=body, status=response.status, content_type="application/json")

        await serve(forward)


if __name__ == "__main__":
    run = uvloop.run if sys.argv[1] == "bare-uvloop" else asyncio.run
    run(tool() if sys.argv[1] == "tool" else bare_proxy(sys.argv[2]))
