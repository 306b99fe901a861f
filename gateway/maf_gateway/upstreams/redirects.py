"""Follows a redirect of a GET, to a host that the tool's `redirect_hosts` lists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urljoin

from multidict import CIMultiDict
from yarl import URL

from maf_gateway import forms
from maf_gateway.policy.compile.schemas import PRECONDITIONS
from maf_gateway.upstreams.reply_links import escaped
from maf_gateway.upstreams.request import Request

MAX_REDIRECTS = 5

_FOR_ANY_HOST = ("Accept", "Range", *PRECONDITIONS)


def redirected(request: Request, hosts: Sequence[str]) -> Request | None:
    """The next request, if policy allows one. Only the tool's own origin gets credentials."""
    location, endpoint = (request.reply_headers or {}).get("Location"), request.endpoint
    if not location or endpoint.method != "GET":
        return None
    try:
        url = URL(urljoin(str(request.url), escaped(location)), encoded=True).with_fragment(None)
        origin = URL(str(url.origin()))
    except ValueError:
        return None
    if url.scheme not in ("https", request.url.scheme) or "@" in url.raw_authority:
        return None
    if not _is_listed(origin.host_port_subcomponent or "", hosts):
        return None
    if str(origin) == endpoint.origin:
        lacking = {k: v.render() for k, v in endpoint.query.items() if k not in url.query}
        query = "&".join(filter(None, (url.raw_query_string, forms.encode(lacking))))
        return replace(request, url=_at(origin, url.raw_path, query), reply_headers=None)
    headers = CIMultiDict((k, request.headers[k]) for k in _FOR_ANY_HOST if k in request.headers)
    return replace(
        request,
        # With no origin, a redirect back to the tool gets no credentials either.
        endpoint=replace(endpoint, origin="", oauth=None, user_assertion=None, tls=None),
        url=_at(origin, url.raw_path, url.raw_query_string),
        headers=headers,
        body=None,
        reply_headers=None,
    )


def _at(origin: URL, path: str, query: str) -> URL:
    """A signed URL must keep each of its bytes."""
    return URL(f"{origin}{path}?{query}" if query else f"{origin}{path}", encoded=True)


def _is_listed(host: str, hosts: Sequence[str]) -> bool:
    return any(host.endswith(one[1:]) if one[0] == "*" else host == one for one in hosts)
