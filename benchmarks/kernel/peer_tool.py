"""The peers' tool: one POST to the gateway on a kept connection, with no MCP layer to pay for."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import httpx2

from benchmarks.kernel import work


@asynccontextmanager
async def connect(setting: work.Setting) -> AsyncIterator[Callable[[str, str], Awaitable[str]]]:
    headers = {"Authorization": f"Bearer {setting.token}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:

        async def query_orders(shop: str, date_range: str) -> str:
            """Count a shop's orders."""
            arguments = {"shop": shop, "date_range": date_range}
            response = await http.post(f"{setting.url}/v1/tools/{work.TOOL}", json=arguments)
            return response.raise_for_status().text

        yield query_orders
