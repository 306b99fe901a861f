"""Street addresses in the Latin alphabet.

A rule finds the street, which is the part with a form. The address is then grown from there: back
over the house and flat numbers, and on through the town, region, postcode and country.
"""

import re

from maf_pii.hints import REFERENCE, THING, cue
from maf_pii.lazy import lazy
from maf_pii.model import Hit
from maf_pii.rules.rule import CAPITAL, GATE_CAPITAL, LETTER, Match, Rule, any_of, word_set
from maf_pii.rules.words_en import COUNTRIES, FUNCTION_WORDS, THINGS

_STREET = any_of("street st str avenue ave road rd boulevard blvd lane ln drive highway hwy pkwy")
# These are everyday words as well, and count only with a capital.
_CAPITAL_STREET = any_of(
    """Dr Av Way Court Ct Place Pl Terrace Ter Square Sq Circle Cir Crescent Cres Close Parkway
    Trail Trl Plaza Alley Loop Row Walk Mews Gardens Grove Hill Park Parade Quay Wharf Broadway
    Pike Turnpike Expressway Freeway Crossing Cove Point Ridge Heights Rise View Green Run Path Pass
    Esplanade Circuit Vale Gate Bridge Estate Estates Commons Landing Manor Meadows Junction Valley
    Creek Hollow Bend Causeway Bypass Route Village Harbor Springs Marg Nagar"""
)
_LOWER_CASE_STREET = any_of("terrace crescent parkway mews plaza court place square circle close")
_LEADING_STREET = any_of(
    """rue avenue av avda avenida boulevard bd chemin allée impasse quai route place calle c/
    carrer carrera camino paseo plaza ronda rua travessa alameda praça estrada largo rodovia via
    viale vicolo piazza piazzale corso strada ul ulica aleja al jalan jl náměstí ул улица οδός
    λεωφόρος"""
)
_STREET_ENDING = any_of(
    """straße strasse str weg gasse platz allee damm ufer ring straat laan plein gracht kade dijk
    singel gatan gata vägen väg gränd vej gade stræde veien vegen vei katu tie kuja polku braut
    vegur stræti"""
)
_TRAILING_STREET = any_of(
    "u utca út útja tér körút krt rkp gate vei vej allé väg gata straße strasse str weg platz "
    "allee cad caddesi sok sokak tee terrasse plass torg torget utcája köz sor ulice cesta iela"
)
_UNIT_WORD = any_of(
    "apt apartment suite ste unit flat floor fl room rm bldg building blk block level"
)
_UNIT = (
    rf"(?i:{_UNIT_WORD}\.? ?#?(?:[a-z]?-?[0-9]{{1,5}}[a-z]?|(?<= )[a-z])"
    r"|[0-9]{1,3}(?:st|nd|rd|th) floor|# ?[0-9]{1,5}(?:-[0-9]{1,4}|[a-z])?)(?![0-9A-Za-z])"
)
_FLAT = r"(?i:apt|apartment|suite)"
_HOUSE = r"[0-9]{1,6}[A-Za-z]?(?:[-/][0-9]{1,4}[A-Za-z]?){0,2}(?![0-9A-Za-z]|[:.,][0-9]|%)"
_ANY_WORD = (
    rf"(?:{LETTER}{{1,24}}+(?:['-]{LETTER}{{1,24}}+){{0,3}}\.?|[0-9]{{1,3}}(?i:st|nd|rd|th))"
)
_JOINER = any_of(
    "de del della delle dei di da do dos das des du la le les el van von der den am e y z na nad"
)
_NAME = rf"(?:(?:{_JOINER} ){{0,2}}(?:[dl]')?(?={CAPITAL}){_ANY_WORD}|[0-9]{{1,3}}(?:st|nd|rd|th))"
_EDGE = rf"(?<!{LETTER})(?<![0-9$€£_/@-])(?<![0-9][.,:])"
_UK_POSTCODE = r"[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][ABD-HJLNP-UW-Z]{2}"
_CA_POSTCODE = r"[ABCEGHJ-NPRSTVXY][0-9][A-Z] [0-9][A-Z][0-9]"
_STATE = any_of(
    """AL AK AZ AR CA CO CT DE DC FL GA HI ID IL IN IA KS KY LA ME MD MA MI MN MS MO MT NE NV NH NJ
    NM NY NC ND OH OK OR PA RI SC SD TN TX UT VT VA WA WV WI WY PR"""
)

_BEFORE = lazy(rf"{_EDGE}(?:{_UNIT},? |(?i:(?:unit|flat|apt|blk) |no\.? ?)|{_HOUSE},? ){{1,3}}\Z")
_PART = lazy(
    r"(?P<gap>(?:[ ,]|\.(?=[ ,\r\n])|- ){0,4}+(?P<line>(?:\r?\n[ \t,>|*?]{0,8}+){1,2})?)"
    rf"(?:(?P<unit>{_UNIT})"
    rf"|(?P<code>(?i:{_UK_POSTCODE}|{_CA_POSTCODE})|[0-9]{{4}} ?[A-Z]{{2}}(?= {CAPITAL})"
    r"|[0-9]{5}-[0-9]{3,4}|[0-9]{2,4}-[0-9]{3}|(?<=[a-z] )[0-9]{3}-[0-9]{4}"
    r"|(?:[A-Z]{1,2}-)?[0-9]{1,6})"
    r"(?![0-9A-Za-z%]|[-/:.][0-9]| [0-9]{2,4}(?:[ -][0-9]|\b(?! [0-9])(?<=[0-9]{3} [0-9]{4})))"
    rf"|(?P<word>\(?{LETTER}{{1,24}}+(?:['-]{LETTER}{{1,24}}+){{0,3}}\)?)(?![0-9@:_]|\.[a-z]))"
)
_PLACE_JOINERS = word_set("de del da do dos la le les el di am an der im sur en upon on of nad u")
_SENTENCE_GOES_ON = lazy(r" (?!and\b|or\b|for\b|[bi][yn]\b|on\b|at\b)[a-z]|'")
_ABBREVIATION = lazy(r"(?i)\b(?:st|str|ave?|rd|dr|blvd|ln|ct|pl|[a-z]|[0-9]+)\Z")
_MOST_PARTS = 14


def _grow(text: str, start: int, end: int) -> Hit:
    if before := _BEFORE.search(text, max(0, start - 40), start):
        start = before.start()
    uncased = not any(map(str.isupper, text[start:end]))
    position, places = end, 0
    for _ in range(_MOST_PARTS):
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
    return bool(goes_on and not re.match(rf" {_JOINER} | in ", text[end : end + 8]))


_MEASURES = word_set(
    """minute minutes min hour hours day days week weeks month months year years mile miles km
    gb tb mb inch percent people items times pm star stars hard flash usb disk test wheel
    gigabyte megabyte terabyte"""
)


def _is_prose(words: str) -> bool:
    return any(
        (word in FUNCTION_WORDS and word not in ("via", "do", "am")) or word in _MEASURES
        for word in words.lower().split()
    )


def _read_street(match: Match, hint: str) -> Hit | None:
    if _is_prose(match["name"]) or (hint == THING and len(match.string) < 64):
        return None
    return _grow(match.string, *match.span())


def _read_whole(match: Match, hint: str) -> Hit | None:
    return _grow(match.string, *match.span())


def _read_foreign(match: Match, hint: str) -> Hit | None:
    """`Via Roma 12` is an address, and `via Slack 3 times` is not."""
    text, (start, end) = match.string, match.span()
    numbered_before = _BEFORE.search(text, max(0, start - 16), start)
    if _is_prose(match["name"]) or not (match["house"] or numbered_before):
        return None
    is_english = match["kind"].lower() in ("via", "route", "place", "al", "largo", "plaza")
    if is_english and match["kind"].islower() and match["name"] != match["name"].lower():
        return _grow(text, start, end) if numbered_before and match["kind"] != "via" else None
    return None if is_english and match[0].islower() else _grow(text, start, end)


def _read_compound(match: Match, hint: str) -> Hit | None:
    word = match["name"].lower()
    doubtful = word.endswith("ring") or (word.endswith("tie") and len(word) < 10)
    if doubtful and not _UNIT_OR_CODE.match(match.string, match.end()):
        return None  # "Spring 2024", "Katie 12"
    return _grow(match.string, *match.span())


_UNIT_OR_CODE = lazy(rf"[ ,\n]{{1,3}}(?:{_UNIT}|[0-9]{{4,5}} {CAPITAL})")


def _read_announced(match: Match, hint: str) -> Hit | None:
    value = match["value"]
    if _is_prose(value) or not re.search("[0-9]", value):
        return None
    return _grow(match.string, *match.span("value"))


def _read_corner(match: Match, hint: str) -> Hit | None:
    if _is_prose(match["one"]):
        return None
    return _grow(match.string, *match.span())


def _read_numbered(match: Match, hint: str) -> Hit | None:
    """A street of no known kind counts when a flat or a postcode goes with it."""
    return None if _is_prose(match["name"]) else _grow(match.string, *match.span("value"))


def _read_before_flat(match: Match, hint: str) -> Hit | None:
    """Words and a house number, in any order and any case, count when a flat comes next."""
    words = match["name"] or match["after"]
    if _is_prose(words) or _TESTING.search(match[0]):
        return None
    # In cased text, lower-case words before a number are the sentence that leads to the address.
    if words.islower() and not match.string[max(0, match.start() - 64) : match.end() + 8].islower():
        return None
    return _grow(match.string, *match.span("value"))


def _read_posted(match: Match, hint: str) -> Hit | None:
    """Lines of any form count if they run on to a town and its postcode."""
    name = match["name"]
    if _is_prose(name) or not THINGS.isdisjoint(name.lower().split()):
        return None
    start, end, kind = _grow(match.string, *match.span())
    code = _TOWN_AND_CODE.search(match.string, match.end(), end)
    if not code or cue(match.string, code.start("code"), "") == REFERENCE:
        return None
    return start, end, kind


_POSTCODE = rf"(?:[0-9]{{5,6}}|[0-9]{{3}}-[0-9]{{4}}|{_UK_POSTCODE}|{_CA_POSTCODE})"
_TOWN_AND_CODE = lazy(rf"{LETTER},?(?: -)? (?P<code>{_POSTCODE})(?![0-9])")
_TESTING = lazy(r"(?i)\b(?:tests?|passed|failed|ran|running|sudo|bedrooms?|rooms?)\b")
_ANNOUNCED = (
    r"(?i:\b(?:address(?:es)?(?: is| was| to| as|:)|(?:live[sd]?|living|resid(?:es?|ing)|located"
    r"|situated|based|stay(?:s|ing)) (?:at|in|on)|(?:ship|deliver|mail|sen[dt]|mov|return)"
    r"[a-z]{0,4}(?: [a-z]{2,8})? to)):?"
)
_NUMBERED_STREET = rf"(?P<name>{_NAME}(?: {_NAME}){{0,3}}),? {_HOUSE}"

RULES = (
    Rule(
        "address",
        r"(?i:box|postfach|postbus|apartado|postboks|bag) #?0|(?i:[adf]po,? a[aep] 0)",
        rf"{_EDGE}(?i:(?:p\.? ?o\.? ?box|post ?(?:office )?box|gpo box|postfach|postbus|postboks"
        r"|apartado|private bag) #?[0-9]{1,6}"
        r"|(?:(?:psc|unit|cmr) [0-9]{1,5},? box [0-9]{1,5}[ ,\r\n]{1,4}"
        r"|us(?:s|ns|nv|cgc) [^\n,]{1,32}?[ ,\r\n]{1,4})?[adf]po,? a[aep] [0-9]{5})",
        read=_read_whole,
    ),
    Rule(
        "address",
        r"(?i:(?:corner|intersection) of )",
        rf"(?i:(?:the )?(?:corner|intersection) of) "
        rf"(?P<one>(?:(?:{_ANY_WORD}|{_HOUSE}\.?) ){{1,7}}?)"
        rf"(?:and|&) (?:{_HOUSE} )?{_ANY_WORD}(?<!\.)",
        read=_read_corner,
    ),
    Rule(
        "address",
        rf"0[A-Za-z]?,? .* (?i:{_STREET})\b",
        rf"(?=[0-9]){_EDGE}{_HOUSE},? (?P<name>(?:{_ANY_WORD} ){{1,4}}?)(?i:{_STREET})(?![\w-])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"0[A-Za-z]?,? (?:.* )?(?:{_CAPITAL_STREET}|{_CAPITAL_STREET.upper()})\b",
        rf"(?=[0-9]){_EDGE}{_HOUSE},? (?P<name>(?:{_NAME} ){{1,3}}?|(?=Broadway))"
        rf"(?:{_CAPITAL_STREET}|{_CAPITAL_STREET.upper()})(?![\w-])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"(?:^|[^A-Za-z])(?i:{_LEADING_STREET})\.? .*0|0,? (?i:{_LEADING_STREET})\.? ",
        rf"{_EDGE}(?P<kind>(?i:{_LEADING_STREET}))\.? "
        rf"(?P<name>{_NAME}(?: {_NAME}){{0,4}}"
        rf"|(?:{_JOINER} ){{0,2}}{_ANY_WORD}(?: {_ANY_WORD}){{0,3}}?(?=,? [0-9])"
        rf"|(?:{_JOINER} ){{0,2}}{_ANY_WORD})(?<!\.)(?P<house>\.?,? (?:n[º°.o] ?)?{_HOUSE})?",
        read=_read_foreign,
    ),
    Rule(
        "address",
        rf"(?i:{_STREET_ENDING})\.? 0",
        rf"{_EDGE}(?:(?:Alte|Neue|Gamle|Oude|Nieuwe) )?"
        rf"(?P<name>(?:{LETTER}|-){{3,40}}?(?i:{_STREET_ENDING}))\.? {_HOUSE}",
        read=_read_compound,
    ),
    Rule(
        "address",
        rf" (?i:{_TRAILING_STREET}|street|road)\.? 0",
        rf"{_EDGE}(?P<name>(?:{_NAME} ){{1,3}}(?:{_ANY_WORD} (?=[uú]t))?)"
        rf"(?i:{_TRAILING_STREET}|street|road)\.? {_HOUSE}",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"(?i:{_UNIT_WORD})\.? ?#?[A-Za-z]?0|0,\s+0000+ {GATE_CAPITAL}",
        rf"{_EDGE}(?P<value>{_NUMBERED_STREET})"
        rf"(?=\.?[ ,\r\n>]{{1,6}}(?i:apt|apartment|suite|flat)\b|,\s{{1,2}}[0-9]{{4,5}} {CAPITAL})",
        read=_read_numbered,
    ),
    Rule(
        "address",
        rf"0.*[\s,>]{_FLAT}\.? ?#?0",
        rf"{_EDGE}(?P<value>(?P<name>(?:{_ANY_WORD} ){{1,4}}){_HOUSE}\.?(?: {_ANY_WORD}){{0,3}}?"
        rf"|{_HOUSE}(?P<after>(?: {_ANY_WORD}){{1,4}}?))(?=[ ,\r\n>]{{1,6}}{_FLAT}\.? ?#?[0-9])",
        read=_read_before_flat,
    ),
    Rule(
        "address",
        rf"00 [a-z]+ (?:[a-z]+ )?{_LOWER_CASE_STREET}\b",
        rf"{_EDGE}(?=[0-9]{{2}}){_HOUSE} (?P<name>(?:[a-z]{{3,24}} ){{1,2}}?){_LOWER_CASE_STREET}"
        r"(?=[,.\r\n]|\Z| [0-9])",
        read=_read_street,
    ),
    Rule(
        "address",
        rf"{_ANNOUNCED}\s.*0",
        rf"{_ANNOUNCED}\s{{1,3}}(?P<value>(?:{_HOUSE},? ){{0,2}}{_NUMBERED_STREET}"
        rf"|{_HOUSE},? {_NAME}|{_HOUSE} {_ANY_WORD}(?: {_ANY_WORD}){{0,2}}? {_HOUSE})",
        read=_read_announced,
    ),
    Rule(
        "address",
        rf"000 (?:{GATE_CAPITAL}\S* (?:[a-z]{{1,3}} )*)+0|000 0+ {GATE_CAPITAL}\S* {GATE_CAPITAL}",
        r"(?=[0-9])(?:(?<=\b(?:at|to|in|on|of|is) )|(?<=\bfrom )|(?<=[\n(])|(?<=[:?,] )|\A)"
        rf"(?P<value>[0-9]{{3,5}} (?:{_NUMBERED_STREET}"
        rf"|{_HOUSE} (?P<after>{_NAME} {_NAME})(?<!\.)))"
        rf"(?=[,.?!)\r\n]|\Z| {CAPITAL}| (?:at|is|and|please|for|by|on|in|before|after)\b)",
        read=lambda match, hint: None if hint else _read_house_first(match),
    ),
    Rule(
        "address",
        r"[,\n].*[^\s0],?(?: -)? (?:00000|000-0000|[A-Z]+0[0A-Z]? 0[A-Z])",
        rf"{_EDGE}(?:{_UNIT},? |(?:[NSEW][0-9]{{1,3}}[NSEW])?{_HOUSE} "
        rf"|(?=(?:{_NAME} ){{1,3}}(?:(?i:{_STREET})|{_CAPITAL_STREET}),))"
        rf"(?P<name>{_NAME}(?: {_NAME}){{0,4}})(?=,|\r?\n)",
        read=_read_posted,
    ),
    Rule(
        "address",
        rf"(?:live[sd]?|living|house is|home is) (?:on|in|at) {GATE_CAPITAL}",
        r"\b(?:live[sd]?|living|house is|home is) (?:on|in|at) "
        rf"(?P<value>(?:{_NAME} ){{1,3}}(?i:{_STREET}))(?![\w-])",
        read=lambda match, hint: _grow(match.string, *match.span("value")),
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
        rf"{_EDGE}(?:(?:{CAPITAL}{LETTER}{{2,24}}+ ){{0,2}}{CAPITAL}{LETTER}{{2,24}}+, {_STATE} "
        rf"[0-9]{{5}}(?:-[0-9]{{4}})?|{_UK_POSTCODE}|{_CA_POSTCODE})(?![0-9A-Za-z])",
        read=_read_whole,
    ),
)


def _read_house_first(match: Match) -> Hit | None:
    """A postcode, a street and a house number, unless it is a year, a model and its number."""
    value = match["value"]
    if re.match(r"(?:19|20)[0-9]{2} |.* [A-Z]{2,}\b", value) or _STATUS.search(value):
        return None
    words = match["name"] or match["after"]
    if _is_prose(words) or not THINGS.isdisjoint(words.lower().split()):
        return None
    return _grow(match.string, *match.span("value"))


_STATUS = lazy(
    r"Error|Found|Request|Gateway|Forbidden|Unauthorized|Unavailable|Created|Accepted|Content"
    r"|Moved|Conflict|Timeout|\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Page|Line|Row)\b"
)
