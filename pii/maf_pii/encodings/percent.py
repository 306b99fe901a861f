"""Percent-encoding, in URLs and forms."""

import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from maf_pii.encodings import base64_text
from maf_pii.encodings.escaping import Component, Escaping, byte_escapes, decoded_bytes
from maf_pii.encodings.windows import find_words
from maf_pii.normalization import View

ESCAPE = byte_escapes("%")

_NOT_IN_A_VALUE = r"""\s&?=#"'`<>{}$\\|()\[\]"""
_IN_A_SEGMENT = rf"[^{_NOT_IN_A_VALUE}/]"
_VALUE = re.compile(rf"=(?P<value>[^{_NOT_IN_A_VALUE}]++(?:==?(?![^{_NOT_IN_A_VALUE}]))?)")
_VALUE_OR_SEGMENT = re.compile(
    rf"{_VALUE.pattern}|(?<!{_IN_A_SEGMENT})(?=[^{_NOT_IN_A_VALUE}/%]*+%){_IN_A_SEGMENT}++"
)
# A loop of redirects escapes its target again each time, which must not use up the depth.
_PILE = re.compile(r"%(?:25){4,}+")
_NAME = re.compile(r"(?<![\w.%\[\]-])[\w.%\[\]-]++\Z")
_MAX_NAME_LENGTH = 96
_NEXT_PARAMETER = re.compile(r"&[\w.%\[\]-]{1,96}+=")
# Outside a parameter, a percent sign is more often a wildcard, a format or an amount.
_NOT_AN_ESCAPE = re.compile(r"(?i)%(?![2-9a-f][0-9a-f]|0[9ad])|\A%[0-9]{2}[^%]*+\Z")
# A form would escape an at sign, and does not begin a value with a space or hold such long words.
_LITERAL_PLUS = re.compile(r"\A\+|@|[A-Za-z0-9/]{32}")


def _decode(text: str) -> View:
    view = View(text).replacing((*pile.span(), "%") for pile in _PILE.finditer(text))
    return view.replacing(decoded_bytes(ESCAPE, view.text))


def _decode_form(text: str) -> View:
    return _decode(text.replace("+", " "))


def _encode(new: str, written: str) -> str:
    """A value that was written plainly gets a plain placeholder, which decodes to itself."""
    if any(mark in written or mark in new for mark in "%+") or "&" in new:
        return quote(new, safe="*", errors="replace")
    return new


IN_URL = Escaping(_decode, _encode)
IN_FORM = Escaping(_decode_form, _encode)


def _parameter_name(text: str, parameter: re.Match[str]) -> str:
    """Return the name before a value, unless the pair is as likely an assignment in code."""
    name = _NAME.search(text, max(0, parameter.start() - _MAX_NAME_LENGTH), parameter.start())
    if name and (
        text[name.start() - 1 : name.start()] in ("?", "&")
        or _NEXT_PARAMETER.match(text, parameter.end())
        or (name.start() == 0 and parameter.end() == len(text))
    ):
        return unquote(name[0])
    return ""


def _is_encoded_segment(segment: str) -> bool:
    return not _NOT_AN_ESCAPE.search(segment) and "\ufffd" not in unquote(segment)


def components(text: str) -> Iterator[Component]:
    """Yield the parameters of queries and forms, and whatever else holds escapes, in order."""
    for match in find_words(_VALUE_OR_SEGMENT if "%" in text else _VALUE, text):
        value = match["value"]
        if value is None:
            if _is_encoded_segment(match[0]):
                yield Component(*match.span(), IN_URL, True)
            continue
        name = _parameter_name(text, match)
        has_escape = ESCAPE.search(value) is not None
        has_spaces = "+" in value and (
            has_escape or not (_LITERAL_PLUS.search(value) or base64_text.decode(value))
        )
        if name or has_escape or has_spaces:
            escaping = IN_FORM if has_spaces else IN_URL
            yield Component(*match.span("value"), escaping, has_escape or has_spaces, name)
