"""Which web pages may use the MCP endpoint, and the CORS headers that let them."""

from __future__ import annotations

from aiohttp import hdrs, web
from yarl import URL

from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.model import Policy

_EXPOSED = (
    "Mcp-Session-Id, WWW-Authenticate, MAF-Call-Id, Idempotent-Replayed, Retry-After, RateLimit, "
    "RateLimit-Policy"
)
_PREFLIGHT_KEPT_S = 600


def cors_headers(request: web.Request, policy: Policy) -> dict[str, str]:
    """Refuses an origin that is not allowed. The token is no cookie, so credentials stay off."""
    if (origin := request.headers.get(hdrs.ORIGIN)) is None:
        return {}
    if not _allows(policy, origin):
        raise Refusal(Code.ERR703, "This origin is not in the policy's mcp.allowed_origins.")
    headers = {"Access-Control-Allow-Origin": origin, "Vary": "Origin"}
    if request.method != hdrs.METH_OPTIONS:
        return headers | {"Access-Control-Expose-Headers": _EXPOSED}
    # No list could name the `Mcp-Param-*` headers, which depend on the tool.
    wanted = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "")
    return headers | {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": wanted if wanted.isascii() else "",
        "Access-Control-Max-Age": str(_PREFLIGHT_KEPT_S),
    }


def _allows(policy: Policy, origin: str) -> bool:
    try:
        is_local = origin.isascii() and URL(origin).host in ("localhost", "127.0.0.1", "::1")
    except ValueError:
        return False
    return is_local or origin.lower() in (
        allowed.rstrip("/") for allowed in policy.mcp.allowed_origins
    )
