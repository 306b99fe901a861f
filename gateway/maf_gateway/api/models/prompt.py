"""What every adapter does with a request, given where things stand in its format."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar, Literal, TypeVar

import msgspec

from maf_gateway.api.models.paths import Path, Paths, parent_at
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.model_api import Reply, StoredId, Target
from maf_gateway.upstreams.echoes import EchoFilter
from maf_pii.restore.search import masks_in

_T = TypeVar("_T")

OPAQUE, SIGNATURE, TOOL_NAME, ENCODED_MEDIA = "opaque", "signature", "tool name", "encoded media"
IDENTIFIER = "identifier"
MEDIA = "Images, audio and files"

_ASSUMED_REPLY_TOKENS = 1024
_IS_OPAQUE = re.compile(r"[A-Za-z0-9+/=_.:;,|-]+")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_VERSION = re.compile(r"(?:_preview)?(?:_[0-9]{8}|_[0-9]{4}_[0-9]{2}_[0-9]{2})?\Z")
_SIGNED_TEXTS = ("thinking", "text", "content")


def parsed(body: Json, shape: type[_T], noun: str) -> _T:
    try:
        return msgspec.convert(body, shape)
    except msgspec.ValidationError as error:
        raise Refusal(Code.ERR721, f"This is not {noun}: {error}.") from None


def reply_tokens(most: int | None, replies: int | None = None) -> int:
    return min(max(most or _ASSUMED_REPLY_TOKENS, 1) * max(replies or 1, 1), 2**24)


def unversioned(tool_type: str) -> str:
    """`web_search_20250305` and `web_search_preview` are both `web_search`."""
    return _VERSION.sub("", tool_type[:100], count=1)


class BasePrompt:
    api: Literal["openai", "anthropic"] = "openai"
    endpoint = ""
    model: str | None = None
    streams = is_embedding = False
    offered: Collection[str] = ()
    provider_tools: Collection[str] = ()
    references: Sequence[StoredId] = ()
    mentions: Sequence[StoredId] = ()
    extends: StoredId | None = None
    deletes: StoredId | None = None
    unscannable: str | None = None
    reply_tokens: int | None = None
    not_scanned: tuple[str, ...] = ()
    """A path also leads into a string that holds JSON or CSV, so none may pass through a text."""

    paths: ClassVar[Paths] = Paths({})
    longest_name: ClassVar[int] = 64

    def __init__(self, body: Json) -> None:
        """Takes each opaque value out of the body, so that no scan can alter it."""
        self.target = Target("POST", f"/{self.endpoint}")
        self.aliases: dict[str, str] = {}
        self._put_back: list[tuple[Path, str]] = []
        self._identifiers: list[tuple[Path, str]] = []
        self._signed: list[tuple[StoredId, Path, str]] = []
        for role, path, parent in self.paths.strings_in(body):
            text = parent[key := str(path[-1])]
            if role == TOOL_NAME and "role" in parent:
                continue  # A message's name is its speaker's.
            if role == TOOL_NAME:
                if (alias := self._alias(text)) != text:
                    self.aliases[alias] = text
                    self._put_back.append((path, alias))
                else:
                    self._identifiers.append((path, text))
            elif role == IDENTIFIER:
                if not _NOT_IN_A_NAME.search(text):
                    self._identifiers.append((path, text))
            elif role == ENCODED_MEDIA and parent.get("type") != "base64":
                continue
            elif _IS_OPAQUE.fullmatch(text):
                parent[key] = ""
                self._put_back.append((path, text))
                for name in _SIGNED_TEXTS if role == SIGNATURE else ():
                    if isinstance(signed := parent.get(name), str):
                        self._signed.append(
                            (StoredId("signature", text), (*path[:-1], name), signed)
                        )

    def signatures_broken_in(self, masked: Json) -> list[StoredId]:
        return [one for one, at, text in self._signed if parent_at(masked, at)[at[-1]] != text]

    def for_provider(self, masked: Json, model: str, issued: Collection[StoredId]) -> Json:
        signed = [(path, text) for one, path, text in self._signed if one in issued]
        # Masking would break these, so only a secret in one stays masked.
        identifiers = [
            (path, text)
            for path, text in self._identifiers
            if (shown := parent_at(masked, path)[path[-1]]) != text
            if not any(mask.startswith("<SECRET") for _, mask in masks_in(shown))
        ]
        for path, text in (*self._put_back, *identifiers, *signed):
            parent_at(masked, path)[path[-1]] = text
        return masked | {"model": model} if "model" in masked else masked

    def reply(self, originals: Mapping[str, str], echoes: EchoFilter) -> Reply:
        raise NotImplementedError

    def _alias(self, name: str) -> str:
        """Providers refuse a name such as `crm.get`. It gets the same alias in every turn."""
        if len(name) <= self.longest_name and not _NOT_IN_A_NAME.search(name):
            return name
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
        return f"{_NOT_IN_A_NAME.sub('_', name[:55])}_{digest}"
