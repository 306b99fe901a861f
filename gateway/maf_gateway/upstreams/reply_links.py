"""Tells whether a URL in a reply's header leads to one of the policy's tools."""

from __future__ import annotations

from urllib.parse import quote, unquote, unquote_plus, urljoin, urlsplit

from yarl import URL

from maf_gateway.policy.compile.link_targets import LinkTargets
from maf_gateway.upstreams.answer import Link
from maf_gateway.upstreams.echoes import EchoFilter
from maf_gateway.upstreams.echoes.filter import REDACTED
from maf_gateway.upstreams.link_header import relations
from maf_gateway.upstreams.request import Request

_PAGES = {"first", "last", "next", "prev", "previous"}


def escaped(url: str) -> str:
    """Escapes what no URL may hold, and leaves the rest as it is."""
    return quote(url, safe="%/:?#[]@!$&'()*+,;=|^{}", errors="surrogateescape")


class LinkResolver:
    def __init__(
        self, targets: LinkTargets, echoes: EchoFilter, request: Request, answered: URL
    ) -> None:
        """`answered` is the URL that gave the reply, after any redirect that was followed."""
        self._targets, self._echoes = targets, echoes
        self._endpoint, self._path = request.endpoint, request.url.raw_path
        self._answered = str(answered)

    def link(self, header: str, written: str, parameters: str = "", redirect: int = 0) -> Link:
        """`redirect` is the reply's status, if this is the Location of a redirect."""
        own, parameters = self._endpoint, self._clean(parameters)
        # Clients turn a POST into a GET after a 302, and any method after a 303.
        keeps_method = redirect in (301, 307, 308) or (redirect == 302 and own.method != "POST")
        method = own.method if keeps_method else "GET"
        try:
            url = urlsplit(urljoin(self._answered, escaped(written)))
            origin, path = str(URL(f"{url.scheme}://{url.netloc}").origin()), url.path or "/"
        except ValueError:
            return Link(header, self._clean(written), parameters)

        if not self._targets.tools_at(origin, method, path):
            if _PAGES.intersection(relations(parameters)) and self._is_page(path, url.query):
                origin, path, method = own.origin, self._path, own.method
            elif not redirect and self._is_own_by_another_name(path):
                origin = own.origin
        is_ours = self._targets.tools_at(origin, method, path) or (
            not redirect and self._targets.under_a_base(origin, path)
        )
        if not is_ours or self._clean(path) != path:
            return Link(header, self._clean(written), parameters)
        query = "&".join(filter(self._is_for_caller, url.query.split("&")))
        target = path + (query and f"?{query}") + (url.fragment and f"#{url.fragment}")
        return Link(header, self._clean(target), parameters, origin, method)

    def _is_page(self, path: str, query: str) -> bool:
        """GitHub names the pages of /repos/OWNER/NAME/issues as /repositories/ID/issues."""
        is_same_list = path.rpartition("/")[2] == self._path.rpartition("/")[2]
        return path.endswith(self._path) or (is_same_list and bool(query))

    def _is_own_by_another_name(self, path: str) -> bool:
        """A server often calls itself by its public name, while policy has an internal one."""
        is_beside = path.split("/")[1:2] == self._path.split("/")[1:2]
        return is_beside and bool(self._targets.tools_at(self._endpoint.origin, "GET", path))

    def _is_for_caller(self, pair: str) -> bool:
        """The gateway adds its own parameters again when the link is followed."""
        name, _, value = pair.partition("=")
        if not pair or unquote_plus(name) in self._endpoint.query:
            return False
        return unquote(self._clean(value)) != REDACTED

    def _clean(self, text: str) -> str:
        return str(self._echoes.clean(text)[0]) if text else text
