"""The formats of masked values. A scan never reports one as a finding."""

import re

from maf_pii.canonical_forms import canonical
from maf_pii.normalization import plain

PLACEHOLDER = re.compile(r"<([A-Z][A-Z0-9_]{0,47})_([0-9a-f]{10})>")

# An access key or an account number in angle brackets is not a redaction.
_REDACTION = r"<(?!A[KS]IA)[A-Z](?:[A-Z_]|[0-9](?![0-9]{3})){0,47}>"
_DOMAIN = r"[A-Za-z0-9-]{1,63}(?:\.[A-Za-z0-9-]{1,63}){0,8}"
_PARTIAL = (
    rf"(?<![A-Za-z0-9])(?:[A-Za-z0-9]?\*\*\*@{_DOMAIN}"
    r"|(?:[0-9]{3}|[A-Z]{2})?\*{4}[0-9A-Z]{4}(?![A-Za-z0-9@]|[ .-][0-9]{3})|[A-Za-z]\*\*\*)"
)

TAG = re.compile(f"{PLACEHOLDER.pattern}|{_REDACTION}")
MASK = re.compile(f"{TAG.pattern}|{_PARTIAL}")

_ONLY_PARTIALS = re.compile(
    rf"(?:\w?\*\*\*@{_DOMAIN}|(?:[0-9]{{3}}|[A-Z]{{2}})?\*{{4}}[0-9A-Z]{{4}}|\w\*{{3}}|[\W_])*+"
)
_EMAIL = re.compile(rf"([a-z0-9]?)[^@]*@({_DOMAIN})")
_NUMBER = re.compile(r"[0-9A-Z]{8,}")
_YEAR = re.compile(r"\A[0-9]{4}(?=-)|(?<=/)[0-9]{4}\Z")


def is_masked(text: str) -> bool:
    """Return whether the text holds only partial masks and punctuation."""
    return _ONLY_PARTIALS.fullmatch(text) is not None


def partial(type: str, text: str) -> str:  # noqa: A002
    """Show enough of a value for its owner to recognise it, and nothing of a secret."""
    value = canonical(type, text)
    if type == "email" and (email := _EMAIL.fullmatch(value)):
        return f"{email[1] if value.index('@') > 1 else ''}***@{email[2]}"
    if type == "person" and len(name := plain(text).strip()) > 1 and name[0].isalpha():
        return f"{name[0]}***"
    if type == "phone":
        number = re.sub(r"\A\+(?:86|1)?|x[0-9]+\Z", "", value)
        if number.isascii() and number.isdigit() and len(number) >= 8:
            return f"{number[:3] if len(number) >= 10 else ''}****{number[-4:]}"
    if type in ("credit_card", "id_card", "iban", "bank_account") and _NUMBER.fullmatch(value):
        country = value[:2] if type == "iban" and value[:2].isalpha() and len(value) > 14 else ""
        return f"{country}****{value[-4:]}"
    if type == "date_of_birth" and (year := _YEAR.search(value)):
        return f"****{year[0]}"
    return "********"
