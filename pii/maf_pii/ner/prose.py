"""Selects the text that is sent to the model, and splits it into chunks."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN, View
from maf_pii.rules.hints import REFERENCE, THING, VERSION
from maf_pii.rules.names.en import is_listed_name

Offsets = tuple[int, int]

_CHUNK = 2000
_BREAKS = ("\n", "。", ". ", "? ", "! ", ";", ",", " ")
_HAN_RUN = lazy(f"[{HAN}]+")
_TWO_WORDS = lazy(rf"[^\W\d_{HAN}]{{2}}[ ,.:!?]?\s{{1,3}}[^\W\d_{HAN}]")
LABELS = (THING, REFERENCE, VERSION)


class Prediction(NamedTuple):
    """A model's output for one text: its labelled entities and its word boundaries."""

    entities: list[tuple[int, int, str]]
    words: list[Offsets]


class NameFinder(Protocol):
    """The processing before and after the model that is specific to one language."""

    def prose(self, text: str) -> str:
        """Return the text with a gap for each character that must not be read as a name."""

    def excerpt(self, text: str) -> View:
        """Return the part of the text that could contain a name."""

    def names(self, text: str, prediction: Prediction) -> Iterator[Offsets]: ...


def languages(chunk: str, hint: str) -> list[str]:
    """Return the languages in which the chunk is prose, not a label, a title or a code."""
    found = []
    characters = 0 if chunk.isascii() else sum(map(len, _HAN_RUN.findall(chunk)))
    if characters >= (16 if hint in LABELS else 5):
        found.append("zh")
    words = len(chunk.split(maxsplit=8))
    is_title = words < 7 and "\n" not in chunk and chunk.istitle() and chunk[-1].isalnum()
    fewest = 2 if characters else 8 if hint in LABELS else 3
    if words >= fewest and (characters or not is_title) and _TWO_WORDS.search(chunk):
        found.append("en")
    elif 2 <= words <= 3 and hint not in LABELS and is_listed_name(chunk):
        found.append("en")  # A bare name, as in a list or under an uninformative key.
    return found


def chunks(text: str) -> Iterator[Offsets]:
    """Cut the text at the strongest break, so that a name is not cut in two."""
    start = 0
    while len(text) - start > _CHUNK:
        cuts = (text.rfind(mark, start + _CHUNK // 2, start + _CHUNK) for mark in _BREAKS)
        end = next((cut + 1 for cut in cuts if cut > 0), start + _CHUNK)
        yield start, end
        start = end
    yield start, len(text)
