"""Values with no form of their own, which a field's name gives away."""

from maf_pii.lazy_regex import lazy
from maf_pii.rules.hints import LOCALITY, NAME, NAME_OF_SOMEONE, SOMEONE, TOKEN
from maf_pii.rules.names import en as names_en
from maf_pii.rules.names import zh as names_zh
from maf_pii.rules.secrets import is_secret

TELLING = frozenset(
    {"secret", TOKEN, "person", NAME_OF_SOMEONE, SOMEONE, NAME, "address", LOCALITY}
)

_LONGEST_NAME = 96
_LONGEST_ADDRESS = 400
_HAS_HAN = lazy("[\u3400-\u9fff]")
# Markup, colour codes, a note in brackets or a trailing number do not make a name less of one.
_DECORATION = lazy(
    r"(?:</?|\A)[a-z]+>|</[a-z]+|&[a-z]+;?|\x1b\[[0-9;]*m|[*\t]"
    r"|\([^()]*\)?|(?<= )#?[0-9]+\Z"
)
_NO_ADDRESS = lazy(r"(?i)n/?a|none|null|unknown|same as .*|not \w+|无|暂无|.*(?:://|@).*")


def _is_address(value: str, hint: str) -> bool:
    if len(value) > _LONGEST_ADDRESS or _NO_ADDRESS.fullmatch(value):
        return False
    # Hosts, wallets and memory have addresses too, each written as one ASCII word.
    return hint == LOCALITY or " " in value or not value.isascii() or value.isalpha()


def field_type(value: str, hint: str) -> str | None:
    """Return the type of an entire value, given a hint in TELLING."""
    if hint in ("secret", TOKEN):
        return "secret" if is_secret(value, hint) else None
    if hint in ("address", LOCALITY):
        return "address" if _is_address(value, hint) else None
    if len(value) > _LONGEST_NAME:
        return None
    if hint in ("person", NAME_OF_SOMEONE):
        value = _DECORATION.sub(" ", value).strip()
    if _HAS_HAN.search(value):
        return "person" if names_zh.is_name(value, hint) else None
    if hint == NAME:
        return "person" if names_en.is_listed_name(value) else None
    return "person" if names_en.is_name(value, hint) else None
