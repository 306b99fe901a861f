"""What an operation's successful responses mean for its tool: files, headers and Accept."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from maf_gateway import media
from maf_gateway.policy.compile.reply_headers import is_worth_adding
from maf_gateway.policy.importers.openapi.document import Document, Unsupported
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument
from maf_gateway.policy.importers.openapi.shapes import shape_of

ANY_TYPE = "*/*"

_MEDIA_RANGE = re.compile(r"(\*|[a-z0-9.+_-]{1,127})/(\*|[a-z0-9.+_-]{1,127})")
# GitHub lists most of its own types in prose.
_VENDOR_TYPE = re.compile(r"application/vnd\.[a-z0-9.+-]{0,100}[a-z0-9]")
# These hold the same data as the JSON beside them, so an agent has no cause to ask for one.
_SAME_DATA = re.compile(r".*(\*|/json|/xml|/html|yaml|protobuf|cbor.*)")
_MOST_TYPES_LISTED = 12


@dataclass
class Responses:
    media_types: dict[str, None] = field(default_factory=dict)
    headers: dict[str, None] = field(default_factory=dict)
    has_file: bool = False
    only_redirects: bool = False

    def reply_headers(self) -> list[str]:
        added = {name.lower(): name for name in self.headers if is_worth_adding(name)}
        return ["default", *added.values()] if added else []

    def binary_types(self) -> list[str]:
        named = [t for t in self.media_types if t != ANY_TYPE and media.kind_of(t) == "binary"]
        # A server that declares a file of no particular type sends each with its own.
        if media.BINARY in named or (self.has_file and not named):
            return [ANY_TYPE]
        return named

    def is_download(self) -> bool:
        """It declares a file, or has no answer that can be scanned."""
        opaque = all(map(media.is_opaque, self.media_types))
        return bool(self.binary_types()) and (self.has_file or opaque)


def read_responses(document: Document, operation: Operation) -> Responses:
    """A request needs none of them, so one that is faulty is passed over."""
    found, written = Responses(), operation.written.get("responses")
    listed = written if isinstance(written, dict) else {}
    successes = [entry for status, entry in listed.items() if status.startswith("2")]
    found.only_redirects = not successes and bool(listed.keys() & {"302", "303", "307"})
    for entry in successes:
        with suppress(Unsupported):
            response = document.resolved(entry, "a response")
            found.headers |= dict.fromkeys(document.mapping(response.get("headers"), "'headers'"))
            for name, described in document.mapping(response.get("content"), "'content'").items():
                if _MEDIA_RANGE.fullmatch(name := name.partition(";")[0].strip().lower()):
                    found.media_types[name] = None
                    schema = document.mapping(described, "a media type").get("schema")
                    found.has_file |= shape_of(document, schema).binary
    return found


def accept_argument(document: Document, operation: Operation, found: Responses) -> list[Argument]:
    """An argument for the Accept header, where it changes what the answer holds."""
    offered = dict(found.media_types)
    if isinstance(description := operation.written.get("description"), str):
        document.text(description, "a description")
        offered |= dict.fromkeys(_VENDOR_TYPE.findall(description))
    if len(offered) < 2 or all(map(_SAME_DATA.fullmatch, offered)):
        return []
    # No enum, since a client under /proxy sends its own Accept.
    listed = ", ".join(list(offered)[:_MOST_TYPES_LISTED])
    return [Argument("Accept", "header", {"type": "string"}, False, f"The answer's type: {listed}")]


def allowed_types(declared: Sequence[str], allowed: Sequence[str]) -> list[str]:
    """The types and ranges that are in both lists."""
    both = [
        narrow
        for one in declared
        for other in allowed
        for wide, narrow in ((one, other), (other, one))
        if wide in (ANY_TYPE, narrow, f"{narrow.partition('/')[0]}/*")
    ]
    return list(dict.fromkeys(both))
