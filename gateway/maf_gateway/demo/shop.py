"""The sample tools: a small shop's HTTP API, which knows nothing of the gateway."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

CUSTOMER_EMAIL = "ines.duarte@example.com"


class Shop:
    def __init__(self, token: str) -> None:
        self._token = token
        self.tickets: list[dict[str, Any]] = []
        self.refunds: list[dict[str, Any]] = []
        self.mailings: set[int] = set()
        self.audience_size: int | str = 500

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[str]:
        app = web.Application()
        app.add_routes(
            [
                web.get("/shops/{shop}/orders", self._orders),
                web.get("/customers/{id}", self._customer),
                web.get("/search", self._search),
                web.post("/tickets", self._ticket),
                web.post("/refunds", self._refund),
                web.get("/audience", self._audience),
                web.post("/mailings", self._mail),
                web.delete("/mailings/{id}", self._cancel),
            ]
        )
        runner = web.AppRunner(app)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _orders(self, _: web.Request) -> web.Response:
        return web.json_response({"order_count": 42, "total_amount": 1834.5})

    async def _customer(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return web.json_response({"error": "no valid token"}, status=401)
        return web.json_response(
            {
                "email": CUSTOMER_EMAIL,
                "card": "4111 1111 1111 1111",
                "note": "Spoke to Maria Lopez about the delay. 手机13800138000",
                "debug": request.headers["Authorization"],
            }
        )

    async def _audience(self, _: web.Request) -> web.Response:
        return web.json_response({"size": self.audience_size})

    async def _mail(self, request: web.Request) -> web.Response:
        self.mailings.add(batch := (await request.json())["batch"])
        return web.json_response({"mailing": batch}, status=201)

    async def _cancel(self, request: web.Request) -> web.Response:
        self.mailings.discard(int(request.match_info["id"]))
        return web.Response(status=204)

    async def _search(self, _: web.Request) -> web.Response:
        return web.json_response({"hits": []})

    async def _ticket(self, request: web.Request) -> web.Response:
        self.tickets.append(await request.json())
        return web.json_response({"ticket": len(self.tickets)}, status=201)

    async def _refund(self, request: web.Request) -> web.Response:
        self.refunds.append(await request.json())
        return web.json_response({"refund": len(self.refunds)}, status=201)
