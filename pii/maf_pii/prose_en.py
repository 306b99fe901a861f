"""Names in English prose, from a model's entities and a dictionary of everyday words."""

import re
from collections.abc import Container, Iterator

from maf_pii.folding import HAN, View
from maf_pii.prose import Reading, Stretch
from maf_pii.rules.names_en import (
    SURNAME_ENDING,
    WORD,
    bare,
    is_word,
    name_words,
    names_a_thing,
    word_before,
)
from maf_pii.rules.rule import CAPITAL, LETTER, any_of, word_set
from maf_pii.rules.words_en import (
    AMBIGUOUS,
    FUNCTION_WORDS,
    GIVEN,
    NOT_PEOPLE,
    SURNAMES,
    TECHNOLOGY,
)

_HAN_RUN = re.compile(f"[{HAN}]+")
_WORD = re.compile(WORD)
_CAPITALISED = re.compile(rf"(?={CAPITAL})(?<![\w@#/.'-]){WORD}(?![\w@]|\.[a-z])")
_LOWER_CASE = re.compile(r"(?<![\w@#/.'-])[a-z]{3,12}(?![\w@/-]|\.[a-z])")
_NEXT_LOWER_CASE = re.compile(rf"(?: [a-z]\.?)? ({LETTER}{{2,24}})(?![\w@/])")
_LIST_GAP = re.compile(r" ?(?:,|,? and|&) ")
_ACTS = re.compile(
    " "
    + any_of(
        """said says told asked replied wrote added explained called phoned emailed spoke shouted
        thinks thought wants wanted lives lived died married met spent works worked agreed"""
    )
    + r"\b|,? who\b| ?' ?s (?:mother|father|wife|husband|son|daughter|kid|birthday|phone|email)"
)
_MEETS = word_set(
    "ask asked tell told met meet thank thanks starring called cc with dear hi hey bye poor"
)
_ARTICLES = ("the", "a", "an")
_PLACES = ("GPE", "LOC", "FAC", "NORP", "LANGUAGE")
# In lower case, these given names are more often words.
_ALSO_WORDS = word_set(
    """ana ben billy bobby brad dan harry heather jasmine jenny jerry jimmy josh ken lewis marc
    martin matt mike molly otto patty sally sherry stan ted terry tom tony warren ole mats wei ming
    mei ida raj avi eli luc randy joe eva francisco antonio diego jose paulo"""
)


class English:
    """`dictionary` holds everyday words in lower case. Without one, no word seems unfamiliar."""

    def __init__(self, dictionary: Container[str]) -> None:
        self._dictionary = dictionary

    def _is_everyday(self, word: str) -> bool:
        if word in GIVEN:
            return False
        if is_word(word) or word in TECHNOLOGY or word in self._dictionary:
            return True
        stems = [word.removesuffix(ending) for ending in ("s", "es", "d", "ed", "ing", "ly")]
        return any(stem in self._dictionary for stem in (*stems, stems[4] + "e"))

    def _is_unfamiliar(self, word: str) -> bool:
        return bool(self._dictionary) and len(word) > 2 and not self._is_everyday(word)

    def excerpt(self, text: str) -> View:
        """Leave out a text with no telling capital: the model seldom finds a name in one."""
        for word in _CAPITALISED.finditer(text):
            lower = bare(word[0])
            if lower in FUNCTION_WORDS or lower in TECHNOLOGY:
                continue
            if word.start() or lower in AMBIGUOUS or not self._is_everyday(lower):
                return View(text).replacing((*run.span(), " ") for run in _HAN_RUN.finditer(text))
        return View(text).replacing([(0, len(text), "")])

    def names(self, text: str, reading: Reading) -> Iterator[Stretch]:
        found = [
            name
            for start, end, label in reading.entities
            if label == "PERSON" and (name := self._trimmed(text, start, end))
        ]
        places = {
            at
            for start, end, label in reading.entities
            if label in _PLACES
            for at in range(start, end)
        }
        found += self._missed(text, places)
        yield from found
        yield from self._companions(text, found)
        yield from self._lower_case(text)

    def _trimmed(self, text: str, start: int, end: int) -> Stretch | None:
        first = next((w for w in _WORD.finditer(text, start, end) if not is_word(bare(w[0]))), None)
        if not first or not _CAPITALISED.match(text, start := first.start()):
            return None
        words, end, stopper = name_words(text, start)
        if not words or end - start < 3 or words[0] in TECHNOLOGY:
            return None
        if stopper in NOT_PEOPLE or (len(words) == 1 and names_a_thing(stopper)):
            return None
        if words[0] in GIVEN:
            return start, end
        if text[start:end].isupper() or (len(words) == 1 and word_before(text, start) in _ARTICLES):
            return None
        if any(word in AMBIGUOUS or word in SURNAMES for word in words):
            return start, end
        opens_sentence = not text[:start].strip() or text[start - 2 : start - 1] in ".!?"
        if all(map(self._is_everyday, words)) and (len(words) > 1 or opens_sentence):
            return None
        return start, end

    def _missed(self, text: str, places: set[int]) -> Iterator[Stretch]:
        """The model takes many names that it has not met for companies, or passes over them."""
        done = 0
        for word in _CAPITALISED.finditer(text):
            start = word.start()
            if start < done or not (read := name_words(text, start))[0]:
                continue
            words, end, stopper = read
            before = word_before(text, start)
            if names_a_thing(stopper) or text[start:end].isupper() or before == "the":
                done = end
            elif start not in places and self._is_name(words, before, text[end : end + 24]):
                done = end
                yield start, end

    def _is_name(self, words: list[str], before: str, after: str) -> bool:
        first, last = words[0], words[-1]
        surname = last in SURNAMES or self._is_unfamiliar(last)
        given = first in AMBIGUOUS or self._is_unfamiliar(first)
        if len(words) > 1:
            if before in ("in", "at") or len(words) > 4:
                return False
            return given and (surname or bool(SURNAME_ENDING.search(last)))
        if before in (*_ARTICLES, "in", "at"):
            return False
        if self._is_unfamiliar(first) and SURNAME_ENDING.search(first):
            return True
        return (given or surname) and (before in _MEETS or bool(_ACTS.match(after)))

    def _companions(self, text: str, found: list[Stretch]) -> Iterator[Stretch]:
        """Yield a name's words where they recur, and unfamiliar words listed beside a name."""
        if not found:
            return
        parts = {part for start, end in found for part in text[start:end].split() if len(part) > 2}
        starts = {start for start, _ in found}
        next_items = {gap.end() for _, end in found if (gap := _LIST_GAP.match(text, end))}
        for word in _CAPITALISED.finditer(text):
            gap = _LIST_GAP.match(text, word.end())
            listed = word.start() in next_items or (gap is not None and gap.end() in starts)
            lower = bare(word[0])
            likely = lower in SURNAMES or lower in AMBIGUOUS or self._is_unfamiliar(lower)
            if word[0] in parts or (listed and likely and word[0].istitle()):
                yield word.span()

    def _lower_case(self, text: str) -> Iterator[Stretch]:
        for word in _LOWER_CASE.finditer(text):
            if word[0] not in GIVEN:
                continue
            following = _NEXT_LOWER_CASE.match(text, word.end())
            surname = bare(following[1]) if following else ""
            if following and (surname in SURNAMES or self._is_unfamiliar(surname)):
                yield word.start(), following.end()
            elif word[0] not in _ALSO_WORDS:
                yield word.span()
