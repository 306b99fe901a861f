"""Whole fields that hold a name in the Latin alphabet."""

import re

from maf_pii.lazy_regex import lazy
from maf_pii.rules.hints import NAME_OF_SOMEONE, SOMEONE
from maf_pii.rules.names.en import bare, name_words
from maf_pii.rules.rule import word_set
from maf_pii.rules.wordlists.en import (
    AMBIGUOUS,
    FUNCTION_WORDS,
    GIVEN,
    NOT_PEOPLE,
    PARTICLES,
    TECHNOLOGY,
    THINGS,
)
from maf_pii.rules.wordlists.world import MORE_GIVEN


def _begins_with_name(value: str) -> bool:
    """Return whether a value is a full name and then a note, as in "Ann Lee - billing"."""
    words, end, terminator = name_words(value, 0)
    if len(words) < 2 or end == len(value) or not TECHNOLOGY.isdisjoint(words):
        return False
    note = value[end:].lower().replace(",", " ").replace(".", " ").split()
    if not value[end:].startswith((" ", ",")) or not _LEGAL_FORMS.isdisjoint(note):
        return False
    return not terminator or terminator in _NOTES


_LEGAL_FORMS = word_set(
    "inc incorporated limited llc ltd llp plc gmbh ag sa bv co corp corporation"
)
_NOTES = word_set("billing account admin office personal test new old pending active default")
# A name may have a capital inside, as DeShawn has. A product has an acronym, or is in camel case.
_ACRONYM_INSIDE = lazy(r"[a-z][A-Z]{2}|[A-Z]{3}[a-z]|\A[a-z]{4,}[A-Z]")


def _is_login_or_product(word: str, hint: str) -> bool:
    if hint == SOMEONE and word.islower():
        return True
    if word.lower() in GIVEN or word.lower() in MORE_GIVEN:
        return False
    return word.lower() in TECHNOLOGY or _ACRONYM_INSIDE.search(word) is not None


def is_name(value: str, hint: str) -> bool:
    """Return whether a whole field is a name, given a hint that it may be."""
    if hint == NAME_OF_SOMEONE and _begins_with_name(value):
        return True
    parts = value.replace(",", " ").split()
    if not 0 < len(parts) <= 8 or not re.fullmatch(r"[^\W\d_](?:[^\d_@/:=()<>])*", value):
        return False
    words = [bare(part).strip(".") for part in parts]
    if hint == "person":
        return words not in (["unknown"], ["none"], ["null"], ["anonymous"])
    if any(word in NOT_PEOPLE or (word in THINGS and word not in AMBIGUOUS) for word in words):
        return False
    if len(words) > 5 or any(len(word) > 3 and word in FUNCTION_WORDS for word in words):
        return False
    if len(parts) == 1 and _is_login_or_product(value, hint):
        return False
    if words[0] in GIVEN or (words[0] in MORE_GIVEN and value[0].isupper()):
        return True
    if words[0] in AMBIGUOUS and (hint != SOMEONE or value.istitle()):
        return True
    if hint == NAME_OF_SOMEONE:
        return len(words) > 1 or not value.islower()
    capitals = [not part[0].islower() or part in PARTICLES for part in parts]
    return len(words) > 1 and all(capitals)
