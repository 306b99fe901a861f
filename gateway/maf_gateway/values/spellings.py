"""When two values are the same. A spelling is ignored only where it cannot change who is meant."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from maf_gateway import forms
from maf_gateway.jsondata import Json
from maf_pii import canonical

_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_SHAPES = {
    "email": re.compile(r"[\w.+'-]{1,64}@[\w.-]{1,255}", re.ASCII),
    "iban": re.compile(r"[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]){11,30}"),
    "phone": re.compile(r"\+[0-9](?:[ .()-]{0,2}[0-9]){6,14}"),
}
_WORDS = re.compile(r"(?=.*[^\W\d_])(?:[^\W\d_]+(?:['’-][^\W\d_]+)*|[0-9]+)(?:,? \w[\w'’-]*)*")
_LONGEST_WORDS = 200
_ISO_DATE = re.compile(r"[0-9]{4}-([0-9]{2}-[0-9]{2})")
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_WEB_LINK = re.compile(r"(?:(https?)://|(?=[\w-]+\.))([^/?#\\\s]+)([/?#]\S*)?", re.I | re.ASCII)
_CLEARLY_A_LINK = re.compile(r"https?://|www\.", re.I | re.ASCII)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Whole(NamedTuple):
    """A value as it is compared."""

    type: str
    text: str


class WebLink(NamedTuple):
    scheme: str
    """Empty if the link was written without one."""
    authority: str
    rest: str

    @property
    def whole(self) -> Whole:
        return Whole("url", f"{self.scheme}://{self.authority}{self.rest}")

    def vouches_for(self) -> list[Whole]:
        """A link that was given with https is not trusted without it."""
        schemes = ("", "https") if self.scheme == "https" else ("", "http", "https")
        return [self._replace(scheme=scheme).whole for scheme in schemes]


def whole(value: Json) -> Whole:
    text = forms.as_text(value)
    if isinstance(value, float | Decimal) and _PLAIN_FRACTION.fullmatch(text):
        return Whole("", text.rstrip("0").rstrip("."))
    for pii_type, shape in _SHAPES.items():
        if shape.fullmatch(text):
            return Whole(pii_type, canonical(pii_type, text))
    return Whole("", text)


def web_link(text: str) -> WebLink | None:
    """Nothing is decoded or resolved, so a host or a path that only looks alike stays different."""
    if not (match := _WEB_LINK.fullmatch(text)):
        return None
    scheme, authority, rest = (match[1] or "").lower(), match[2], match[3] or ""
    if authority.isascii() and "@" not in authority:
        authority = authority.lower().removesuffix(_DEFAULT_PORTS.get(scheme, ""))
    return WebLink(scheme, authority, "/" + rest.removeprefix("/").replace("&amp;", "&"))


def in_any_case(text: str) -> Whole | None:
    """For a name or a phrase. The case of a code, a path or a key may matter."""
    if len(text) > _LONGEST_WORDS or not _WORDS.fullmatch(text):
        return None
    # The Kelvin sign is `k` in lower case.
    is_plain = unicodedata.is_normalized("NFKC", text)
    return Whole("words", text.lower().replace("’", "'")) if is_plain else None


def given_as(value: Json) -> list[Whole]:
    """What a source vouches for when it gives this value."""
    link = web_link(value) if isinstance(value, str) and "@" not in value else None
    return [whole(value), *(link.vouches_for() if link else ())]


def sought_as(value: Json, *, is_id: bool) -> list[Whole]:
    """A source that has vouched for any of these has vouched for the argument's value."""
    found = [exact := whole(value)]
    text = exact.text
    if words := in_any_case(text):
        found.append(words)
    elif _CLEARLY_A_LINK.match(text) and (link := web_link(text)):
        found.append(link.whole)
    elif date := _ISO_DATE.fullmatch(text):
        found += Whole("date", text), Whole("date", date[1])
    elif not is_id and _NUMBER.fullmatch(text):
        found.append(Whole("quantity", text.rstrip("0").rstrip(".") if "." in text else text))
    return found
