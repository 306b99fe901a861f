"""The calls that a gateway or a bare proxy is sent, and what a right reply holds."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Iterator

from benchmarks import load
from benchmarks.gateway import policies, users
from benchmarks.gateway.setups import Setup
from benchmarks.mock_servers import EMAILS_A_RESULT, VALUES_A_RESULT, shop_of_size
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Tokens

SECRET = secrets.token_hex(32)
CALLS_A_TASK = 10

_TOKEN_S = 30 * 86400
_MCP_HEADERS = {
    "MCP-Protocol-Version": "2026-07-28",
    "Mcp-Method": "tools/call",
    "Mcp-Name": "query_orders",
}
_MCP_CALL = (
    b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"query_orders","_meta":{'
    b'"io.modelcontextprotocol/protocolVersion":"2026-07-28",'
    b'"io.modelcontextprotocol/clientCapabilities":{}},"arguments":%s}}'
)
_streams = itertools.count()


def arguments(shop: str = "north") -> bytes:
    return b'{"shop":"%s","date_range":"2026-03-20"}' % shop.encode()


def credentials() -> dict[str, str]:
    return {"Authorization": f"Bearer {Tokens(Keyring(SECRET)).for_agent('analyst', _TOKEN_S)}"}


def requests(setup: Setup) -> Iterator[bytes]:
    """Without end. No key comes twice, and no task comes back."""
    headers, stream = credentials(), next(_streams)
    paths = [f"/v1/tools/{tool}" for tool in policies.tools_called(setup)]
    body = arguments(shop_of_size(setup.kilobytes))
    if setup.api == "mcp":
        paths, body, headers = ["/mcp"], _MCP_CALL % body, headers | _MCP_HEADERS
    elif setup.api == "proxy":
        paths, body = ["/proxy/shop/shops/north/orders"], b'{"date_range":"2026-03-20"}'
    for number, path in enumerate(itertools.cycle(paths)):
        if setup.in_task:
            headers["MAF-Task-Id"] = f"task-{stream}-{number // CALLS_A_TASK}"
        if setup.for_user:
            headers["MAF-User-Token"] = users.token(number // CALLS_A_TASK % users.USERS)
        if setup.keyed:
            headers["Idempotency-Key"] = f"key-{stream}-{number}"
        yield load.post(path, headers, body)


def is_masked(body: bytes, results: int = 1) -> bool:
    return body.count(b'"<') == results * VALUES_A_RESULT and b"@example.com" not in body


def is_clear(body: bytes, results: int = 1) -> bool:
    return body.count(b"@example.com") == results * EMAILS_A_RESULT


def is_right(setup: Setup, body: bytes) -> bool:
    if setup.kind != "gateway":
        return is_clear(body)
    # MCP carries a result twice: as text, and as structured content.
    return is_masked(body, 2 if setup.api == "mcp" else setup.kilobytes)
