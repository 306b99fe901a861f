"""Names in Chinese prose, from a model's entities and word boundaries."""

import re
from collections.abc import Container, Iterator

from maf_pii.ner.prose import Offsets, Prediction
from maf_pii.normalization import HAN, View
from maf_pii.rules.names import zh as names_zh
from maf_pii.rules.wordlists.zh import (
    COMMON_SURNAMES,
    COMPOUND_SURNAMES,
    FOREIGN,
    GIVEN,
    NEVER_GIVEN,
    PLAIN_SURNAMES,
    RARE_SURNAMES,
    WORDS,
)


def _one_of(characters: frozenset[str]) -> str:
    return f"[{''.join(sorted(characters))}]"


_COULD_BE_NAME = re.compile(
    rf"{_one_of(COMMON_SURNAMES)}(?!{_one_of(NEVER_GIVEN)})[{HAN}]|{'|'.join(COMPOUND_SURNAMES)}"
    rf"|{_one_of(RARE_SURNAMES | frozenset('小老阿'))}{_one_of(GIVEN)}|{_one_of(FOREIGN)}{{2}}"
)
_CANDIDATE = re.compile(names_zh.CANDIDATE)
_GRAMMAR = "于任曾余万"
_CLAUSE = re.compile(r"[^,。;!?\n]+[,。;!?\n]*")
_CODE = re.compile(r"[!-+\--~]{7,}")
_HAN_NAME = re.compile(f"[{HAN}][{HAN}·•・‧]*[{HAN}]")
_FOREIGN_NAME = re.compile(rf"{_one_of(FOREIGN)}{{3,8}}")
_PLACE_ENDING = re.compile("[省市区县镇乡村州国湖河岛山港堡郡城族语人队]|王国|帝国|地区")
_THING_ENDING = re.compile("(?:[省市区县湖乡语论赛室店路街]|帝国|山脉)\\Z")
_COUNTRY = re.compile(r"\w+(?:[尼利比维西]亚|斯坦)")
_REGNAL = re.compile("[一二三四五六七八九十]{1,2}世")
_NON_PERSON_LABELS = ("GPE", "LOC", "NORP", "LANGUAGE", "FAC", "EVENT")


class Chinese:
    """`dictionary` holds common words. If it is empty, names come only from the model's output."""

    def __init__(self, dictionary: Container[str]) -> None:
        self._dictionary = dictionary

    def prose(self, text: str) -> str:
        return text

    def excerpt(self, text: str) -> View:
        """Drop the clauses that cannot hold a name, since the model's cost grows with length."""
        view = View(text).replacing(
            (*clause.span(), "")
            for clause in _CLAUSE.finditer(text)
            if not _COULD_BE_NAME.search(clause[0])
        )
        view = view.replacing((*code.span(), "1") for code in _CODE.finditer(view.text))
        # The model was trained on full-width commas, which normalisation replaced.
        return view.replacing((*comma.span(), "，") for comma in re.finditer(",", view.text))

    def names(self, text: str, prediction: Prediction) -> Iterator[Offsets]:
        for start, end, label in prediction.entities:
            if label == "PERSON" and (name := _trimmed(text, start, end)):
                yield name
        taken = {
            at
            for start, end, label in prediction.entities
            if label in _NON_PERSON_LABELS
            for at in range(start, end)
        }
        starts = {start for start, _ in prediction.words}
        if self._dictionary:
            yield from self._unfamiliar(text, starts | {end for _, end in prediction.words}, taken)
        for start, end in prediction.words:
            if start in taken:
                continue
            if _FOREIGN_NAME.fullmatch(text, start, end) and text[end - 1] != "亚":
                if not _PLACE_ENDING.match(text, end):
                    yield start, end
                continue
            fits = end - start <= 3 and (start + 3 in starts or start + 3 == len(text))
            if fits and _is_native(text[start : start + 3], whole=end - start == 3):
                yield start, start + 3

    def _unfamiliar(self, text: str, edges: set[int], taken: set[int]) -> Iterator[Offsets]:
        """Yield each surname and the characters after it that no common word explains."""
        position = 0
        while match := _CANDIDATE.search(text, position):
            start = match.start()
            position = start + 1
            if self._cuts_a_word(text, start, edges):
                continue
            scores = [
                (score + self._rarity_score(text[start:end]), end)
                for score, end in names_zh.scored_candidates(match, least_before=1)
                if not self._cuts_a_word(text, end, edges)
                and (start not in taken or _is_typical(text[start:end]))
            ]
            if end := names_zh.best_end(match, scores):
                position = end
                yield start, end

    def _cuts_a_word(self, text: str, at: int, edges: set[int]) -> bool:
        return at not in edges and any(
            text[start:end] in self._dictionary
            for start in range(max(0, at - 3), at)
            for end in range(at + 1, min(start + 4, len(text)) + 1)
        )

    def _rarity_score(self, name: str) -> int:
        if name in self._dictionary:
            return 0
        if name[:2] in COMPOUND_SURNAMES:
            return 3
        if name[0] in PLAIN_SURNAMES:
            return 1 if name[:2] in self._dictionary else 3
        # The other surnames are words as well, so the rest must look like a given name.
        if name[:2] in self._dictionary or (len(name) > 2 and name[1:] in self._dictionary):
            return 0
        if not GIVEN.issuperset(name[1:]) or (len(name) == 2 and name[0] in _GRAMMAR):
            return 0
        return 3 if name[0] in COMMON_SURNAMES else len(name) - 1


def _is_typical(name: str) -> bool:
    """Return whether a name is typical enough to override the model's label of place."""
    if name[-1] in "山江河海湖川南东西州城门阳林国宁安泉":
        return len(name) == 3 and name[0] in PLAIN_SURNAMES
    return GIVEN.issuperset(name[2 if name[:2] in COMPOUND_SURNAMES else 1 :])


def _is_native(word: str, *, whole: bool) -> bool:
    """Return whether three characters, segmented as one word or several, are a Chinese name."""
    if word[:2] in COMPOUND_SURNAMES:
        return whole and word[2] not in NEVER_GIVEN and word not in WORDS
    if word[2] == "和" or word in WORDS or word[:2] in WORDS or not _HAN_NAME.fullmatch(word):
        return False
    if GIVEN.issuperset(word[1:]):
        return word[0] in COMMON_SURNAMES or (whole and word[0] in RARE_SURNAMES)
    return whole and word[0] in COMMON_SURNAMES and word[2] in GIVEN and word[1] not in NEVER_GIVEN


def _trimmed(text: str, start: int, end: int) -> Offsets | None:
    run = _HAN_NAME.search(text, start, end)
    if not run or run[0] in WORDS:
        return None
    start, end = run.span()
    if text[end - 1] == "于" or (end - start > 3 and _COUNTRY.fullmatch(run[0])):
        return None
    while end - start > 2 and text[end - 1] in NEVER_GIVEN:
        end -= 1
    for at in range(start, end):
        if text.startswith(("手机", "电话"), at):
            end = min(end, at)
    if text[start] == "于" and not GIVEN.issuperset(text[start + 1 : end]):
        return None
    if end - start < 2 or NEVER_GIVEN.issuperset(text[start:end]):
        return None
    if end - start > 2 and _THING_ENDING.search(text, start, end):
        return None
    regnal = _REGNAL.match(text, end)
    return start, regnal.end() if regnal else end
