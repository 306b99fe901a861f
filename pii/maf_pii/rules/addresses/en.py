"""Street addresses in the Latin alphabet. Each rule matches the street, and then expands it."""

import re

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.rules.addresses.notices import outside_notices
from maf_pii.rules.addresses.parts import (
    ANY_WORD,
    BEFORE,
    CA_POSTCODE,
    EDGE,
    HOUSE,
    JOINER,
    NAME,
    UK_POSTCODE,
    UNIT,
    UNIT_WORD,
    expand,
)
from maf_pii.rules.cues import cue
from maf_pii.rules.hints import NEUTRAL_HINTS, REFERENCE, THING, key_hint
from maf_pii.rules.rule import CAPITAL, LETTER, PREFILTER_CAPITAL, Match, Rule, any_of, word_set
from maf_pii.rules.source_code import is_amid_code
from maf_pii.rules.wordlists.en import FUNCTION_WORDS, GIVEN, NUMBERED, SURNAMES, THINGS
from maf_pii.rules.wordlists.streets import (
    CAPITAL_STREET,
    LEADING_STREET,
    LOWER_CASE_STREET,
    PLACE_SUFFIX,
    STREET,
    STREET_ENDING,
    THING_SUFFIX,
    TRAILING_STREET,
)

_FLAT = r"(?i:apt|apartment|suite)"
_STATE = any_of(
    """AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ
    NM NY NC ND OH OK OR PA RI SC SD TN TX UT VT VA WA WV WI WY PR"""
)

_MEASURES = word_set(
    """minute minutes min hour hours day days week weeks month months year years mile miles km
    gb tb mb inch percent people items times pm star stars hard flash usb disk test wheel
    gigabyte megabyte terabyte"""
)


_INITIAL = lazy(r"(?<=[a-z] )[A-Z] (?=[A-Z][a-z])")


def _is_prose(words: str) -> bool:
    return any(
        (word in FUNCTION_WORDS and word not in ("via", "do", "am")) or word in _MEASURES
        for word in _INITIAL.sub("", words).lower().split()
    )


def _is_numbered_thing(name: str) -> bool:
    return name.lower().rpartition(" ")[2] in NUMBERED


def _read_street(match: Match, hint: str) -> Hit | None:
    if _is_prose(match["name"]) or (hint == THING and len(match.string) < 64):
        return None
    return expand(match.string, *match.span())


def _read_doubtful_street(match: Match, hint: str) -> Hit | None:
    """Tell "310 Heron Fork" from "12 Primary Keys" by its name, its number and its neighbours."""
    text, start, house = match.string, match.start(), match["house"]
    words = match["name"].lower().split()
    if not THINGS.isdisjoint(words) or _STATUS.search(match[0]):
        return None
    if not _FLAT_OR_TOWN.match(text, match.end()):
        is_led = _PREPOSITION.search(text, max(0, start - 16), start)
        is_named = words[-1] in SURNAMES or words[-1] in GIVEN
        is_long = len(house) > 2 and not house.endswith("00")
        evidence = 2 * bool(is_led or is_named) + is_long + bool(match["place"])
        if evidence < 2 or len(house) < 2 or _YEAR.fullmatch(house):
            return None
    return _read_street(match, hint)


_YEAR = lazy(r"20[0-3][0-9]")
_PREPOSITION = lazy(r"(?i)\b(?:(?:at|to|on|from|is|near) |address:? )\Z")
_FLAT_OR_TOWN = lazy(
    rf",? {UNIT}|(?:, |\r?\n){NAME}(?: {NAME}){{0,2}}(?:,? [A-Z]{{2}}\b|,? [0-9]{{5}})"
)


def _read_whole(match: Match, hint: str) -> Hit | None:
    return expand(match.string, *match.span())


def _read_foreign(match: Match, hint: str) -> Hit | None:
    """`Via Roma 12` is an address, and `via Slack 3 times` is not."""
    text, (start, end) = match.string, match.span()
    numbered_before = BEFORE.search(text, max(0, start - 16), start)
    if _is_prose(match["name"]) or not (match["house"] or numbered_before):
        return None
    is_english = match["kind"].lower() in ("via", "route", "place", "al", "largo", "plaza")
    if is_english and match["kind"].islower() and match["name"] != match["name"].lower():
        return expand(text, start, end) if numbered_before and match["kind"] != "via" else None
    return None if is_english and match[0].islower() else expand(text, start, end)


def _read_compound(match: Match, hint: str) -> Hit | None:
    word = match["name"].lower()
    doubtful = word.endswith("ring") or (word.endswith("tie") and len(word) < 10)
    if doubtful and not _UNIT_OR_CODE.match(match.string, match.end()):
        return None  # "Spring 2024", "Katie 12"
    return expand(match.string, *match.span())


_UNIT_OR_CODE = lazy(rf"[ ,\n]{{1,3}}(?:{UNIT}|[0-9]{{4,5}} {CAPITAL})")


def _read_after_cue(match: Match, hint: str) -> Hit | None:
    value = match["value"]
    if _is_prose(value) or not re.search("[0-9]", value) or _is_numbered_thing(match["name"] or ""):
        return None
    if _STANDARD.match(value):
        return None
    # In "Deliver to Ann Lee, 14 Mill Road", the number begins the address.
    if re.search(r"[^0-9], [0-9]+\Z", value) and _STREET_FOLLOWS.match(match.string, match.end()):
        return None
    return expand(match.string, *match.span("value"))


_STANDARD = lazy(r"(?:RFC|ISO|IEEE|PEP|JSR|PKCS|FIPS|HTTP|TLS|JDK|UTF|ANSI) ")
_STREET_FOLLOWS = lazy(rf" (?:{NAME} ){{1,3}}(?i:{STREET})\b")


def _read_labelled(match: Match, hint: str) -> Hit | None:
    """After its label, an address needs no number, but it has more than one part."""
    if key_hint(match["label"]) != "address" or _is_prose(match["value"]):
        return None
    start, end, kind = expand(match.string, *match.span("value"))
    return (start, end, kind) if re.search(r"[,\n]", match.string[start:end]) else None


def _read_corner(match: Match, hint: str) -> Hit | None:
    if _is_prose(match["one"]) or (
        match[0].islower() and is_amid_code(match.string, match.start())
    ):
        return None
    return expand(match.string, *match.span())


def _read_numbered(match: Match, hint: str) -> Hit | None:
    """A street of no known kind counts when a flat or a postcode goes with it."""
    if _is_prose(match["name"]) or _is_numbered_thing(match["name"]):
        return None
    return expand(match.string, *match.span("value"))


def _read_before_flat(match: Match, hint: str) -> Hit | None:
    """Words and a house number, in any order and any case, count when a flat comes next."""
    words = match["name"] or match["after"]
    if _is_prose(words) or _TESTING.search(match[0]):
        return None
    # In cased text, lower-case words before a number are the sentence that leads to the address.
    if words.islower() and not match.string[max(0, match.start() - 64) : match.end() + 8].islower():
        return None
    return expand(match.string, *match.span("value"))


def _read_with_postcode(match: Match, hint: str) -> Hit | None:
    """Lines of any form count if they run on to a town and its postcode."""
    name = match["name"]
    if _is_prose(name) or not THINGS.isdisjoint(name.lower().split()):
        return None
    start, end, kind = expand(match.string, *match.span())
    code = _TOWN_AND_CODE.search(match.string, match.end(), end)
    if not code or cue(match.string, code.start("code"), "") == REFERENCE:
        return None
    return start, end, kind


_POSTCODE = rf"(?:[0-9]{{5,6}}|[0-9]{{3}}-[0-9]{{4}}|{UK_POSTCODE}|{CA_POSTCODE})"
_TOWN_AND_CODE = lazy(rf"{LETTER},?(?: -)? (?P<code>{_POSTCODE})(?![0-9])")
_TESTING = lazy(r"(?i)\b(?:tests?|passed|failed|ran|running|sudo|bedrooms?|rooms?)\b")
_CUE_PHRASE = (
    r"(?i:\b(?:address(?:es)?(?: is| was| to| as|:)|(?:live[sd]?|living|resid(?:es?|ing)|located"
    r"|situated|based|stay(?:s|ing)) (?:at|in|on)|(?:ship|deliver|mail|sen[dt]|mov|return)"
    r"[a-z]{0,4}(?: [a-z]{2,8})? to)):?"
)
_NUMBERED_STREET = rf"(?P<name>{NAME}(?: {NAME}){{0,3}}),? {HOUSE}"

_RULES = (
    Rule(
        "address",
        r"(?i:box|postfach|postbus|apartado|postboks|bag) #?0|(?i:[adf]po,? a[aep] 0)",
        rf"{EDGE}(?i:(?:p\.? ?o\.? ?box|post ?(?:office )?box|gpo box|postfach|postbus|postboks"
        r"|apartado|private bag|(?:rr|hc|rural route) [0-9]{1,3},? box) #?[0-9]{1,6}"
        r"|(?:(?:psc|unit|cmr) [0-9]{1,5},? box [0-9]{1,5}[ ,\r\n]{1,4}"
        r"|us(?:s|ns|nv|cgc) [^\n,]{1,32}?[ ,\r\n]{1,4})?[adf]po,? a[aep] [0-9]{5})",
        read=_read_whole,
    ),
    Rule(
        "address",
        r"(?i:(?:corner|intersection) of )",
        rf"(?i:(?:the )?(?:corner|intersection) of) "
        rf"(?P<one>(?:(?:{ANY_WORD}|{HOUSE}\.?) ){{1,7}}?)"
        rf"(?:and|&) (?:{HOUSE} )?{ANY_WORD}(?<!\.)",
        read=_read_corner,
    ),
    Rule(
        "address",
        rf"0[A-Za-z]?,? .* (?i:{STREET})\b",
        rf"(?=[0-9]){EDGE}{HOUSE},? (?P<name>(?:{ANY_WORD} ){{1,4}}?)(?i:{STREET})(?![\w-])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"0[A-Za-z]?,? (?:.* )?(?:{CAPITAL_STREET}|{CAPITAL_STREET.upper()})\b",
        rf"(?=[0-9]){EDGE}{HOUSE},? (?P<name>(?:{NAME} ){{1,3}}?|(?=Broadway))"
        rf"(?:{CAPITAL_STREET}|{CAPITAL_STREET.upper()})(?![\w-])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"0[A-Za-z]? {PREFILTER_CAPITAL}.* (?:{PLACE_SUFFIX}|{THING_SUFFIX})\b",
        rf"(?=[0-9]){EDGE}(?P<house>{HOUSE}) (?P<name>(?:{NAME} ){{1,3}}?)"
        rf"(?:(?P<place>{PLACE_SUFFIX})|{THING_SUFFIX})(?![\w-])",
        read=_read_doubtful_street,
    ),
    Rule(
        "address",
        rf"(?:^|[^A-Za-z])(?i:{LEADING_STREET})\.? .*0|0,? (?i:{LEADING_STREET})\.? ",
        rf"{EDGE}(?P<kind>(?i:{LEADING_STREET}))\.? "
        rf"(?P<name>{NAME}(?: {NAME}){{0,4}}"
        rf"|(?:{JOINER} ){{0,2}}{ANY_WORD}(?: {ANY_WORD}){{0,3}}?(?=,? [0-9])"
        rf"|(?:{JOINER} ){{0,2}}{ANY_WORD})(?<!\.)(?P<house>\.?,? (?:n[º°.o] ?)?{HOUSE})?",
        read=_read_foreign,
    ),
    Rule(
        "address",
        rf"(?i:{STREET_ENDING})\.? 0",
        rf"{EDGE}(?:(?:Alte|Neue|Gamle|Oude|Nieuwe) )?"
        rf"(?P<name>(?:{LETTER}|-){{3,40}}?(?i:{STREET_ENDING}))\.? {HOUSE}",
        read=_read_compound,
    ),
    Rule(
        "address",
        rf" (?i:{TRAILING_STREET}|street|road)\.? 0",
        rf"{EDGE}(?P<name>(?:{NAME} ){{1,3}}(?:{ANY_WORD} (?=[uú]t))?)"
        rf"(?i:{TRAILING_STREET}|street|road)\.? {HOUSE}",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"(?i:{UNIT_WORD})\.? ?#?[A-Za-z]?0|0[,\s]\s?000 ?0+ {PREFILTER_CAPITAL}",
        rf"{EDGE}(?P<value>{_NUMBERED_STREET})"
        rf"(?=\.?[ ,\r\n>]{{1,6}}(?i:apt|apartment|suite|flat)\b"
        rf"|(?:,\s{{1,2}}|\r?\n)(?:[0-9]{{4,5}}|[0-9]{{3}} [0-9]{{2}}) {CAPITAL})",
        read=_read_numbered,
    ),
    Rule(
        "address",
        rf"0.*[\s,>]{_FLAT}\.? ?#?0",
        rf"{EDGE}(?P<value>(?P<name>(?:{ANY_WORD} ){{1,4}}){HOUSE}\.?(?: {ANY_WORD}){{0,3}}?"
        rf"|{HOUSE}(?P<after>(?: {ANY_WORD}){{1,4}}?))(?=[ ,\r\n>]{{1,6}}{_FLAT}\.? ?#?[0-9])",
        read=_read_before_flat,
    ),
    Rule(
        "address",
        rf"00 [a-z]+ (?:[a-z]+ )?{LOWER_CASE_STREET}\b",
        rf"{EDGE}(?=[0-9]{{2}}){HOUSE} (?P<name>(?:[a-z]{{3,24}} ){{1,2}}?){LOWER_CASE_STREET}"
        r"(?=[,.\r\n]|\Z| [0-9])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"{_CUE_PHRASE}\s.*0",
        rf"{_CUE_PHRASE}\s{{1,3}}(?P<value>(?:{HOUSE},? ){{0,2}}{_NUMBERED_STREET}"
        rf"|{HOUSE},? {NAME}|{HOUSE} {ANY_WORD}(?: {ANY_WORD}){{0,2}}? {HOUSE})",
        read=_read_after_cue,
    ),
    Rule(
        "address",
        r"(?i:address)\**:",
        r"(?<![A-Za-z_])(?P<label>(?:[A-Za-z]{1,12}+[ _]|(?<![A-Za-z][ -]))(?i:address))"
        r"\*{0,2}:\*{0,2}\s{1,3}"
        rf"(?P<value>{NAME}(?: {NAME}){{0,3}})(?<!\.)(?=[,\r\n])",
        read=_read_labelled,
    ),
    Rule(
        "address",
        r"0 (?:Avenue|Boulevard) of |(?:Calle|Carrera) 0",
        rf"{EDGE}(?:{HOUSE} (?:Avenue|Boulevard) of (?:the )?{NAME}(?<!\.)"
        rf"|(?:Calle|Carrera) {HOUSE} (?:# ?|No\.? ){HOUSE})",
        read=_read_whole,
    ),
    Rule(
        "address",
        rf"000 (?:{PREFILTER_CAPITAL}\S* (?:[a-z]{{1,3}} )*)+0"
        rf"|000 0+ {PREFILTER_CAPITAL}\S* {PREFILTER_CAPITAL}",
        r"(?=[0-9])(?:(?<=\b(?:at|to|in|on|of|is) )|(?<=\bfrom )|(?<=[\n(])|(?<=[:?,] )|\A)"
        rf"(?P<value>[0-9]{{3,5}} (?:{_NUMBERED_STREET}"
        rf"|{HOUSE} (?P<after>{NAME} {NAME})(?<!\.)))"
        rf"(?=[,.?!)\r\n]|\Z| {CAPITAL}| (?:at|is|and|please|for|by|on|in|before|after)\b)",
        read=lambda match, hint: _read_house_first(match) if hint in NEUTRAL_HINTS else None,
    ),
    Rule(
        "address",
        r"[,\n].*[^\s0],?(?: -)? (?:00000|000-0000|[A-Z]+0[0A-Z]? 0[A-Z])",
        rf"{EDGE}(?:{UNIT},? |(?:[NSEW][0-9]{{1,3}}[NSEW])?{HOUSE} "
        rf"|(?=(?:{NAME} ){{1,3}}(?:(?i:{STREET})|{CAPITAL_STREET}),))"
        rf"(?P<name>{NAME}(?: {NAME}){{0,4}})(?=,|\r?\n)",
        read=_read_with_postcode,
    ),
    Rule(
        "address",
        rf"(?:live[sd]?|living|house is|home is) (?:on|in|at) {PREFILTER_CAPITAL}",
        r"\b(?:live[sd]?|living|house is|home is) (?:on|in|at) "
        rf"(?P<value>(?:{NAME} ){{1,3}}(?i:{STREET}))(?![\w-])",
        read=lambda match, hint: expand(match.string, *match.span("value")),
    ),
    Rule(
        "address",
        r"(?i:apt|apartment|suite)\.? #?0",
        r"(?<![A-Za-z])(?<![Tt]est )(?:(?i:apt)\.?|Apartment|Suite) #?[0-9]{1,4}[A-Za-z]?"
        r"(?=[,\r\n]|\.?\Z)",
        read=_read_whole,
    ),
    Rule(
        "address",
        rf"[a-z],? {_STATE} 00000|[A-Z]0[0A-Z]? 0[A-Z][0A-Z]",
        rf"{EDGE}(?:(?:{CAPITAL}{LETTER}{{2,24}}+ ){{0,2}}{CAPITAL}{LETTER}{{2,24}}+, {_STATE} "
        rf"[0-9]{{5}}(?:-[0-9]{{4}})?|{UK_POSTCODE}|{CA_POSTCODE})(?![0-9A-Za-z])",
        read=_read_whole,
    ),
)

RULES = tuple(map(outside_notices, _RULES))


def _read_house_first(match: Match) -> Hit | None:
    """A postcode, a street and a house number, unless it is a year, a model and its number."""
    value = match["value"]
    if re.match(r"(?:19|20)[0-9]{2} |.* [A-Z]{2,}\b", value) or _STATUS.search(value):
        return None
    words = match["name"] or match["after"]
    if _is_prose(words) or not THINGS.isdisjoint(words.lower().split()):
        return None
    return expand(match.string, *match.span("value"))


_STATUS = lazy(
    r"Error|Found|Request|Gateway|Forbidden|Unauthorized|Unavailable|Created|Accepted|Content"
    r"|Moved|Conflict|Timeout|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Page|Line|Row)\b"
)
