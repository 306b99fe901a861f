"""Which text a name model reads, and which of its answers are believed."""

import re
from collections.abc import Container, Iterator

from maf_pii.folding import GAP, HAN
from maf_pii.hints import NONE, REFERENCE, THING, VERSION
from maf_pii.rules import words_zh
from maf_pii.rules.names_en import WORD, bare, is_word, name_words, names_a_thing, word_before
from maf_pii.rules.rule import CAPITAL, LETTER
from maf_pii.rules.words_en import AMBIGUOUS, FUNCTION_WORDS, GIVEN, NOT_PEOPLE, SURNAMES

Stretch = tuple[int, int]
# A model's entity: start, end and label.
Entity = tuple[int, int, str]

CHUNK = 2000
_BREAKS = ("\n", "。", ". ", "? ", "! ", ";", ",", " ")
_HAN_RUN = re.compile(f"[{HAN}]+")
_TWO_WORDS = re.compile(rf"{LETTER}{{2}}[,.:!?]?\s{{1,3}}{LETTER}")
_CAPITALISED = re.compile(rf"(?={CAPITAL})(?<![\w@#/.'-]){WORD}")
_LOWER_CASE = re.compile(r"(?<![\w@#/.'-])[a-z]{3,12}(?![\w@/-]|\.[a-z])")
_NEXT_LOWER_CASE = re.compile(rf"(?: [a-z]\.?)? ({LETTER}{{2,24}})(?![\w@/])")
_FIRST_WORD = re.compile(WORD)
_LABELS = (THING, REFERENCE, VERSION)


def languages(text: str, hint: str) -> list[str]:
    """Return the languages in which the text is prose, not a label, a title or a code."""
    head = text[:256]
    words = len(head.split())
    found = []
    if not text.isascii():
        characters = sum(map(len, _HAN_RUN.findall(text[:CHUNK])))
        if characters >= (16 if hint in _LABELS else 5):
            found.append("zh")
    is_title = words < 7 and "\n" not in head and head.istitle() and head[-1].isalnum()
    if words >= (8 if hint in _LABELS else 3) and not is_title and _TWO_WORDS.search(text[:CHUNK]):
        found.append("en")
    return found


def chunks(text: str) -> Iterator[Stretch]:
    """Cut the text at the strongest break, so that a name is not cut in two."""
    start = 0
    while len(text) - start > CHUNK:
        cuts = (text.rfind(mark, start + CHUNK // 2, start + CHUNK) for mark in _BREAKS)
        end = next((cut + 1 for cut in cuts if cut > 0), start + CHUNK)
        yield start, end
        start = end
    yield start, len(text)


def for_model(text: str, language: str) -> str:
    """Return the text as the model should see it, at the same offsets."""
    text = text.encode(errors="replace").decode().replace(GAP, "_")
    if language == "zh":
        return text.replace(",", "，")
    return text if text.isascii() else _HAN_RUN.sub(lambda run: " " * len(run[0]), text)


class English:
    """`dictionary` holds everyday words in lower case. It may be empty."""

    def __init__(self, dictionary: Container[str]) -> None:
        self._dictionary = dictionary

    def _is_everyday(self, word: str) -> bool:
        if word in GIVEN:
            return False
        stems = (word, word.removesuffix("s"), word.removesuffix("ed"), word.removesuffix("d"))
        stems += (word.removesuffix("ing"), word.removesuffix("ing") + "e", word.removesuffix("es"))
        return is_word(word) or any(stem in self._dictionary for stem in stems)

    def may_hold_name(self, text: str) -> bool:
        """The model seldom finds a name without a capital, and takes a hundred times as long."""
        for word in _CAPITALISED.finditer(text):
            lower = bare(word[0])
            if lower in FUNCTION_WORDS or lower.partition("'")[0] in FUNCTION_WORDS:
                continue
            if word.start() or lower in AMBIGUOUS | SURNAMES or not self._is_everyday(lower):
                return True
        return False

    def names(self, text: str, entities: list[Entity]) -> Iterator[Stretch]:
        for start, end, label in entities:
            if label == "PERSON" and (name := self._trimmed(text, start, end)):
                yield name
        yield from self._unfamiliar(text, entities)
        yield from self._lower_case(text)

    def _trimmed(self, text: str, start: int, end: int) -> Stretch | None:
        words = list(_FIRST_WORD.finditer(text, start, end))
        while words and bare(words[0][0]) in FUNCTION_WORDS:
            words.pop(0)
        if not words or text[words[0].start() - 1 : words[0].start()] in ("@", "/", "#", "_"):
            return None
        start = words[0].start()
        found, end, stopper = name_words(text, start, any_case=False)
        if not found or len(found[0]) + len(found) < 4:
            return None
        if stopper in NOT_PEOPLE or (len(found) == 1 and names_a_thing(stopper)):
            return None
        if found[0] in GIVEN:
            return start, end
        if word_before(text, start) in ("the", "a", "an") or text[start:end].isupper():
            return None
        listed = any(word in AMBIGUOUS or word in SURNAMES for word in found)
        opens_sentence = not text[:start].strip() or text[start - 2 : start - 1] in ".!?"
        if not listed and all(map(self._is_everyday, found)) and (len(found) > 1 or opens_sentence):
            return None
        return start, end

    def _unfamiliar(self, text: str, entities: list[Entity]) -> Iterator[Stretch]:
        """The model takes many foreign names for companies, or misses them."""
        if "house" not in self._dictionary:
            return
        places = [entity for entity in entities if entity[2] in ("GPE", "LOC")]
        done = 0
        for word in _CAPITALISED.finditer(text):
            start = word.start()
            if start < done or self._is_everyday(bare(word[0])):
                continue
            found, done, stopper = name_words(text, start)
            if not 2 <= len(found) <= 4 or names_a_thing(stopper) or text[start:done].isupper():
                continue
            if len(found[-1]) < 3 or (self._is_everyday(found[-1]) and found[-1] not in SURNAMES):
                continue
            is_place = any(left <= start and done <= right for left, right, _ in places)
            if not is_place and word_before(text, start) not in ("the", "in", "at", "a"):
                yield start, done

    def _lower_case(self, text: str) -> Iterator[Stretch]:
        for word in _LOWER_CASE.finditer(text):
            if word[0] not in GIVEN and word[0] not in AMBIGUOUS:
                continue
            following = _NEXT_LOWER_CASE.match(text, word.end())
            surname = bare(following[1]) if following else NONE
            unfamiliar = "house" in self._dictionary and not self._is_everyday(surname)
            if following and word[0] in GIVEN and (surname in SURNAMES or unfamiliar):
                yield word.start(), following.end()
            elif word[0] in GIVEN and word[0] not in _ALSO_WORDS:
                yield word.span()


_ALSO_WORDS = frozenset(
    """ana ben billy bobby brad dan harry heather jasmine jenny jerry jimmy josh ken lewis marc
    martin matt mike molly otto patty sally sherry stan ted terry tom tony warren ole mats
    wei ming mei ida raj avi eli luc randy""".split()  # noqa: SIM905
)


class Chinese:
    def may_hold_name(self, text: str) -> bool:
        return True

    def names(self, text: str, entities: list[Entity]) -> Iterator[Stretch]:
        for start, end, label in entities:
            run = _HAN_NAME.search(text, start, end) if label == "PERSON" else None
            if not run or run[0] in words_zh.WORDS:
                continue
            start, end = run.span()
            while end - start > 2 and text[end - 1] in words_zh.NEVER_GIVEN:
                end -= 1
            if not words_zh.NEVER_GIVEN.issuperset(text[start:end]):
                yield start, end


_HAN_NAME = re.compile(f"[{HAN}][{HAN}·•・]*[{HAN}]")
