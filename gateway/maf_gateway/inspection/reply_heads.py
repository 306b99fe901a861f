"""Scans a tool's reply headers, masks them, and says which call each link stands for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import unquote

from maf_gateway import bodies, forms, jsondata
from maf_gateway.call import Call
from maf_gateway.errors import Refusal
from maf_gateway.inspection.inspector import Inspector
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.link_targets import Target
from maf_gateway.policy.compile.preconditions import arguments_for
from maf_gateway.policy.compile.reply_headers import RATE_LIMIT_HEADERS, HeaderNames
from maf_gateway.shown_head import ShownHead, ShownLink
from maf_gateway.upstreams.answer import Link, ReplyHead
from maf_gateway.upstreams.link_header import relations
from maf_gateway.upstreams.url_arguments import UrlArguments
from maf_pii import Fields, ScanError

_NO_PROSE = HeaderNames(["etag", "last-modified", "retry-after", "x-total*", *RATE_LIMIT_HEADERS])
_CURSOR_NAME = re.compile(r"(?i)cursor|continu|marker|(pag[a-z]{1,7}|next|skip|sync).?token")
_OPAQUE = re.compile(r"(?=.*[0-9]|.{16})[\w+/=.~:!-]+", re.ASCII)


def as_document(head: ReplyHead) -> dict[str, Json]:
    document: dict[str, Json] = dict(head.fields)
    for link in head.links:
        entry = {"url": link.url, "parameters": link.parameters}
        document.setdefault(link.header, []).append(entry)
    return document


async def scan_head(call: Call, head: ReplyHead, inspector: Inspector) -> None:
    document = as_document(head)
    body = bodies.Body(document, len(jsondata.encode(document)))
    kept = frozenset({*call.tool.spec.keep_url_parameters, *_cursors(call, head)})
    has_prose = not all(map(_NO_PROSE.has, document))
    fields = _fields(call.tool.pii_types, kept)
    call.head_scan = await inspector.scan_headers(call, body, fields, has_prose=has_prose)


@lru_cache(maxsize=256)
def _fields(types: frozenset[str] | None, kept: frozenset[str]) -> Fields | None:
    return Fields(types=types, keep_url_parameters=kept) if types or kept else None


def _cursors(call: Call, head: ReplyHead) -> set[str]:
    """Parameters such as `nextToken`, whose name alone would make a secret of an opaque value."""
    verdicts: dict[str, bool] = {}
    for link in head.links:
        for pair in link.url.partition("?")[2].split("&") if link.origin else ():
            name, _, value = map(unquote, pair.partition("="))
            if _CURSOR_NAME.search(name):
                name = name.lower()
                verdicts[name] = verdicts.get(name, True) and _is_opaque(call, value)
    return {name for name, is_opaque in verdicts.items() if is_opaque}


def _is_opaque(call: Call, value: str) -> bool:
    try:
        return bool(_OPAQUE.fullmatch(value)) and not call.policy.scanner.scan(value).findings
    except ScanError:
        return False


def pairs(head: ReplyHead, masked: Mapping[str, Json]) -> Iterator[tuple[str | Link, Json]]:
    """Each header's name, or link, with its masked form. A masked name takes its header with it."""
    yield from ((name, masked[name]) for name in head.fields if name in masked)
    entries = {link.header: iter(masked.get(link.header, ())) for link in head.links}
    for link in head.links:
        if entry := next(entries[link.header], None):
            url, parameters = entry.values()
            yield link, Link(link.header, url, parameters, link.origin, link.method)


def _shown_link(call: Call, link: Link, sent: Mapping[str, Json]) -> ShownLink:
    """All is read from the masked URL, so that nothing here can show more than it does."""
    rel = " ".join(relations(link.parameters)) or link.header.lower()
    url = link.url.replace("<", "%3C").replace(">", "%3E")
    shown = ShownLink(link.header, rel, url, link.parameters)
    if link.origin is None:
        return shown
    path = re.split("[?#]", url, maxsplit=1)[0]
    targets = _targets(call, link)
    if routed := next(filter(None, (target.proxy_url(url) for target in targets)), None):
        shown = shown._replace(url=routed, is_proxied=True, has_route=True)
    elif proxied := call.policy.link_targets.under_a_base(link.origin, path):
        shown = shown._replace(url=proxied + url[len(path) :], is_proxied=True)
    if found := call_for(call, link, targets):
        tool, arguments = found
        shown = shown._replace(tool=tool, arguments=_carried_over(call, tool, sent) | arguments)
    return shown


def _carried_over(call: Call, name: str, sent: Mapping[str, Json]) -> dict[str, Json]:
    """What no URL holds: headers such as a tenant's id, and the body of a search that pages."""
    source, target = call.tool.runs, call.policy.tools[name].runs
    assert isinstance(source, Endpoint)
    assert isinstance(target, Endpoint)
    is_same_read = name == call.name and call.tool.effect == "read"
    conditions, carried = arguments_for(source.placements).values(), {}
    for argument, value in sent.items():
        place = source.placements.get(argument) or (source.default_location, argument)
        if place[0] == "header":
            if place == target.placements.get(argument) and argument not in conditions:
                carried[argument] = value
        elif place[0] == "body" and is_same_read:
            carried[argument] = value
    return carried


def call_for(
    call: Call, link: Link, targets: list[Target] | None = None
) -> tuple[str, dict[str, Json]] | None:
    """The granted tool that a link stands for, and its arguments."""
    query = link.url.partition("#")[0].partition("?")[2]
    for target in _targets(call, link) if targets is None else targets:
        if grant := call.agent.grants.get(target.spec.name):
            arguments = UrlArguments(grant.tool, target.endpoint)
            try:
                arguments.add_url(target.values, query)
            except (Refusal, UnicodeError):
                return None
            return grant.tool.name, arguments.values
    return None


def _targets(call: Call, link: Link) -> list[Target]:
    """Granted ones first. Of those, one whose fixed query the link has, and then the one called."""
    path, _, query = link.url.partition("#")[0].partition("?")
    found = call.policy.link_targets.tools_at(link.origin or "", link.method, path)

    def rank(target: Target) -> tuple[bool, int, bool]:
        own = target.endpoint.own_query
        fixed = set(own[0].split("&")) - {""} if len(own) == 1 else set()
        shared = -len(fixed & set(query.split("&")))
        return target.spec.name not in call.agent.grants, shared, target.spec.name != call.name

    return sorted(found, key=rank) if len(found) > 1 else found


def shown_head(
    call: Call, head: ReplyHead, masked: Mapping[str, Json], sent: Mapping[str, Json]
) -> ShownHead:
    """`sent` is arguments that the caller may be shown again."""
    assert call.answer
    omitted = [name for name in head.omitted if not call.policy.scanner.spans(name)]
    shown = ShownHead(call.answer.status, {}, [], omitted)
    for original, its_masked in pairs(head, masked):
        if isinstance(original, str):
            shown.fields[original] = forms.as_text(its_masked)
            continue
        link = _shown_link(call, its_masked, sent)
        # Elsewhere, a redirect's URL may be signed, and give the result with no check or mask.
        is_withheld = call.answer.is_redirect and not (link.has_route or link.tool)
        if not is_withheld:
            shown.links.append(link)
    return shown
