"""Picks the English words that may be names. A sentence with none never reaches the model."""

import re
from collections.abc import Iterator

from maf_pii.ner.english_context import has_person_context
from maf_pii.ner.english_words import ends_as_surname
from maf_pii.ner.transformer.sentences import Kind, Sentence, Word
from maf_pii.rules.names.en import bare

_WITHIN_A_NAME = re.compile(r" (?:[A-Za-z]\.? )?")
_LONGEST_ACRONYM = 4
_CODE = re.compile(r"[(){}\[\]=|]")


def doubtful_words(sentence: Sentence, *, is_cased: bool) -> Iterator[Word]:
    """A model that ignores case has no vocabulary of common words, so it rules none out."""
    for at, word in enumerate(sentence.words):
        if word.kind is Kind.NEVER or len(word.text) < 2:
            continue
        if word.is_capitalised:
            if at or word.kind is not Kind.COMMON or not is_cased:
                yield word
        elif not is_cased or _may_be_a_name_without_a_capital(sentence, at):
            yield word


def _may_be_a_name_without_a_capital(sentence: Sentence, at: int) -> bool:
    text, word = sentence.view.text, sentence.words[at]
    if word.kind in (Kind.LISTED, Kind.COMMON):
        return word.kind is Kind.LISTED
    neighbours = [
        other
        for other in sentence.words[max(0, at - 2) : at + 3]
        if not other.is_capitalised
        and _WITHIN_A_NAME.fullmatch(text, min(other.end, word.end), max(other.start, word.start))
    ]
    if any(other.kind is Kind.LISTED for other in neighbours):
        return True
    if word.kind is Kind.AMBIGUOUS:
        return any(other.kind in (Kind.AMBIGUOUS, Kind.UNFAMILIAR) for other in neighbours)
    if any(other.kind is Kind.AMBIGUOUS or _is_like_a_surname(other) for other in neighbours):
        return True
    if word.text.isupper() and len(word.text) <= _LONGEST_ACRONYM:
        return False
    if _is_like_a_surname(word) or has_person_context(text, word.start, word.end):
        return True
    if word.text.isupper():
        return any(other.kind is Kind.UNFAMILIAR for other in neighbours)
    # Where the writer uses capitals, their absence is evidence against a name.
    return text.islower() and not _CODE.search(text)


def _is_like_a_surname(word: Word) -> bool:
    return word.kind is Kind.UNFAMILIAR and ends_as_surname(bare(word.text))
