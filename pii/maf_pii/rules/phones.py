"""Phone numbers. They have no check digit, so the plainer a form is, the more context it needs."""

import re
import string

from maf_pii.canonical_forms import compact
from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.rules.cues import cue
from maf_pii.rules.hints import NEUTRAL_HINTS, REFERENCE, VERSION
from maf_pii.rules.identifiers import is_in_identifier
from maf_pii.rules.rule import END, PREFILTER_END, PREFILTER_START, START, Match, Rule
from maf_pii.rules.source_code import is_amid_code, line_before, open_quote

_EXTENSION = r"(?:(?:,? ?(?i:extension|ext\.?|x)|转|分机) ?[0-9]{1,6})?"
# Not the tail of a code such as INV-212-555-0142.
_ALONE = rf"{START}(?<![0-9A-Z][-_])"
_PREFILTER_ALONE = r"(?:^[-_]?|[^0A-Za-z_-]|[^0A-Z][-_])"
_DATE = lazy(
    r"(?:19|20)[0-9]{2}([-/. ])[01]?[0-9]\1[0-3]?[0-9](?![0-9])"
    r"|[0-3]?[0-9]([-/. ])[0-3]?[0-9]\2(?:19|20)[0-9]{2}(?![0-9])"
    r"|[0-3]?[0-9]/[0-3]?[0-9]/[0-9]{2}(?![0-9])|(?:19|20)[0-9]{2} ?[-/] ?(?:19|20)[0-9]{2}\Z"
    r"|[0-9]+\.[0-9]{1,2}\Z"
)
_UNIT_AFTER = lazy(
    r" ?(?:%|[元円个件次条人]|(?i:[kmgt]i?b|bytes?|ms|seconds|rows|records|times|usd|eur|km"
    r"|(?:page )?views|users|items|units|requests|tokens|dollars|people)\b)"
)
_LINE = "office|home|work|mobile|cell|fax|phone|tel"
_LABEL_AFTER = lazy(rf"(?i)[ (-]{{1,3}}(?:{_LINE})\b(?!:)")
_DISTINCTIVE_FORMAT = lazy(r"\([0-9]{2,3}\) ?[0-9]{3,5}[ -][0-9]{3,4}|[3-9][0-9](?:-[0-9]{2}){3,4}")
_LEADS = lazy(
    rf"(?i)(?:{_LINE}|mob|ph|call|dial|ring|text|sms|whatsapp|contact|landline|hotline|number|no"
    r"|\b(?:at|on|to|is|was|or|and|me)|[^\x00-\x7f]|[0-9])s?\W{0,4}\Z"
)
_NEGATIVE_HINTS = (REFERENCE, VERSION, "date_of_birth")


def _context(match: Match, hint: str) -> str:
    if is_in_identifier(match, "phone", hint):
        return REFERENCE
    return cue(match.string, match.start(), hint)


def _is_quantity(match: Match) -> bool:
    text, start = match.string, match.start()
    return bool((start and text[start - 1] in "$€£¥#") or _UNIT_AFTER.match(text, match.end()))


def _is_constant(match: Match) -> bool:
    """Return whether the digits are a number in a program. A phone number there is a string."""
    text, start = match.string, match.start()
    return not open_quote(line_before(text, start)) and is_amid_code(text, start)


def _is_assigned(number: str, regions: tuple[str | None, ...]) -> bool:
    # Imported here: it takes as long to load as the rest of the package.
    import phonenumbers

    for region in regions:
        try:
            if phonenumbers.is_valid_number(phonenumbers.parse(number, region)):
                return True
        except phonenumbers.NumberParseException:
            continue
    return False


def _is_international(match: Match, hint: str) -> bool:
    number = match["number"]
    if not 9 <= len(compact(number.replace("(0)", ""))) <= 16:
        return False
    if number.count(".") == 1 and number[1:].replace(".", "").isdigit():
        # A signed decimal, unless it is the +1.2125550142 of domain records.
        return number.index(".") <= 4 and len(number) >= 12 and hint != REFERENCE
    return match.end() == len(match.string) or not _is_quantity(match)


def _read_international(match: Match, hint: str) -> Hit | None:
    """Where more digits follow after a space, end at the longest assigned number."""
    start, number = match.start(), match["number"]
    if number.startswith("+ ") and number[2:].isdigit() and _is_constant(match):
        return None
    if len(compact(number)) > 12:
        ends = [len(number), *(gap.start() for gap in re.finditer(" ", number))]
        for end in sorted(ends, reverse=True):
            if end > 8 and _is_assigned(number[:end], (None,)):
                return start, (match.end() if end == len(number) else start + end), "phone"
    if _is_international(match, hint):
        return start, match.end(), "phone"
    return (start, match.end(), "phone") if len(compact(number)) > 16 and " " in number else None


def _is_chinese_mobile(match: Match, hint: str) -> bool:
    if match.end() - match.start() == len(match.string):
        # A round number is a size or a duration.
        is_count = hint in _NEGATIVE_HINTS or (hint != "phone" and match[0].endswith("00000000"))
        return not (is_count and match[0].isdigit())
    return _context(match, hint) not in _NEGATIVE_HINTS and not (
        match.string[match.start() - 1 : match.start()] in ("$", "¥")
        or match.string.startswith(("元", " bytes"), match.end())
    )


def _is_north_american(match: Match, hint: str) -> bool:
    context = _context(match, hint)
    if context == "phone" or "(" in match[0]:
        return True
    if context in _NEGATIVE_HINTS or _is_quantity(match):
        return False
    if not match[0].isdigit():
        return " " not in match[0] or match["exchange"][0] > "1"
    # A field that holds ten digits and no hint is more often a count or an id.
    in_text = " " in match.string[:256]
    return in_text and _is_assigned(match[0], ("US",)) and not _is_constant(match)


def _is_dialled_with_trunk(match: Match, hint: str) -> bool:
    written = match[0]
    context = _context(match, hint)
    digits = compact(match["number"])
    if context in _NEGATIVE_HINTS or _DATE.match(written) or not 9 <= len(digits) <= 15:
        return False
    if context == "phone":
        return True
    if written.isdigit():
        if written == string.digits:
            return False
        if len(written) == len(match.string) or context not in NEUTRAL_HINTS:
            return False
        return _is_assigned(written, ("GB", "CN", "FR", "AU")) and not _is_constant(match)
    if digits.startswith("00"):
        return _is_assigned("+" + digits[2:], (None,))
    return len(digits) <= 12 and not re.fullmatch(r"[0-9]{5}-[0-9]{4}|[0-9]+\.[0-9]+", written)


def _has_phone_context(match: Match, hint: str) -> bool:
    number = match["number"]
    if not 7 <= len(compact(number)) <= 15 or _DATE.match(number):
        return False
    context = _context(match, hint)
    if context == "phone":
        text, start = match.string, match.start()
        # "Message 48213377" and "call centre handled 1250000" hold no phone number.
        if hint != "phone" and number.isdigit() and len(number) < 10:
            return bool(_LEADS.search(text, max(0, start - 16), start)) and not _is_quantity(match)
        return not _is_quantity(match)
    if context in _NEGATIVE_HINTS:
        return False
    return bool(
        _DISTINCTIVE_FORMAT.fullmatch(number) or _LABEL_AFTER.match(match.string, match.end())
    )


_PLUS_PREFILTER = r"\+ ?\(?0(?:[ ().-]{0,3}0){6}"
INTERNATIONAL = (
    # The two commonest plans have a fixed length, and need no look-up to find their end.
    Rule(
        "phone",
        _PLUS_PREFILTER,
        r"(?:(?:\+86|\(\+86\))[ -]?1[3-9](?:[ -]?[0-9]){9}"
        rf"|\+1[ .-]?\(?[0-9]{{3}}\)?[ .-]?[0-9]{{3}}[ .-]?[0-9]{{4}}){_EXTENSION}(?![0-9])",
    ),
    Rule(
        "phone",
        _PLUS_PREFILTER,
        r"\A(?P<number>\+[1-9](?:[ -]?[0-9]){7,13})\Z",
    ),
    Rule(
        "phone",
        _PLUS_PREFILTER,
        r"(?<![0-9+])(?P<number>(?:\(\+[1-9][0-9]{0,2}\)|\+ ?[1-9]|\+\([1-9][0-9]{0,2}\))"
        rf"(?:[ .-]?\([0-9]{{1,4}}\)|[ .-]?[0-9]){{5,18}}(?<=[0-9])){_EXTENSION}(?![0-9A-Za-z])",
        read=_read_international,
    ),
)

_SEVEN_DIGITS = r"0(?:[ ()./-]{0,2}0){6}"
_ANY_NUMBER = (
    rf"(?=[0-9(]){_ALONE}(?P<number>(?:\([0-9]{{1,5}}\)[ .-]?)?[0-9]{{1,15}}+"
    rf"(?:(?<![0-9]{{7}})(?:[ ./-]| ?\([0-9]{{1,4}}\) ?)[0-9]{{1,10}}+){{0,5}}){_EXTENSION}"
    rf"{END}(?!:[0-9])"
)
NATIONAL = (
    Rule(
        "phone",
        rf"{PREFILTER_START}(?:00)?0{{13}}{PREFILTER_END}",
        rf"(?=[08]){START}(?:00)?861[3-9][0-9]{{9}}{END}",
        check=_is_chinese_mobile,
    ),
    Rule(
        "phone",
        r"(?:^|[^0])(?:(?:0000|00)[ -])?000(?:[ .-]?0000[ .-]?0000|[ -]000[ -]00000"
        r"|0[ -](?:000[ -]0000|0000[ -]000))(?:$|[^0])|0(?: 0){8}",
        r"(?<![0-9])(?<![0-9]\.)(?<![0-9a-f]{4}-)(?<![0-9][A-Za-z])(?<![A-Z]{2}-)"
        r"(?:(?<![A-Za-z])|(?<=(?i:tel|mob))|(?<=(?i:phone))|(?<=[vVwW][xX]))"
        r"(?:(?:00)?86[ -])?1(?: (?=. . ))?[3-9](?: (?=. . ))?[0-9]"
        r"(?:[ -]?[0-9]{4}[ -]?[0-9]{4}|\.[0-9]{4}\.[0-9]{4}"
        r"|(?: [0-9]){8}|[ -][0-9]{3}[ -][0-9]{5}"
        r"|[0-9][ -](?:[0-9]{3}[ -][0-9]{4}|[0-9]{4}[ -][0-9]{3}))"
        r"(?![0-9]|[A-Za-z]{1,8}[0-9]|\.(?!0\b)[0-9]|-[0-9a-f]{4})",
        check=_is_chinese_mobile,
    ),
    Rule(
        "phone",
        rf"{_PREFILTER_ALONE}(?:000[ .-]|0[ .-]?)?\(?000\)?[ .-]{{0,2}}000[ .-]?0000(?:$|[^0])",
        rf"{_ALONE}(?<![0-9] )(?:001[ .-]|1[ .-]?)?"
        rf"(?:\([2-9][0-9]{{2}}\)[ .-]{{0,2}}|[2-9][0-9]{{2}}[ .-]?)"
        rf"(?P<exchange>[0-9]{{3}})[ .-]?[0-9]{{4}}{_EXTENSION}{END}",
        check=_is_north_american,
    ),
    Rule(
        "phone",
        r"00[ ).-]{1,2}000[ .-]0000",
        rf"{_ALONE}(?:1[.-])?(?:\([2-9][0-9]{{2}}\) ?|[2-9][0-9]{{2}}[.-])"
        rf"(?P<exchange>[0-9]{{3}})[.-][0-9]{{4}}{_EXTENSION}{END}",
        check=_is_north_american,
    ),
    Rule(
        "phone",
        rf"{_PREFILTER_ALONE}\(?0(?:[ ()./-]{{0,2}}0){{8}}",
        rf"(?=\(?0){_ALONE}(?<![0-9][ :/])"
        rf"(?P<number>(?:\(0[1-9][0-9]{{0,3}}\) ?|00?[1-9][0-9]{{0,3}}[ ./-]?)"
        rf"[0-9]{{1,8}}(?:[ .-][0-9]{{2,8}}){{0,4}}){_EXTENSION}{END}",
        check=_is_dialled_with_trunk,
    ),
    Rule("phone", _SEVEN_DIGITS, _ANY_NUMBER, check=_has_phone_context, needs_cue=True),
    Rule(
        "phone",
        rf"\(000?\) ?000|(?:^|[^0])00-00-00-00|0[ (-]+(?i:{_LINE})",
        _ANY_NUMBER,
        check=_has_phone_context,
    ),
)
