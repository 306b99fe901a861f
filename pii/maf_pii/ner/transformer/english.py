"""Names in English prose, from a token-classification model."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise, takewhile

from maf_pii.ner.code import without_code
from maf_pii.ner.english_context import has_person_context, has_person_cue
from maf_pii.ner.english_words import Dictionary
from maf_pii.ner.prose import LABELS, Offsets
from maf_pii.ner.transformer.classifier import Classifier
from maf_pii.ner.transformer.doubt import doubtful_words
from maf_pii.ner.transformer.sentences import Kind, Sentence, Word, sentences
from maf_pii.rules.hints import NONE, THING
from maf_pii.rules.names.en import bare, word_before
from maf_pii.rules.wordlists.en import NOT_PEOPLE, PARTICLES
from maf_pii.scan.detector import Detector

# The probability that a word needs, by what else speaks for it.
_SUPPORTED = 0.05
_PLAUSIBLE = 0.3
_UNLIKELY = 0.8
_UNSUPPORTED = 0.99

_FEWEST_WORDS_IN_A_LABEL = 8
_TWO_LETTERS = re.compile(r"[^\W\d_]{2}")
_RARE = (Kind.LISTED, Kind.UNFAMILIAR)
_ARTICLES = ("the", "a", "an")


class English:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._dictionary = Dictionary(classifier.vocabulary)
        self._rules = Detector((), ())

    def reads(self, chunk: str, hint: str) -> bool:
        words = len(chunk.split(maxsplit=_FEWEST_WORDS_IN_A_LABEL))
        if hint in LABELS:
            return words >= _FEWEST_WORDS_IN_A_LABEL
        is_text = words > 1 or (hint == NONE and chunk.istitle())
        return is_text and _TWO_LETTERS.search(chunk) is not None

    def names(self, text: str) -> Iterator[Offsets]:
        settled = bytearray(len(text))
        # Under this hint the rules are strictest, so what they find is settled in any field.
        for start, end, kind in self._rules.find(text, THING, self._rules.default_types):
            settled[start:end] = b"\x01" * (end - start)
            if kind == "person":
                yield start, end
        is_cased = self._classifier.vocabulary.is_cased
        for sentence in sentences(without_code(text), self._dictionary):
            doubtful = set(doubtful_words(sentence, is_cased=is_cased))
            if any(0 in settled[slice(*sentence.original(w.start, w.end))] for w in doubtful):
                found, read = self._probabilities(sentence, doubtful), sentence.view.text
                sure = {word for word in doubtful if found[word] > _threshold(read, word, is_cased)}
                yield from _whole_names(sentence, {*sure, *_cued_names(sentence)}, found)

    def _probabilities(self, sentence: Sentence, doubtful: set[Word]) -> dict[Word, float]:
        # Models learn from edited text, and miss a name that is all in lower or upper case.
        letters = list(sentence.view.text)
        for word in doubtful:
            if not word.is_capitalised and len(word.text.title()) == len(word.text):
                letters[word.start : word.end] = word.text.title()
        tokens = self._classifier.tokens("".join(letters))
        ends = [token.end for token in tokens]
        found = {}
        for word in sentence.words:
            pieces = tokens[bisect_right(ends, word.start) : bisect_right(ends, word.end - 1) + 1]
            found[word] = max((piece.person for piece in pieces), default=0)
        return found


def _threshold(text: str, word: Word, is_cased: bool) -> float:
    if not word.is_capitalised:
        # A model that reads case is swayed by the capital that it was given.
        return _PLAUSIBLE if word.kind is Kind.LISTED else _UNSUPPORTED if is_cased else _UNLIKELY
    if word.kind is Kind.COMMON:
        return _UNLIKELY
    if word.kind is Kind.UNFAMILIAR and not has_person_context(text, word.start, word.end):
        return _PLAUSIBLE
    return _SUPPORTED


def _are_adjacent(text: str, first: Word, second: Word) -> bool:
    gap = text[first.end : second.start]
    return gap == " " or (len(first.text) == 1 and gap in (".", ". "))


def _cued_names(sentence: Sentence) -> Iterator[Word]:
    """Yield the full names that a cue marks. Models take a rare name for a company's."""
    text = sentence.view.text
    for pair in pairwise(sentence.words):
        if (
            all(word.is_capitalised and word.kind in _RARE for word in pair)
            and _are_adjacent(text, *pair)
            and has_person_cue(text, pair[0].start, pair[1].end)
        ):
            yield from pair


def _continues(word: Word, name: Word, probability: float) -> bool:
    """Return whether a word beside a name is part of it. Half of a name is still a leak."""
    if len(word.text) == 1:
        return probability > _PLAUSIBLE or (word.text.isupper() and word.text not in "AI")
    if word.kind is Kind.NEVER:
        return word.is_capitalised and word.start > name.start and probability > _UNLIKELY
    if word.is_capitalised and name.is_capitalised and word.kind in _RARE:
        return True
    if word.is_capitalised and word.start:
        return probability > _SUPPORTED
    is_written_alike = word.kind is not Kind.COMMON and not name.is_capitalised
    return probability > (_SUPPORTED if is_written_alike else _PLAUSIBLE)


def _whole_names(
    sentence: Sentence, sure: set[Word], probabilities: dict[Word, float]
) -> Iterator[Offsets]:
    text, words = sentence.view.text, sentence.words

    def follows(at: int) -> bool:
        return 0 < at < len(words) and _are_adjacent(text, words[at - 1], words[at])

    def belongs(at: int, name: Word) -> bool:
        if words[at] in sure or _continues(words[at], name, probabilities[words[at]]):
            return True
        # A particle belongs if more of the name follows it, as in "van der Merwe".
        rest = takewhile(follows, range(at + 1, at + 3))
        end = next((words[later] for later in rest if words[later].text not in PARTICLES), None)
        is_inside = end is not None and (end.is_capitalised or end in sure)
        return words[at].text in PARTICLES and name.start < words[at].start and is_inside

    last = -1
    for at, word in enumerate(words):
        if at <= last or word not in sure:
            continue
        first, done, last = at, last, at
        while first - 1 > done and follows(first) and belongs(first - 1, word):
            first -= 1
        while follows(last + 1) and belongs(last + 1, word):
            last += 1
        after = words[last + 1] if follows(last + 1) else None
        if after and after.is_capitalised and bare(after.text) in NOT_PEOPLE:
            continue
        # "The Luhn check" and "a Poisson process" are named after people, and are not people.
        is_thing = word.kind is not Kind.LISTED and word_before(text, word.start) in _ARTICLES
        if first < last or not is_thing:
            yield sentence.original(words[first].start, words[last].end)
