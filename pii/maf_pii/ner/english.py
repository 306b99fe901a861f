"""Finds names in English prose, from a model's entities and a dictionary of common words."""

import re
from collections.abc import Container, Iterator

from maf_pii.ner.code import without_code
from maf_pii.ner.english_context import (
    follows_preposition,
    has_person_context,
    has_weak_person_context,
    opens_sentence,
)
from maf_pii.ner.english_words import (
    ALL_GIVEN,
    ALL_SURNAMES,
    ALSO_WORDS,
    INFORMAL,
    Dictionary,
    ends_as_surname,
)
from maf_pii.ner.prose import Offsets, Prediction
from maf_pii.normalization import HAN, View
from maf_pii.rules.names.en import (
    WORD,
    bare,
    is_word,
    name_words,
    names_a_thing,
    word_before,
)
from maf_pii.rules.rule import CAPITAL, LETTER
from maf_pii.rules.wordlists.en import (
    AMBIGUOUS,
    COUNTRIES,
    FUNCTION_WORDS,
    GIVEN,
    NOT_PEOPLE,
    NUMBERED,
    TECHNOLOGY,
)
from maf_pii.rules.wordlists.world import MORE_GIVEN, MORE_SURNAMES

_NOT_ENGLISH = re.compile(f"[{HAN}]+|(?<=_)_{{2,}}")
_WORD = re.compile(WORD)
_CAPITALISED = re.compile(rf"(?={CAPITAL})(?<![\w@#/.-])(?<!\w'){WORD}(?![\w@]|\.[a-z])")
_LEAD = re.compile(rf"(?<![\w.])(?:[A-Z]\. ?){{1,3}}\Z|(?<=\"){CAPITAL}{LETTER}{{2,24}}, \Z")
_CAPITALISED_BEFORE = re.compile(rf"(?<![\w@#/.'-])({CAPITAL}[a-zß-ÿ]{{2,24}}) \Z")
_PARTICIPLE = re.compile(r"[A-Z][a-z]{2,16}(?:ed|ing) ")
_LOWER_CASE = re.compile(rf"(?<![\w@#/.'-])(?!{CAPITAL}){LETTER}{{3,16}}(?![\w@/-]|\.[a-z])")
_NEXT_LOWER_CASE = re.compile(rf"(?P<initial> [b-hj-z]\.?)? (?P<word>{LETTER}{{2,24}})(?![\w@/])")
_LIST_GAP = re.compile(r" ?(?:,|,? and|&) ")
_PLACED = re.compile(r"\b(?:in|at|near) \Z")
_IMPERATIVE = re.compile(r"(?:Bill|Mark|Grant) (?:to|as|it|the|this|all|access)\b")
_ARTICLES = ("the", "a", "an")
_PLACES = ("GPE", "LOC", "FAC", "NORP", "LANGUAGE")


class English:
    def __init__(self, common_words: Container[str]) -> None:
        self._dictionary = Dictionary(common_words)

    def prose(self, text: str) -> str:
        return without_code(text)

    def excerpt(self, text: str) -> View:
        """Skip a text with no informative capital letter, where the model seldom finds a name."""
        for word in _CAPITALISED.finditer(text):
            lower = bare(word[0])
            if lower in FUNCTION_WORDS or lower in TECHNOLOGY:
                continue
            if word.start() or lower in AMBIGUOUS or not self._dictionary.is_common(lower):
                return View(text).replacing(
                    (*run.span(), " ") for run in _NOT_ENGLISH.finditer(text)
                )
        return View(text).replacing([(0, len(text), "")])

    def names(self, text: str, prediction: Prediction) -> Iterator[Offsets]:
        found = [
            name
            for start, end, label in prediction.entities
            if label == "PERSON" and (name := self._trimmed(text, start, end))
        ]
        places = {
            at
            for start, end, label in prediction.entities
            if label in _PLACES
            for at in range(start, end)
        }
        found += self._missed(text, places)
        yield from (self._widened(text, *name) for name in found)
        yield from self._related_names(text, found)
        yield from self._lower_case(text)

    def _widened(self, text: str, start: int, end: int) -> Offsets:
        """Extend a name over initials, a given name that the model missed, or a quoted surname."""
        reach = max(0, start - 32)
        if lead := _LEAD.search(text, reach, start):
            return lead.start(), end
        word = _CAPITALISED_BEFORE.search(text, reach, start)
        if not word:
            return start, end
        lower = bare(word[1])
        # The dictionary lists some given names, so a capital before a lone surname counts too.
        lone = " " not in text[start:end] and ends_as_surname(bare(text[start:end]))
        is_evidence = lone and not (is_word(lower) or opens_sentence(text, word.start()))
        joins = is_evidence or lower in ALL_GIVEN or self._dictionary.is_unfamiliar(lower)
        return (word.start() if joins else start), end

    def _trimmed(self, text: str, start: int, end: int) -> Offsets | None:
        if (verb := _PARTICIPLE.match(text, start, end)) and self._dictionary.is_common(
            verb[0][:-1].lower()
        ):
            start = verb.end()
        first = next((w for w in _WORD.finditer(text, start, end) if not is_word(bare(w[0]))), None)
        if not first or not _CAPITALISED.match(text, start := first.start()):
            return None
        words, end, terminator = name_words(text, start)
        if not words or end - start < 3 or words[0] in TECHNOLOGY or words[0] in COUNTRIES:
            return None
        if terminator in NOT_PEOPLE or (len(words) == 1 and names_a_thing(terminator)):
            return None
        if words[0] in ALL_GIVEN:
            return start, end
        if words[0] in NUMBERED and text[end + 1 : end + 2].isdigit():
            return None
        if text[start:end].isupper() or (len(words) == 1 and word_before(text, start) in _ARTICLES):
            return None
        if (
            len(words) == 1
            and words[0] not in ALL_SURNAMES
            and _PLACED.search(text, max(0, start - 8), start)
        ):
            return None
        if len(words) == 1 and _IMPERATIVE.match(text, start):
            return None
        if any(word in AMBIGUOUS or word in ALL_SURNAMES for word in words):
            return start, end
        if all(map(self._dictionary.is_common, words)):
            doubtful = len(words) > 1 or opens_sentence(text, start) or words[0] in INFORMAL
            return None if doubtful or words[0][-1] == "s" else (start, end)
        return start, end

    def _missed(self, text: str, places: set[int]) -> Iterator[Offsets]:
        """Yield the unfamiliar names that the model skipped or labelled as organisations."""
        done = 0
        for word in _CAPITALISED.finditer(text):
            start = word.start()
            if start < done or not (read := name_words(text, start))[0]:
                continue
            words, end, terminator = read
            before = word_before(text, start)
            if names_a_thing(terminator) or before == "the":
                done = end
            elif text[start:end].isupper():
                done = end
                if self._is_all_caps_name(words):
                    yield start, end
            elif (
                start not in places or self._is_mislabelled_place(words, text, start, end)
            ) and self._is_name(words, text, start, end):
                done = end
                yield start, end

    def _is_all_caps_name(self, words: list[str]) -> bool:
        """Require a listed name at one end and no common word, since case is no evidence here."""
        listed = words[0] in ALL_GIVEN or words[-1] in MORE_SURNAMES
        long = [word for word in words if len(word) > 1]
        return listed and 2 <= len(long) <= 3 and not any(map(self._dictionary.is_common, long))

    def _is_mislabelled_place(self, words: list[str], text: str, start: int, end: int) -> bool:
        """Return whether an entity labelled as a place or nationality could be a name."""
        if words[0] in MORE_GIVEN or words[0] in MORE_SURNAMES:
            return not follows_preposition(text, start)
        return words[-1] not in self._dictionary.words and has_person_context(text, start, end)

    def _is_name(self, words: list[str], text: str, start: int, end: int) -> bool:
        first, last = words[0], words[-1]
        before = word_before(text, start)
        if before in ("in", "at") or len(words) > 4 or not COUNTRIES.isdisjoint(words):
            return False
        unfamiliar = self._dictionary.is_unfamiliar(first)
        surname = last in ALL_SURNAMES or last in ALL_GIVEN or self._dictionary.is_unfamiliar(last)
        if len(words) > 1:
            if first in MORE_GIVEN and not is_word(last):
                return True
            return (unfamiliar or first in AMBIGUOUS) and (surname or ends_as_surname(last))
        if before in _ARTICLES or first in TECHNOLOGY:
            return False
        if first in MORE_GIVEN or (unfamiliar and ends_as_surname(first)):
            return True
        if not (surname or first in AMBIGUOUS):
            return False
        if has_person_context(text, start, end):
            return True
        if unfamiliar and has_weak_person_context(text, start, end):
            return True
        return first in MORE_SURNAMES and not follows_preposition(text, start)

    def _related_names(self, text: str, found: list[Offsets]) -> Iterator[Offsets]:
        """Yield repeats of a name's words, and unfamiliar words in a list beside a name."""
        if not found:
            return
        parts = {part for start, end in found for part in text[start:end].split() if len(part) > 2}
        starts = {start for start, _ in found}
        next_items = {gap.end() for _, end in found if (gap := _LIST_GAP.match(text, end))}
        for word in _CAPITALISED.finditer(text):
            gap = _LIST_GAP.match(text, word.end())
            listed = word.start() in next_items or (gap is not None and gap.end() in starts)
            lower = bare(word[0])
            likely = (
                lower in ALL_SURNAMES or lower in AMBIGUOUS or self._dictionary.is_unfamiliar(lower)
            )
            if word[0] in parts or (listed and likely and word[0].istitle()):
                yield word.span()

    def _lower_case(self, text: str) -> Iterator[Offsets]:
        # Where the writer uses capitals, their absence is evidence against a name.
        uncased = text[1:].islower()
        for word in _LOWER_CASE.finditer(text):
            first = bare(word[0])
            listed = first in ALL_GIVEN
            if not listed and not (
                uncased and (first in AMBIGUOUS or self._dictionary.is_unfamiliar(first))
            ):
                continue
            following = _NEXT_LOWER_CASE.match(text, word.end())
            if following and self._is_surname(following, listed=listed):
                yield word.start(), following.end()
            elif listed:
                if first not in ALSO_WORDS and (
                    first in GIVEN or first not in self._dictionary.words
                ):
                    yield word.span()
            elif first not in AMBIGUOUS and self._is_lone_name(first, text, *word.span()):
                yield word.span()

    def _is_surname(self, following: re.Match[str], *, listed: bool) -> bool:
        word = bare(following["word"])
        if not self._dictionary.is_unfamiliar(word):
            return word in ALL_SURNAMES and (listed or word not in self._dictionary.words)
        return listed or bool(following["initial"]) or word in ALL_SURNAMES or ends_as_surname(word)

    def _is_lone_name(self, word: str, text: str, start: int, end: int) -> bool:
        if word in ALL_SURNAMES or (len(word) > 6 and ends_as_surname(word)):
            return True
        return len(word) > 4 and has_person_context(text, start, end)
