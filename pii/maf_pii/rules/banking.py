"""Payment cards and IBANs."""

import re

from maf_pii.canonical_forms import compact
from maf_pii.findings import Hit
from maf_pii.rules.cues import cue
from maf_pii.rules.hints import NEUTRAL_HINTS
from maf_pii.rules.identifiers import is_in_identifier
from maf_pii.rules.rule import CHECKED_END, END, PREFILTER_START, START, Match, Rule

_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
# One number in ten passes the Luhn check, so a bare one must also fit an issuer's range and length.
_ISSUED = (
    r"4[0-9]{15}|(?:5[1-5]|2[3-6]|22(?=[2-9])|27(?=[0-2]))[0-9]{14}|3[47][0-9]{13}"
    r"|3(?:0(?=[0-5])|[689])[0-9]{12}|35[2-8][0-9]{13}|(?:6011|64[4-9][0-9]|65[0-9]{2})[0-9]{12}"
    r"|62[0-9]{14}(?:[0-9]{3})?|220[0-4][0-9]{12}|(?:50(?:18|20|38)|6304|67(?:59|6[1-3]))[0-9]{12}"
    r"|4[0-9]{12}"
)
_ISSUED_NUMBER = re.compile(_ISSUED)


def luhn(digits: str) -> bool:
    """Run the Luhn check. It runs on every long number, and python-stdnum's is ten times slower."""
    raw = digits.encode()
    return (sum(raw[-1::-2]) + sum(raw[-2::-2].translate(_DOUBLED)) - 48 * len(raw)) % 10 == 0


def _is_card(match: Match, hint: str) -> bool:
    written = match[0]
    digits = compact(written)
    if not 12 <= len(digits) <= 19:
        return False
    if is_in_identifier(match, "credit_card", hint):
        return False
    valid = luhn(digits)
    if valid and _ISSUED_NUMBER.fullmatch(digits):
        return True
    context = cue(match.string, match.start(), hint)
    if context == "credit_card":
        # A mistyped card number gives away nearly all of the real one.
        return valid or (len(digits) in (15, 16, 19) and digits[0] in "3456")
    # With no cue word, a number counts if it is grouped or appears in a sentence.
    if not valid or context not in NEUTRAL_HINTS:
        return False
    if not digits.startswith(("3", "4", "5", "6", "1800", "2131")):
        return False
    return len(digits) >= 15 or (digits == written and digits[0] in "56")


def _is_named(match: Match, hint: str) -> bool:
    return cue(match.string, match.start(), hint) == "credit_card"


def _card(prefilter: str, regex: str) -> Rule:
    return Rule("credit_card", prefilter, regex, check=_is_card)


_GROUPED = r"0000[ .-]+0000[ .-]+0000"
_GROUP_START = r"(?<![0-9A-Za-z])(?<![0-9a-f]{4}-)[0-9]{4}(?P<gap>[ .-]| - |  )"
CARDS = (
    Rule(
        "credit_card",
        rf"{PREFILTER_START}(?:0{{13,16}}|0{{19}})(?:$|[^0])",
        rf"(?=[2-6]){START}(?:{_ISSUED}){CHECKED_END}",
        check=lambda match, hint: (
            luhn(match[0]) and not is_in_identifier(match, "credit_card", hint)
        ),
    ),
    Rule(
        "credit_card",
        r"0{12}",
        rf"(?<![0-9])(?<![0-9][.A-Za-z])[0-9]{{12,19}}{CHECKED_END}",
        check=lambda match, hint: _is_named(match, hint) and _is_card(match, hint),
        needs_cue=True,
    ),
    _card(r"[a-z] 0{12}", rf"(?<=[a-z] )[0-9]{{12,19}}{END}"),
    # Longest first. A failed check falls to the next, as in a card followed by its CVV.
    _card(
        _GROUPED + r"[ .-]+0000[ .-]+0",
        rf"{_GROUP_START}(?:[0-9]{{4}}(?P=gap)){{3}}[0-9]{{3}}{END}",
    ),
    _card(_GROUPED, rf"{_GROUP_START}[0-9]{{4}}(?P=gap)[0-9]{{4}}(?:(?P=gap)[0-9]{{1,4}})?+{END}"),
    _card(r"0000[ .-]+0{6}[ .-]+0000", rf"{_GROUP_START}[0-9]{{6}}(?P=gap)[0-9]{{4,5}}{END}"),
    _card(r"0{6} 0{10}", rf"{START}[0-9]{{6}} [0-9]{{10,13}}{END}"),
)

_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO",
        16: "BE",
        18: "DK FI FK FO GL NL SD",
        19: "MK SI",
        20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV",
        22: "BG BH CR DE GB GE IE ME RS VA",
        23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG",
        25: "LY PT ST",
        26: "IS TR",
        27: "BI DJ FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
        29: "BR EG PS QA UA",
        30: "JO KW MU YE",
        31: "MT SC",
        32: "LC",
        33: "RU",
    }.items()
    for country in countries.split()
}
_AS_DIGITS = {ord("A") + at: str(10 + at) for at in range(26)}


def _read_iban(match: Match, hint: str) -> Hit | None:
    """The country fixes the length, which keeps the next word out of the value."""
    written = match[0]
    length = _IBAN_LENGTHS.get(written[:2].upper())
    if not length or len(code := compact(written).upper()[:length]) < length:
        return None
    if "-" in written[:length] and not written[:length].isupper():
        return None  # A UUID.
    size = [at for at, character in enumerate(written) if character.isalnum()][length - 1] + 1
    if written[size : size + 1].isalnum():
        return None
    valid = int((code[4:] + code[:4]).translate(_AS_DIGITS)) % 97 == 1
    if valid or cue(match.string, match.start(), hint) == "iban":
        return match.start(), match.start() + size, "iban"
    return None


IBAN = Rule(
    "iban",
    prefilter=rf"{PREFILTER_START}(?:[A-Z]{{2}} ?00(?:[ -]?[0A-Z]){{11}}"
    rf"|[A-Za-z]{{2}}00(?: ?[0A-Za-z]){{11}})",
    regex=r"(?<![0-9A-Za-z])(?<![0-9a-f]{4}-)[A-Za-z]{2} ?[0-9]{2}(?:[ -]?[0-9A-Za-z]){11,31}",
    read=_read_iban,
)
