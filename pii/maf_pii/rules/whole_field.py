"""Values with no form of their own, which a field's name gives away."""

from maf_pii.hints import TOKEN
from maf_pii.rules.secrets import is_secret

TELLING = frozenset({"secret", TOKEN})


def field_type(value: str, hint: str) -> str | None:
    """Return the type of an entire value, given a hint in TELLING."""
    return "secret" if is_secret(value, hint) else None
