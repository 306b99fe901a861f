"""Cuts English text into sentences and words, and sorts the words by how much they need a model."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from maf_pii.ner.english_words import ALL_GIVEN, ALSO_WORDS, INFORMAL, Dictionary
from maf_pii.normalization import GAP, HAN, View
from maf_pii.rules.names.en import WORD, bare
from maf_pii.rules.wordlists.en import AMBIGUOUS, COUNTRIES, FUNCTION_WORDS, SURNAMES, TECHNOLOGY
from maf_pii.rules.wordlists.world import MORE_SURNAMES

# A full stop after a title or an initial ends no sentence, nor does the wrapping of a long line.
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z][a-z])(?<!\b\w)(?<!Mrs)(?<!Prof)[.!?][\"”)]?\s+(?=[\"“(]?[A-Z])"
    r"|(?<!.{60}[a-z,])\r?\n\s*|\r?\n\s*\n"
)
_CHARACTER = r"[!#-&*+\--:=?-Z\\^-z]"
# Masks, code, Chinese, URLs, emails, identifiers, hashes and long numbers.
_NOT_WORDS = re.compile(
    rf"[{GAP}{HAN}]+|`[^`\s]{{1,80}}`|(?<!{_CHARACTER})"
    rf"(?={_CHARACTER}*?(?:://|\w_\w|@[\w-]+\.\w|\d[A-Za-z]+\d|\d{{5}}|\d[-:]\d\d[-:]\d))"
    rf"{_CHARACTER}{{5,}}(?<![.:!?])"
)
_WORD = re.compile(rf"(?<![\w@#\\$])(?<!\w'){WORD}(?![\w\\]|\.[a-z]|\((?![A-Z]))")
_IN_A_PATH = re.compile(r"[a-z0-9][./]\Z|(?<!\w)[./-]\Z")
# Camel case, but for a surname's prefix, or the plural of an acronym.
_IDENTIFIER = re.compile(
    r"(?!(?:Mc|Mac|De|Di|Du|La|Le|Van|Fitz)[A-Z][a-z]+(?:-|\Z))[^-']*[a-z][A-Z]|[A-Z]{2,}s\Z"
)


class Kind(Enum):
    NEVER = auto()  # Grammar, software, a country or an identifier.
    COMMON = auto()
    AMBIGUOUS = auto()  # Both a name and a word, such as "Bill" or "Stone".
    UNFAMILIAR = auto()
    LISTED = auto()


class Word(NamedTuple):
    start: int
    end: int
    text: str
    kind: Kind

    @property
    def is_capitalised(self) -> bool:
        return self.text[0].isupper() and not self.text.isupper()


class Sentence(NamedTuple):
    """`view` has one character for each thing that is not a word. The words index its text."""

    offset: int
    view: View
    words: list[Word]

    def original(self, start: int, end: int) -> tuple[int, int]:
        start, end = self.view.original(start, end)
        return self.offset + start, self.offset + end


def _kind(written: str, dictionary: Dictionary) -> Kind:
    word = bare(written)
    if word in FUNCTION_WORDS or word in TECHNOLOGY or word in COUNTRIES or word in INFORMAL:
        return Kind.NEVER
    if _IDENTIFIER.match(written):
        return Kind.NEVER
    if word in AMBIGUOUS or word in SURNAMES or (word in ALSO_WORDS and written.islower()):
        return Kind.AMBIGUOUS
    if word in ALL_GIVEN or word in MORE_SURNAMES:
        return Kind.AMBIGUOUS if word in dictionary.words else Kind.LISTED
    is_unfamiliar = any(map(dictionary.is_unfamiliar, word.split("-")))
    return Kind.UNFAMILIAR if is_unfamiliar else Kind.COMMON


def sentences(text: str, dictionary: Dictionary) -> Iterator[Sentence]:
    edges = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    for start, end in pairwise(edges):
        view = View(text[start:end].rstrip())
        view = view.replacing((*run.span(), "*") for run in _NOT_WORDS.finditer(view.text))
        words = [
            Word(*word.span(), word[0], _kind(word[0], dictionary))
            for word in _WORD.finditer(view.text)
            if not _IN_A_PATH.search(view.text, max(0, word.start() - 2), word.start())
            or (word[0].istitle() and view.text[word.start() - 1] != "/")
        ]
        if words:
            yield Sentence(start, view, words)
