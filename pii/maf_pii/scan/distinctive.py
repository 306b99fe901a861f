"""Decides how distinctive a value is, and so how freely its repeats are masked."""

from enum import Enum, auto

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN
from maf_pii.rules.rule import word_set
from maf_pii.rules.wordlists import en, zh
from maf_pii.scan.known import bare_words

_NUMBER_TYPES = ("phone", "credit_card", "id_card", "iban", "bank_account")
_ENCLOSING = "()[]{}<>\"'`,;:. \r\n"
_MIN_DIGITS = 7
_MIN_LENGTH = 6
_MIN_LENGTH_OF_WORDS = 16

_HAS_HAN = lazy(f"[{HAN}]")
_WORDS = lazy(r"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|(?<![A-Za-z])[A-Za-z](?![A-Za-z]))[ ._-]?)++")
_VERSIONED = lazy(r"([a-z]+)[-_:]?[0-9]{1,2}")

_SURNAMES_THAT_ARE_WORDS = word_set(
    """archer baker ball banks barber bell berry best bird bishop black bond book brown burns bush
    butler call cannon chance child church cook cross day early english field fields fish fisher
    ford foster fox free french frost fuller gates golden good gray green grey hall hand hardy
    head hill hood house hunt key king knight lamb lane little lock long love low man mills moon
    more north page park parks porter post potter power powers price read rice rock sharp short
    singer small snow south spring stone street strong sun swift wall ward waters weeks wells west
    white winter wise wolf wood woods young"""
)
_CHINESE_SURNAMES = zh.COMMON_SURNAMES | zh.PLAIN_SURNAMES | zh.RARE_SURNAMES
_ORDINARY = (
    _SURNAMES_THAT_ARE_WORDS,
    en.AMBIGUOUS,
    en.COUNTRIES,
    en.FUNCTION_WORDS,
    en.NOT_PEOPLE,
    en.TECHNOLOGY,
    en.THINGS,
)


class Match(Enum):
    EXACTLY = auto()
    AS_A_NUMBER = auto()
    """However its digits are grouped."""
    AS_A_PHRASE = auto()
    """In any case, with or without accents, but with its words apart."""
    AS_A_WORD = auto()
    """Exactly, and not in a key, an identifier, a URL or the name of a thing."""
    IN_A_RELATED_FIELD = auto()


def is_ordinary(word: str) -> bool:
    """Return whether a word in lower case has a common use other than as a name."""
    return any(word in words for words in _ORDINARY)


def how_to_match(kind: str, text: str) -> Match:
    if kind == "person":
        return _for_name(text)
    if kind == "address":
        return _for_address(text)
    digits = [character for character in text[:64] if character.isdigit()]
    if kind in _NUMBER_TYPES and len(digits) >= _MIN_DIGITS:
        # A form may be filled with zeros.
        return Match.AS_A_NUMBER if len(set(digits)) > 2 else Match.IN_A_RELATED_FIELD
    return Match.EXACTLY if is_distinctive(text) else Match.IN_A_RELATED_FIELD


def is_distinctive(text: str) -> bool:
    """Return whether a value of no known format is unlikely to appear by chance."""
    text = text.strip(_ENCLOSING)
    # Words with dots between them are a host, a file or an attribute, however long they are.
    if len(text) >= _MIN_LENGTH_OF_WORDS and "." not in text:
        return True
    if text.isdigit():
        return len(text) >= _MIN_DIGITS and len(set(text)) > 2
    versioned = _VERSIONED.fullmatch(text)
    if versioned and versioned[1] in en.TECHNOLOGY:
        return False
    return len(text) >= _MIN_LENGTH and not _WORDS.fullmatch(text)


def _for_name(text: str) -> Match:
    if _HAS_HAN.search(text):
        # Chinese has no spaces, and most of its words have two characters.
        is_name = len(text) > 2 or (len(text) == 2 and text[0] in _CHINESE_SURNAMES)
        return Match.EXACTLY if is_name and text not in zh.WORDS else Match.IN_A_RELATED_FIELD
    words = bare_words(text)
    if len(words) > 1 and len(text.split()) > 1:
        return Match.AS_A_PHRASE
    # A word in lower case is a login or a slug as often as a name.
    if len("".join(words)) < 3 or text.islower() or all(map(is_ordinary, words)):
        return Match.IN_A_RELATED_FIELD
    return (
        Match.AS_A_WORD if text[0].isalpha() or is_distinctive(text) else Match.IN_A_RELATED_FIELD
    )


def _for_address(text: str) -> Match:
    """A town or a postcode of digits is part of an address beside its street, and nowhere else."""
    if _HAS_HAN.search(text):
        return Match.EXACTLY if len(text) >= _MIN_LENGTH else Match.IN_A_RELATED_FIELD
    words = text.split()
    is_numbered = len(words) > 1 and len(text) > _MIN_LENGTH and any(map(str.isdigit, text))
    return Match.AS_A_PHRASE if is_numbered or len(words) > 2 else Match.IN_A_RELATED_FIELD
