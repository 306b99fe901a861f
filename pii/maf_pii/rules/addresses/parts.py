"""The parts of an address in the Latin alphabet, and the expansion of a street to a full address.

A match expands backwards over the house, flat and building, and forwards over the town, region,
postcode and country.
"""

import re

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.rules.rule import CAPITAL, LETTER, any_of, word_set
from maf_pii.rules.wordlists.en import COUNTRIES, FUNCTION_WORDS

UNIT_WORD = any_of(
    "apt apartment suite ste unit flat floor fl room rm bldg building blk block level"
)
UNIT = (
    rf"(?i:{UNIT_WORD}\.? ?#?(?:[a-z]?-?[0-9]{{1,5}}[a-z]?|(?<= )[a-z])"
    r"|[0-9]{1,3}(?:st|nd|rd|th) floor|# ?[0-9]{1,5}(?:-[0-9]{1,4}|[a-z])?)(?![0-9A-Za-z])"
)
HOUSE = r"[0-9]{1,6}[A-Za-z]?(?:[-/][0-9]{1,4}[A-Za-z]?){0,2}(?![0-9A-Za-z]|[:.,][0-9]|%)"
ANY_WORD = rf"(?:{LETTER}{{1,24}}+(?:['-]{LETTER}{{1,24}}+){{0,3}}\.?|[0-9]{{1,3}}(?i:st|nd|rd|th))"
JOINER = any_of(
    "de del della delle dei di da do dos das des du la le les el van von der den am e y z na nad"
)
NAME = rf"(?:(?:{JOINER} ){{0,2}}(?:[dl]')?(?={CAPITAL}){ANY_WORD}|[0-9]{{1,3}}(?:st|nd|rd|th))"
EDGE = rf"(?<!{LETTER})(?<![0-9$€£_/@-])(?<![0-9][.,:])"
UK_POSTCODE = r"[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][ABD-HJLNP-UW-Z]{2}"
CA_POSTCODE = r"[ABCEGHJ-NPRSTVXY][0-9][A-Z] [0-9][A-Z][0-9]"

BEFORE = lazy(rf"{EDGE}(?:{UNIT},? |(?i:(?:unit|flat|apt|blk) |no\.? ?)|{HOUSE},? ){{1,3}}\Z")
_BUILDING_WORD = any_of(
    """Cottage House Farm Lodge Barn Tower Towers Building Mansions Apartments Residency Villas
    Court Plaza Centre Center Complex Estate"""
)
_PREMISES_BEFORE = lazy(
    rf"{EDGE}(?:(?:{UNIT}|(?:Tower|Wing|Villa|House|Plot|Lot|Shop) [0-9A-Z]{{1,4}}"
    rf"|The {NAME}|(?:{NAME} ){{1,2}}{_BUILDING_WORD})(?:, |,?\r?\n)){{1,3}}\Z|\bOne \Z"
)
_PART = lazy(
    r"(?P<gap>(?:[ ,]|\.(?=[ ,\r\n])|- ){0,4}+(?P<line>(?:\r?\n[ \t,>|*?]{0,8}+){1,2})?)"
    rf"(?:(?P<unit>{UNIT})"
    rf"|(?P<code>(?i:{UK_POSTCODE}|{CA_POSTCODE})|[0-9]{{4}} ?[A-Z]{{2}}(?= {CAPITAL})"
    rf"|[0-9]{{3}} [0-9]{{2}}(?= {CAPITAL})|m\. ?[0-9]{{1,3}}|[0-9]{{1,2}}\.? (?:th|tv|mf)"
    r"|[0-9]{5}-[0-9]{3,4}|[0-9]{2,4}-[0-9]{3}|(?<=[a-z] )[0-9]{3}-[0-9]{4}"
    r"|(?:[A-Z]{1,2}-)?[0-9]{1,6})"
    r"(?![0-9A-Za-z%]|[-/:.][0-9]| [0-9]{2,4}(?:[ -][0-9]|\b(?! [0-9])(?<=[0-9]{3} [0-9]{4})))"
    rf"|(?P<word>\(?{LETTER}{{1,24}}+(?:['-]{LETTER}{{1,24}}+){{0,3}}\)?)(?![0-9@:_]|\.[a-z]))"
)
_PLACE_JOINERS = word_set("de del da do dos la le les el di am an der im sur en upon on of nad u")
_SENTENCE_GOES_ON = lazy(r" (?!and\b|or\b|for\b|[bi][yn]\b|on\b|at\b)[a-z]|'")
_ABBREVIATION = lazy(r"(?i)\b(?:st|str|ave?|rd|dr|blvd|ln|ct|pl|ft|mt|ste|col|[a-z]|[0-9]+)\Z")
_MAX_PARTS = 14


def expand(text: str, start: int, end: int) -> Hit:
    if before := BEFORE.search(text, max(0, start - 40), start):
        start = before.start()
    if premises := _PREMISES_BEFORE.search(text, max(0, start - 64), start):
        start = premises.start()
    uncased = not any(map(str.isupper, text[start:end]))
    position, places = end, 0
    for _ in range(_MAX_PARTS):
        part = _PART.match(text, position)
        if not part or not part["gap"]:
            break
        gap, word = part["gap"], part["word"]
        if gap[0] == "." and not (word is None or gap[1] != " " or _abbreviates(text, position)):
            break
        position = part.end()
        on_new_line = bool(part["line"])
        if on_new_line or "," in gap:
            places += word is not None
        if word is None:
            if part["code"] and len(part["code"]) < 4 and _SENTENCE_GOES_ON.match(text, position):
                break
            end = position
            continue
        lower = word.lower()
        if word in _PLACE_JOINERS and gap == " ":
            continue
        is_code = len(word) == 2 and word.isupper()
        if places > 4 or (lower in FUNCTION_WORDS and not is_code):
            break
        if lower in COUNTRIES:
            end = position
        elif word.lstrip("(")[0].islower() and not uncased:
            # A lower-case town still counts if a postcode comes next.
            if "," not in gap:
                break
        elif (on_new_line or gap[0] == ".") and not uncased and _starts_sentence(text, position):
            break
        else:
            end = position
    return start, end, "address"


def _abbreviates(text: str, end: int) -> bool:
    return _ABBREVIATION.search(text, max(0, end - 6), end) is not None


def _starts_sentence(text: str, end: int) -> bool:
    goes_on = _SENTENCE_GOES_ON.match(text, end)
    return bool(goes_on and not re.match(rf" {JOINER} | in ", text[end : end + 8]))
