"""Tells "the password is hunter2" from "the password is stored in the vault"."""

from maf_pii.lazy_regex import lazy
from maf_pii.rules.rule import Match
from maf_pii.rules.source_code import (
    is_amid_code,
    is_expression,
    is_readable,
    line_before,
    names_a_variable,
    words_of,
)
from maf_pii.rules.wordlists.en import FUNCTION_WORDS

_STATE = lazy(
    r"[a-z]+(?:ed|ing|ble|ive|ly)\W?|weak|strong|correct|valid|secure|safe|long|short|set|blank"
    r"|unknown|lost|ok|okay|fine|good|bad|here|there|ready|private|secret|mandatory|case-\w+"
)
_WORD = lazy(r"(?P<mark>[*_]*)[A-Za-z][a-z-]*(?P=mark)[!?:]?|[0-9]{1,2}")
_OWN = lazy(r"(?i)\b(?:my|our) (?:[a-z]+ )?\Z")
_STANDARD = lazy(r"(?i:aes|sha|rsa|hmac|md|base|utf|pbkdf|argon|[hre]s)-?[0-9]{1,4}(?:-[\w-]+)?")
_SYMBOL = lazy(r"[!@#$%^&*~+?]")
_SYMBOL_FIRST = lazy(r"(?!--)[!@#$%^&*~+?=/_.-]{1,3}[A-Za-z0-9].{3}")


def is_stated(match: Match, value: str, end: int) -> bool:
    """Return whether the word after a label in a sentence is the secret."""
    text, link = match.string, match["link"]
    if value.startswith(("http://", "https://")) or _STANDARD.fullmatch(value):
        return False
    if _WORD.fullmatch(value):
        return _ends_statement(match, value, end) and not is_amid_code(text, end)
    has_verb, has_digits = bool(link.strip()), any(map(str.isdigit, value))
    if not is_readable(value) or len(set(_SYMBOL.findall(value))) > 2:
        is_aside = not has_verb and (value[0] in "([<" or not link)
        return value[0].isalnum() or (len(value) >= 6 and not is_aside)
    if not value[0].isalnum() and not (_SYMBOL_FIRST.match(value) and (has_verb or has_digits)):
        return False
    is_option = line_before(text, match.start()).rpartition(" ")[2].startswith("--")
    if has_digits and (has_verb or is_option):
        return True
    if not (has_verb or has_digits or is_option or value.isalpha()):
        return False
    if value.isupper() and value.isalpha() and len(value) < 6:
        return False  # An acronym.
    if names_a_variable(words_of(value)):
        return False
    return not (is_expression(text, match.start("link"), match.end()) or is_amid_code(text, end))


def _ends_statement(match: Match, word: str, end: int) -> bool:
    text, link = match.string, match["link"]
    if _STATE.fullmatch(word) or word.lower() in FUNCTION_WORDS or word.endswith(":"):
        return False
    if not link.isascii():
        return True
    is_own = _OWN.search(text, max(0, match.start() - 24), match.start()) and text[end - 1] in ",."
    return "is" in link and bool(is_own or text[end : end + 1] in ("", "\n"))
