"""National identity, tax, passport and driving licence numbers."""

import importlib
import re
from collections.abc import Callable

from maf_pii.canonical_forms import compact
from maf_pii.lazy_regex import lazy
from maf_pii.rules.cues import cue
from maf_pii.rules.hints import MAX_KEY_LENGTH, NEUTRAL_HINTS, NONE, REFERENCE, key_hint
from maf_pii.rules.identifiers import is_in_identifier
from maf_pii.rules.rule import CHECKED_END, END, PREFILTER_END, PREFILTER_START, START, Match, Rule

_PROVINCE = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
_MONTH_DAY = r"(?:0[1-9]|1[0-2])[ -]?(?:0[1-9]|[12][0-9]|3[01])"
_OTHER = (REFERENCE, "phone")
_DATE = re.compile(
    r"(?:19|20)[0-9]{2}(?:([-/.])[01]?[0-9]\1[0-3]?[0-9]|-(?:19|20)[0-9]{2}\Z)"
    r"|[0-9]{2}/[0-9]{2}/[0-9]{4}"
)
_TIMESTAMP = lazy(r"[0-9]{1,4}[-/.]?[0-9]{1,2}[-/.]?[0-9]{1,4}[ T-][0-9]{1,2}:[0-5][0-9]")
_DECIMAL = lazy(r"[0-9]{1,2}\.[0-9]+")
_WORD_AND_NUMBER = lazy(r"[A-Za-z][a-z]{3,}[0-9]{1,4}")
_LABEL = lazy(r"(?P<words>[^\W\d][\w' -]*?)(?: is| was|是|为)?[ .:=#>*\"'(]{1,6}\Z")
_NUMBERED_DOCUMENT = lazy(
    r"(?i:licen[cs]e (?:number|no|id)|(?:\bmy|\bhis|\bher|state|voter|insurance|military) id)\Z"
)


def _is_resident_id(match: Match, hint: str) -> bool:
    # ISO 7064 MOD 11-2 weighs by powers of 2, and 13 is 2 modulo 11.
    if int(compact(match[0]).lower().replace("x", "a"), 13) % 11 == 1:
        return True
    return cue(match.string, match.start(), hint) != REFERENCE


def _is_ssn(match: Match, hint: str) -> bool:
    if match["gap"] != "-":
        return cue(match.string, match.start(), hint) == "id_card"
    # Few references have this form, and many a `member_id` is an SSN.
    return cue(match.string, match.start(), NONE if hint == REFERENCE else hint) not in _OTHER


def _checked_by(scheme: str) -> Callable[[Match, str], bool]:
    def check(match: Match, hint: str) -> bool:
        return bool(importlib.import_module(f"stdnum.{scheme}").is_valid(match[0]))

    return check


def _is_hkid(match: Match, hint: str) -> bool:
    values = [36 if character == " " else int(character, 36) for character in _padded(match[0])]
    return sum(value * (9 - at) for at, value in enumerate(values)) % 11 == 0


def _padded(hkid: str) -> str:
    return compact(hkid).rjust(9)


def _is_taiwan_id(match: Match, hint: str) -> bool:
    area = 10 + "ABCDEFGHJKLMNPQRSTUVXYWZIO".index(match[0][0])
    weighed = zip(f"{area}{match[0][1:]}", (1, 9, 8, 7, 6, 5, 4, 3, 2, 1, 1), strict=True)
    return sum(int(digit) * weight for digit, weight in weighed) % 10 == 0


def _is_nric(match: Match, hint: str) -> bool:
    code = match[0]
    weighed = zip(code[1:8], (2, 7, 6, 5, 4, 3, 2), strict=True)
    total = sum(int(digit) * weight for digit, weight in weighed) + 4 * (code[0] in "TG")
    return code[8] == ("JZIHGFEDCBA" if code[0] in "ST" else "XWUTRQPNMLK")[total % 11]


def _is_aadhaar(match: Match, hint: str) -> bool:
    context = cue(match.string, match.start(), hint)
    return context in NEUTRAL_HINTS and _checked_by("in_.aadhaar")(match, hint)


def _is_not_reference(match: Match, hint: str) -> bool:
    return cue(match.string, match.start(), hint) != REFERENCE


def _has_id_context(match: Match, hint: str) -> bool:
    written = match[0]
    if cue(match.string, match.start(), hint) != "id_card" or _DATE.fullmatch(written):
        return False
    if _TIMESTAMP.match(match.string, match.start()):
        return False
    if not 6 <= len(compact(written)) <= 20 or sum(map(str.isdigit, written)) < 5:
        return False
    if is_in_identifier(match, "id_card", hint) or _DECIMAL.fullmatch(written):
        return False
    # A mobile number is not an ID, even after a cue: "Passport ready, 13800138000".
    return hint == "id_card" or not re.fullmatch(r"1[3-9][0-9]{9}", compact(written))


def _is_labelled(match: Match, hint: str) -> bool:
    """Letters and a few digits make an ID only right after its label, or as the whole field."""
    text, written = match.string, match[0]
    if not 6 <= len(compact(written)) <= 20 or _DATE.match(written):
        return False
    if sum(map(str.isdigit, written)) < 2 or not (written.isupper() or written.isalnum()):
        return False
    if len(written) == len(text):
        return hint == "id_card"
    if _WORD_AND_NUMBER.fullmatch(written):
        return False
    label = _LABEL.search(text, max(0, match.start() - MAX_KEY_LENGTH), match.start())
    if not label:
        return False
    words = label["words"].replace("'", "")
    return key_hint(words) == "id_card" or _NUMBERED_DOCUMENT.search(words) is not None


def _id(prefilter: str, regex: str, check: Callable[[Match, str], bool], end: str = END) -> Rule:
    return Rule("id_card", prefilter, f"{START}{regex}{end}", check=check)


BY_FORMAT = (
    _id(
        rf"{PREFILTER_START}0{{6}}[ -]?0000[ -]?00[ -]?00[ -]?000(?:[Xx]|0$|0[^0])",
        rf"{_PROVINCE}[0-9]{{4}}[ -]?(?:19|20)[0-9]{{2}}[ -]?{_MONTH_DAY}[ -]?[0-9]{{3}}[0-9Xx]",
        _is_resident_id,
        CHECKED_END,
    ),
    _id(
        r"000[ .-]00[ .-]0000",
        r"(?<![0-9A-Z]-)(?!000|666)[0-9]{3}(?P<gap>[ .-])(?!00)[0-9]{2}(?P=gap)(?!0000)[0-9]{4}"
        r"(?!-[0-9])",
        _is_ssn,
    ),
    # The United Kingdom's National Insurance number has no check digit.
    _id(
        r"[A-Z]{2} ?00 ?00 ?00 ?[A-D]",
        r"[A-CEGHJ-PR-TW-Z][A-CEGHJ-NPR-TW-Z](?: ?[0-9]{2}){3} ?[A-D]",
        _is_not_reference,
    ),
    _id(r"[A-Z]0{6} ?\([0A]\)", r"[A-Z]{1,2}[0-9]{6} ?\([0-9A]\)", _is_hkid),
    _id(rf"{PREFILTER_START}[A-Z]0{{9}}{PREFILTER_END}", r"[A-Z][12][0-9]{8}", _is_taiwan_id),
    _id(r"[STFG]0{7}[A-Z]", r"[STFG][0-9]{7}[A-Z]", _is_nric),
    _id(r"000\.000\.000-00", r"[0-9]{3}\.[0-9]{3}\.[0-9]{3}-[0-9]{2}", _checked_by("br.cpf")),
    _id(rf"0{{8}}-?[A-Z]{PREFILTER_END}", r"[0-9]{8}-?[A-Z]", _checked_by("es.dni")),
    _id(r"[XYZ]-?0{7}-?[A-Z]", r"[XYZ]-?[0-9]{7}-?[A-Z]", _checked_by("es.nie")),
    _id(
        r"[A-Z]{6}00[A-Z]00[A-Z]000[A-Z]",
        r"[A-Z]{6}[0-9]{2}[A-Z][0-9]{2}[A-Z][0-9]{3}[A-Z]",
        _checked_by("it.codicefiscale"),
    ),
    _id(r"[A-Z]{4}0{6}[HM]", r"[A-Z]{4}[0-9]{6}[HM][A-Z]{5}[0-9A-Z][0-9]", _checked_by("mx.curp")),
    _id(r"[A-Z]{5}0000[A-Z]", r"[A-Z]{5}[0-9]{4}[A-Z]", _checked_by("in_.pan")),
    _id(
        r"0 00 00 0[0AB] 000 000",
        r"[12] [0-9]{2} [0-9]{2} [0-9][0-9AB] [0-9]{3} [0-9]{3} [0-9]{2}",
        _checked_by("fr.nir"),
    ),
    _id(r"0{6}-0{7}", r"[0-9]{6}-[1-8][0-9]{6}", _checked_by("kr.rrn")),
    _id(
        r"(?:^|[^0-])(?:00)?0{6}-0000(?:$|[^0])",
        r"(?<!-)(?:19|20)?[0-9]{6}-[0-9]{4}",
        _checked_by("se.personnummer"),
    ),
    _id(
        r"(?:^|[^0 ]|^ |[^0] )0000 0000 0000(?:$|[^0 ]| $| [^0])",
        r"(?<![0-9] )[2-9][0-9]{3} [0-9]{4} [0-9]{4}(?! [0-9])",
        _is_aadhaar,
    ),
)

# Any country's number, where the field or the sentence says what it is.
BY_CUE = (
    Rule(
        "id_card",
        prefilter=r"[A-Za-z].*0|0.*[A-Za-z]",
        regex=r"(?<![0-9A-Za-z])(?<![0-9A-Z][.-])(?=[A-Za-z.-]{0,20}+[0-9])"
        r"[0-9A-Za-z]{1,20}+(?:[.-][0-9A-Z]{1,12}+){0,6}+"
        r"(?: (?=[A-Z]{0,8}[0-9])[0-9A-Z]{2,12}+){0,3}"
        r"(?![0-9A-Za-z_(])",
        check=_is_labelled,
        needs_cue=True,
    ),
    Rule(
        "id_card",
        prefilter=r"0.*0.*0.*0.*0",
        regex=r"(?<![0-9A-Za-z])(?<![0-9A-Z][.-])(?<!\b[0-9]{2}/)"
        r"(?!(?:SSN|SIN|NHS|I?TIN|DNI|CPF|NIN|ID|NO) )"
        r"(?:[A-Z]{1,5}[ -]?|[a-z]{1,2})?"
        r"[0-9][0-9A-Z]{0,19}+(?:[ ./-][0-9][0-9A-Z]{0,11}+){0,6}(?:[ -]?[A-Zx])?(?![0-9A-Za-z])",
        check=_has_id_context,
        needs_cue=True,
    ),
)
