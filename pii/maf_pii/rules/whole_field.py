"""Values with no fixed format, which are recognised by their field name."""

from maf_pii.lazy_regex import lazy
from maf_pii.rules.hints import LOCALITY, NAME, NAME_OF_SOMEONE, SOMEONE, TOKEN
from maf_pii.rules.names import en as names_en
from maf_pii.rules.names import en_fields
from maf_pii.rules.names import zh as names_zh
from maf_pii.rules.secrets.values import is_secret

WHOLE_FIELD_HINTS = frozenset(
    {"secret", TOKEN, "person", NAME_OF_SOMEONE, SOMEONE, NAME, "address", LOCALITY}
)

_MAX_NAME_LENGTH = 96
_MAX_ADDRESS_LENGTH = 400
_HAS_HAN = lazy("[\u3400-\u9fff]")
# Markup, colour codes, a note in brackets and a trailing number are ignored in a name.
_DECORATION = lazy(
    r"(?:</?|\A)[a-z]+>|</[a-z]+|&[a-z]+;?|\x1b\[[0-9;]*m|[*\t]"
    r"|\([^()]*\)?|(?<= )#?[0-9]+\Z"
)
_NO_ADDRESS = lazy(r"(?i)n/?a|none|null|unknown|same as .*|not \w+|无|暂无|.*(?:://|@).*")


def _is_address(value: str, hint: str) -> bool:
    if len(value) > _MAX_ADDRESS_LENGTH or _NO_ADDRESS.fullmatch(value):
        return False
    # Hosts, wallets and memory have addresses too, each written as one ASCII word.
    is_place = value.isalpha() and not value.islower()
    return hint == LOCALITY or " " in value or not value.isascii() or is_place


def field_type(value: str, hint: str) -> str | None:
    """Return the type of an entire value, given a hint in WHOLE_FIELD_HINTS."""
    if hint in ("secret", TOKEN):
        return "secret" if is_secret(value, hint) else None
    if hint in ("address", LOCALITY):
        return "address" if _is_address(value, hint) else None
    if len(value) > _MAX_NAME_LENGTH:
        return None
    if hint in ("person", NAME_OF_SOMEONE):
        value = _DECORATION.sub(" ", value).strip()
    if _HAS_HAN.search(value):
        return "person" if names_zh.is_name(value, hint) else None
    if hint == NAME:
        return "person" if names_en.is_listed_name(value) else None
    return "person" if en_fields.is_name(value, hint) else None
