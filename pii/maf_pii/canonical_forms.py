"""Canonical forms, so that a value gets the same placeholder however it is formatted."""

import ipaddress
import unicodedata
from collections.abc import Callable

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import HAN, normalize

_SEPARATORS = b" \t\r\n-./()"
_EXTENSION = lazy(r"(?i)(?:,? ?(?:extension|ext\.?|x|#)|转|分机) ?([0-9]{1,6})\Z")
_NANP_WITH_TRUNK = lazy(r"1[ .-]?\(?[2-9][0-9]{2}[ .)-]")
_IPV4 = lazy(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_WORD = lazy(rf"[{HAN}]|[0-9]+|[^\s0-9{HAN}!-/:-@\[-`{{-~·・、。]+")
_SPACE_BY_HAN = lazy(rf" (?=[{HAN}])|(?<=[{HAN}]) ")
_JOINER = lazy(r"(?<=[^\W\d_])[ _-](?=\d)|(?<=\d)[ _-](?=[^\W\d_])")
_INNER_BREAK = lazy(r"(?<=\w)[ _-](?=\w)")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = lazy("|".join(_MONTHS))
_DIGITS = lazy("[0-9]{1,8}")


def compact(text: str) -> str:
    """Drop the spaces and punctuation that group a number."""
    if text.isalnum():
        return text
    return text.encode("utf-8", "replace").translate(None, _SEPARATORS).decode()


def _generic(text: str) -> str:
    """Canonicalise a value of unknown format, keeping the separators between digits."""
    return _INNER_BREAK.sub(" ", _JOINER.sub("", " ".join(text.casefold().split())))


def _words(text: str) -> str:
    words = _WORD.findall(unicodedata.normalize("NFC", text).casefold().replace("'", ""))
    return _SPACE_BY_HAN.sub("", " ".join(words)) or text


def _email(text: str) -> str:
    return text.lower().replace(" ", "")


def _code(text: str) -> str:
    return compact(text).upper() or text


def _phone(text: str) -> str:
    digits = compact(text)
    if digits.isdigit():
        return _national(digits, text)
    if digits[:1] == "+" and digits[1:].isdigit():
        return compact(text.replace("(0)", "")) if "(0)" in text else digits
    extension = _EXTENSION.search(text[-24:])
    if extension and compact(number := text[: -len(extension[0])]).lstrip("+").isdigit():
        return f"{_phone(number)}x{extension[1]}"
    return _generic(text)


def _national(digits: str, written: str) -> str:
    """Add the country code where it can be inferred: Chinese mobiles and North American numbers."""
    size, first = len(digits), digits[0]
    if size == 11 and first == "1":
        # 1-312-555-0142 and 131 2555 0142 differ in their grouping alone.
        american = digits[1] < "3" or (len(written) > 11 and _NANP_WITH_TRUNK.match(written))
        return "+" + digits if american else "+86" + digits
    if size == 10 and first > "1":
        return "+1" + digits
    if size == 13 and digits.startswith("861"):
        return "+" + digits
    if size > 10 and digits.startswith("00"):
        return "+" + compact(written.replace("(0)", ""))[2:]
    return digits


def _ip_address(text: str) -> str:
    if _IPV4.fullmatch(text):
        return ".".join([part.lstrip("0") or "0" for part in text.split(".")])
    try:
        return ipaddress.IPv6Address(text).compressed
    except ValueError:
        return text


def _date(text: str) -> str:
    """Return a date in ISO form. One with two readings, such as 04/12/1981, keeps its order."""
    parts = _DIGITS.findall(text)
    if len(parts) == 1 and len(digits := parts[0]) == 8:
        parts = [digits[:4], digits[4:6], digits[6:]]
    name = _MONTH_NAME.search(text.lower())
    if len(parts) != (2 if name else 3):
        return _generic(text)
    year_first = len(parts[0]) == 4
    year = parts.pop(0 if year_first else -1)
    if name:
        month, day = _MONTHS.index(name[0]) + 1, int(parts[0])
    else:
        month, day = map(int, parts)
        if month > 12:
            month, day = day, month
        elif not year_first and month != day <= 12:
            return f"{month:02}/{day:02}/{year}"
    return f"{year}-{month:02}-{day:02}"


# Each function takes text that is normalised and trimmed.
CANONICALIZERS: dict[str, Callable[[str], str]] = {
    "person": _words,
    "address": _words,
    "email": _email,
    "phone": _phone,
    "id_card": _code,
    "credit_card": _code,
    "iban": _code,
    "ip_address": _ip_address,
    "date_of_birth": _date,
    "bank_account": _code,
}


def canonical(type: str, text: str) -> str:  # noqa: A002
    """Return the value without its formatting. A secret has no formatting, and is kept whole."""
    if type == "secret":
        return text
    return CANONICALIZERS.get(type, _generic)(normalize(text).text.strip())
