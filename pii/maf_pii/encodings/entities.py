"""The character references of HTML and XML. Entities that a document declares are not expanded."""

import html
import re
from collections.abc import Iterator
from html.entities import html5

from maf_pii.encodings.escaping import Escaping
from maf_pii.normalization import View

# Feeds that escape their text on every save pile up "amp;", which must not use up the depth.
REFERENCE = re.compile(
    r"&(?:(?P<pile>(?:amp;){3,}+)|#[0-9]{1,12};|#[xX][0-9a-fA-F]{1,12};|(?P<name>\w{2,32};))"
)


def references(text: str, start: int, end: int) -> Iterator[tuple[int, int, str]]:
    """Yield the range and character of each reference in a part of the text."""
    for reference in REFERENCE.finditer(text, start, end):
        if reference["name"]:
            character = html5.get(reference["name"], "")
        else:
            character = "&" if reference["pile"] else html.unescape(reference[0])
        if len(character) == 1:
            yield reference.start(), reference.end(), character


def decode(text: str) -> View:
    return View(text).replacing(references(text, 0, len(text))) if "&" in text else View(text)


def _escape(new: str, written: str) -> str:
    return html.escape(new)


def _escape_like(new: str, written: str) -> str:
    return html.escape(new) if REFERENCE.search(written) or REFERENCE.search(new) else new


# In markup, a placeholder's brackets would open a tag.
IN_MARKUP = Escaping(decode, _escape)
# Elsewhere, a value that was written plainly gets a plain placeholder.
IN_TEXT = Escaping(decode, _escape_like)
