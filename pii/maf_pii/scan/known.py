"""Finds values that are already known to be sensitive, however they are formatted."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from maf_pii.canonical_forms import canonical
from maf_pii.encodings.layers import may_be_encoded
from maf_pii.findings import Hit, ScanError
from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP, HAN, normalize

# A value begins and ends at a token boundary. In scripts without spaces, each character is a token.
_UNSPACED = f"{HAN}\u0e00-\u0e7f\u3040-\u30ff\uac00-\ud7af"
_TOKEN = lazy(rf"[{_UNSPACED}{GAP}]|\d+|(?:[^\W\d_{_UNSPACED}]|[\u0300-\u036f])++")
_ASCII_TOKEN = re.compile(r"[a-z]++|[0-9]++")
_TAG = re.compile(r"<[/!a-z]")
_COUNTRY_CODE = lazy(
    r"\+(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[0-9]{3})(?=[0-9]{7})"
)

_MIN_LENGTH = 2
_PREFIX = 6
# Values built to share a prefix could make the search quadratic. Past this, it is refused.
_BUDGET_PER_CHARACTER = 64
# Past this, looking for each value in turn costs more than one search for them all.
_MAX_FOR_QUICK_CHECK = 1000
_MAX_FOR_CHECK_OF_EACH_TEXT = 32
_NOT_IN_A_TOKEN = bytes(code for code in range(128) if not chr(code).isalnum())


def _bare(token: str) -> str:
    if token.isascii():
        return token.lower()
    letters = unicodedata.normalize("NFKD", token.casefold())
    return "".join([letter for letter in letters if not unicodedata.combining(letter)])


def bare_words(text: str) -> list[str]:
    """Return the tokens of a normalised text, in lower case and without accents."""
    if text.isascii():
        return _ASCII_TOKEN.findall(text.lower())
    return list(map(_bare, _TOKEN.findall(text)))


def _bare_text(text: str) -> str:
    if text.isascii():
        return text.encode().translate(None, _NOT_IN_A_TOKEN).lower().decode()
    return "".join(bare_words(text))


def _spellings(kind: str, text: str) -> Iterator[str]:
    yield normalize(text).text
    # A tool may quote a password with escapes, where nothing else shows it to be part of a URL.
    if kind == "secret" and not text.isalnum():
        yield from (quote(text, safe, errors="replace") for safe in ("", "/"))
    if kind == "phone":
        number = canonical(kind, text)
        yield number
        if country := _COUNTRY_CODE.match(number):
            yield from (number[country.end() :], "0" + number[country.end() :])


class Known:
    """Values to find in any text, ignoring case, accents, spacing and punctuation."""

    __slots__ = ("_lengths", "_others", "_types")

    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        self._types: dict[str, str] = {}
        self._lengths: dict[str, list[int]] = {}
        self._others: tuple[Known, ...] = ()
        self.add(values)

    def __bool__(self) -> bool:
        return bool(self._types) or any(self._others)

    def __or__(self, other: "Known") -> "Known":
        """Return an instance that finds the values of both, without copying either."""
        both = Known(())
        both._others = (self, other)
        return both

    def add(self, values: Iterable[tuple[str, str]]) -> None:
        """Add values. Other threads may go on scanning meanwhile, but not adding."""
        lengths: dict[str, set[int]] = {}
        for kind, text in values:
            for bare in map(_bare_text, _spellings(kind, text)):
                if len(bare) >= _MIN_LENGTH and self._types.get(bare) != "secret":
                    self._types[bare] = kind
                    prefix = bare[: _PREFIX if len(bare) >= _PREFIX else _MIN_LENGTH]
                    lengths.setdefault(prefix, set()).add(len(bare))
        for prefix, sizes in lengths.items():
            self._lengths[prefix] = sorted(sizes.union(self._lengths.get(prefix, ())))[::-1]

    def may_be_in(self, texts: Iterable[str]) -> bool:
        """A fast precheck. If it returns False, a scan would find no known value in the texts."""
        text = "\n\n".join(texts)
        if self._others or len(self._types) > _MAX_FOR_QUICK_CHECK:
            return True
        # JSON inside a string can escape a value any number of times, and tags can split one.
        if "\\" in text or _TAG.search(text) or may_be_encoded(text):
            return True
        return self._is_written_in(normalize(text).text)

    def _is_written_in(self, text: str) -> bool:
        return any(map(_bare_text(text).__contains__, list(self._types)))

    def find(self, text: str) -> Iterator[Hit]:
        """Yield the longest value that starts at each token of a normalised text."""
        is_small = not self._others and len(self._types) <= _MAX_FOR_CHECK_OF_EACH_TEXT
        if is_small and text.isascii() and not self._is_written_in(text):
            return
        starts: dict[int, int] = {}
        ends: dict[int, int] = {}
        tokens = []
        size = 0
        for token in _TOKEN.finditer(text):
            tokens.append(_bare(token[0]))
            starts[size] = token.start()
            size += len(tokens[-1])
            ends[size] = token.end()
        bare = "".join(tokens)
        yield from self._find_in(bare, starts, ends)

    def _find_in(self, bare: str, starts: dict[int, int], ends: dict[int, int]) -> Iterator[Hit]:
        for other in self._others:
            yield from other._find_in(bare, starts, ends)
        budget = _BUDGET_PER_CHARACTER * len(bare) + 4096
        for at, start in starts.items() if self._types else ():
            long = self._lengths.get(bare[at : at + _PREFIX], ())
            for length in (*long, *self._lengths.get(bare[at : at + _MIN_LENGTH], ())):
                end = ends.get(at + length)
                budget -= 1 + (length >> 8 if end else 0)
                if budget < 0:
                    raise ScanError("the known values are too alike to search this text for")
                if end and (kind := self._types.get(bare[at : at + length])):
                    yield start, end, kind
                    break
