"""Which of a tool's reply headers reach its caller."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from maf_gateway.policy.diagnostics import Place

URL_HEADERS = frozenset(
    {"location", "content-location", "operation-location", "azure-asyncoperation"}
)
RATE_LIMIT_HEADERS = ("ratelimit*", "x-ratelimit*", "x-rate-limit*")

_DEFAULT = (
    "link", *URL_HEADERS, "retry-after", "etag", "last-modified", "content-disposition",
    "content-range", "deprecation", "sunset", "total", "total-count", "per-page", "x-total*",
    "x-count", "x-page", "x-page-*", "x-pagecount", "x-per-page", "x-perpage", "x-next*", "x-prev*",
    "x-hasmore", "x-has-more", "x-pagination*", "pagination-*", "x-cursor", "x-continuation*",
    "x-ms-continuation*", "x-wp-total*", "x-poll-interval", *RATE_LIMIT_HEADERS,
)  # fmt: skip
_NEVER = (
    # Cookies and credentials.
    "*cookie*", "*authenticat*", "*authorization*", "*api-key*", "*apikey*", "*auth-token*",
    "*access-token*", "*refresh-token*", "*security-token*", "*subject-token*", "*session*",
    "*secret*", "*password*", "*csrf*", "*xsrf*",
    # Those of one connection, or of a body that the gateway writes anew.
    "connection", "keep-alive", "proxy-*", "te", "trailer", "transfer-encoding", "upgrade", "via",
    "date", "server", "content-length", "content-type", "content-encoding", "content-md5",
    "*digest",
    # A browser, a cache or a proxy would obey these as if the gateway had said them.
    "access-control-*", "alt-svc", "clear-site-data", "content-security-policy*", "refresh",
    "strict-transport-security", "x-content-type-options", "*cache-control", "surrogate-*",
    "expires", "x-accel-*", "*sendfile*", "x-envoy-*",
    # The gateway's own.
    "maf-*", "idempotent-replayed", "preference-applied",
)  # fmt: skip
_NAME = re.compile(r"[A-Za-z0-9_.*-]{1,128}")
_ENTRY = re.compile(r"[a-z0-9_.-]+\*?")


class HeaderNames:
    """Names in any letter case, in which `*` stands for any text."""

    def __init__(self, patterns: Iterable[str], without: HeaderNames | None = None) -> None:
        pattern = re.compile("|".join(re.escape(p).replace(r"\*", ".*") for p in patterns))

        @lru_cache(maxsize=512)
        def has(name: str) -> bool:
            is_listed = _NAME.fullmatch(name) and pattern.fullmatch(name.lower())
            return bool(is_listed) and not (without and without.has(name))

        self.has = has


_FORBIDDEN = HeaderNames(_NEVER)


def compile_allowlist(written: Sequence[str] | None, place: Place) -> HeaderNames:
    for index, entry in enumerate(written or ()):
        if not _ENTRY.fullmatch(entry):
            (place / index).error(f"'{entry}' is no header's name, or start of one before a *")
        elif _FORBIDDEN.has(entry):
            (place / index).error(f"the header {entry} is never passed on; remove it")
    return _allowlist(("default",) if written is None else tuple(written))


def is_worth_adding(name: str) -> bool:
    """True if a tool's `reply_headers` may list the header, and the default lacks it."""
    is_valid = _ENTRY.fullmatch(name.lower()) and "*" not in name and name.lower() != "default"
    return bool(is_valid) and not (_FORBIDDEN.has(name) or _allowlist(("default",)).has(name))


@lru_cache(maxsize=256)
def _allowlist(entries: tuple[str, ...]) -> HeaderNames:
    names = (name for entry in entries for name in (_DEFAULT if entry == "default" else [entry]))
    return HeaderNames(names, without=_FORBIDDEN)
