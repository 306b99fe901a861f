"""Which values a request names, a result vouches for, and a call needs vouched for."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.trust import ANY, PHRASE, FieldPath, TrustedArgument, TrustedField
from maf_gateway.policy.model import Tool
from maf_gateway.values.in_text import URL, carried_by, vouched_in
from maf_gateway.values.links import links_in
from maf_gateway.values.request import named_in_text, word_spans
from maf_gateway.values.spellings import Whole, given_as, sought_as, web_link, whole
from maf_pii import Scanner

MAX_IN_TEXT = 1000
MAX_PHRASES_CHARS = 16 * 1024

_ID = re.compile(r"(?:^|[_.-])(?i:ids?|no|number|key)$|[a-z](?:Id|ID|No|Number|Key)s?$")
_HOST = re.compile(r"[a-z0-9.-]+")
_SCHEME = re.compile(r"\A\w*://")


class UnlistedValue(NamedTuple):
    """A value that policy does not list, so that a source must vouch for it."""

    argument: TrustedArgument
    at: str
    given: Json
    """As the call has it."""
    spellings: list[Whole]
    """A source may have given any of these."""


def values_at(
    value: Json, path: FieldPath, at: str = "", holder: Json = None
) -> Iterator[tuple[str, Json, Json]]:
    """Each value at a path, through any lists, between its location and the object that holds it.

    Empty ones are skipped.
    """
    if isinstance(value, list):
        inner = path[1:] if path[:1] == (ANY,) and len(path) > 1 else path
        for index, item in enumerate(value):
            is_last = path == (ANY,) and not isinstance(item, dict)
            yield from values_at(item, () if is_last else inner, f"{at}[{index}]", holder)
    elif path and isinstance(value, dict):
        for key in value if path[0] == ANY else path[:1]:
            yield from values_at(value.get(key), path[1:], f"{at}.{key}" if at else key, value)
    elif not path and value not in (None, ""):
        yield at, value, holder


def unlisted_values(tool: Tool, arguments: Json, scanner: Scanner) -> list[UnlistedValue]:
    return [
        found
        for argument in tool.trusted_arguments
        for found in _needing_a_source(argument, arguments, scanner)
        if argument.listed.isdisjoint(found.spellings) and not _in_domains(found)
    ]


def spellings_of(argument: str, value: Json) -> list[Whole]:
    return sought_as(value, is_id=bool(_ID.search(argument)))


def _needing_a_source(
    argument: TrustedArgument, arguments: Json, scanner: Scanner
) -> Iterator[UnlistedValue]:
    count = 0
    for at, value, _ in values_at(arguments, argument.path):
        if not argument.only:
            yield UnlistedValue(argument, at, value, spellings_of(argument.name, value))
            continue
        for text in _leaves(value, with_keys=True):
            for written, compared in carried_by(text, argument.only, scanner):
                if (count := count + 1) > MAX_IN_TEXT:
                    detail = f"'{argument.name}' has over {MAX_IN_TEXT} values that need a source."
                    raise Refusal(Code.ERR723, detail)
                yield UnlistedValue(argument, at or ANY, written, [compared])


def _in_domains(found: UnlistedValue) -> bool:
    if not (domains := found.argument.domains):
        return False
    host = ""
    for kind, text in found.spellings:
        if kind == "email":
            # A mail server may relay `eve%evil.com@example.com`.
            mailbox, _, domain = text.rpartition("@")
            host = domain if mailbox and not set("%!@") & set(mailbox) else ""
        elif kind == URL and (link := web_link(text.removeprefix("://"))):
            host = "" if _leads_elsewhere(link.rest) else link.authority
    return bool(_HOST.fullmatch(host)) and any(
        host.endswith(domain[1:]) if domain[0] == ANY else host == domain for domain in domains
    )


def _leads_elsewhere(path_and_query: str) -> bool:
    """A link within a link is most often an open redirect's target."""
    decoded = unquote(unquote(path_and_query))
    query = re.sub(r"\A[^?#]*[?#]?", "", decoded).replace("#", "&")
    given = (part for pair in parse_qsl(query, keep_blank_values=True) for part in pair)
    return "//" in decoded or "\\" in decoded or any(any(links_in(part)) for part in given)


def vouched_by(
    tool: Tool,
    arguments: Json,
    result: Json,
    scanner: Scanner,
    applies: Callable[[TrustedField, Json], bool],
    *,
    is_lookup: bool = False,
) -> set[Whole]:
    """A value that the agent sent proves nothing by coming back, unless policy says that it does.

    `applies` judges a field's conditions, given the object that holds the field.
    """
    vouched, unless_sent = set[Whole](), set[Whole]()
    for field in tool.trusted_fields:
        for _, value, holder in values_at(result, field.path):
            if applies(field, holder):
                found = _in_field(field, value, scanner)
                (vouched if is_lookup or field.trusts_echo else unless_sent).update(found)
    if not unless_sent:
        return vouched
    sent = set[str]()
    types = {value.type for value in unless_sent} - {""}
    for leaf in _leaves(arguments):
        sent.update(map(_loosely, (leaf, *(leaf[start:end] for start, end in word_spans(leaf)))))
        if types and any(field.only for field in tool.trusted_fields):
            sent.update(_loosely(value.text) for _, value in carried_by(leaf, types, scanner))
    return vouched | {value for value in unless_sent if _loosely(value.text) not in sent}


def _in_field(field: TrustedField, value: Json, scanner: Scanner) -> Iterator[Whole]:
    if not field.only:
        yield from given_as(value)
        return
    for text in _leaves(value):
        yield from (mention.value for mention in vouched_in(text, field.only - {PHRASE}, scanner))
        if PHRASE in field.only and len(text) <= MAX_PHRASES_CHARS:
            yield from named_in_text(text, scanner)


def named_in(request: Json, scanner: Scanner) -> set[Whole]:
    return {value for text in _leaves(request) for value in named_in_text(text, scanner)}


def _leaves(value: Json, *, with_keys: bool = False) -> Iterator[str]:
    if isinstance(value, dict | list):
        if with_keys and isinstance(value, dict):
            yield from value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, with_keys=with_keys)
    elif value is not None:
        yield value if isinstance(value, str) else whole(value).text


def _loosely(text: str) -> str:
    """A tool may tidy a value before it echoes it, such as by giving a link its scheme."""
    return "".join(filter(str.isalnum, _SCHEME.sub("", text).casefold()))
