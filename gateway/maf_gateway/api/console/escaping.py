"""Escapes text for a person to review: markup is inert, and invisible characters are shown."""

from __future__ import annotations

import msgspec
import regex
from markupsafe import Markup, escape

from maf_gateway import jsondata
from maf_gateway.jsondata import Json

# Invisible, space-like and bidirectional control characters. U+2800 is blank braille.
_UNSEEN = r"[[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]--[ \n\u3000]]+"
# A well-formed emoji has joiners, selectors or tags in it, and is passed over whole.
_PICTURE = r"\p{Extended_Pictographic}[\ufe0e\ufe0f]?\p{Emoji_Modifier}?"
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"{region}\x7f")
    for region in ("gbeng", "gbsct", "gbwls")
)
_EMOJI = rf"{_FLAGS}|[0-9#*]\ufe0f\u20e3|{_PICTURE}(?:\u200d{_PICTURE}){{0,4}}"
_INVISIBLE = regex.compile(rf"(?V1)(?:{_EMOJI})(*SKIP)(*FAIL)|{_UNSEEN}")
_STRING = regex.compile(r'("(?:[^"\\]++|\\.)*+")(:?)')
# Indentation multiplies the size of deeply nested data.
_LARGEST_INDENTED = 64 * 1024


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda run: f"⟨{_code_points(run[0])}⟩", text)


def has_invisible(value: Json) -> bool:
    return _INVISIBLE.search(jsondata.encode(value).decode()) is not None


def json_size(value: Json) -> int:
    return len(jsondata.encode(value))


def json_markup(value: Json) -> Markup:
    """Numbers keep their digits. Each string is isolated, so its script reorders no other."""
    data = jsondata.encode(value)
    if len(data) > _LARGEST_INDENTED:
        return Markup(_marked(data.decode()))
    parts = _STRING.split(msgspec.json.format(data, indent=2).decode())
    html = [parts[0]]
    for string, colon, rest in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        role = "key" if colon else "string"
        html.append(f'<bdi dir="ltr" class="{role}">{_marked(string)}</bdi>{colon}{escape(rest)}')
    return Markup("".join(html))


def _marked(text: str) -> str:
    return _INVISIBLE.sub(lambda run: f"<mark>{_code_points(run[0])}</mark>", str(escape(text)))


def _code_points(run: str) -> str:
    return " ".join(f"U+{ord(character):04X}" for character in run)
