"""Tells a secret from the other things that appear under a secret's name."""

from maf_pii.lazy_regex import lazy
from maf_pii.masks import is_masked
from maf_pii.rules.hints import TOKEN
from maf_pii.rules.rule import word_set
from maf_pii.rules.source_code import is_amid_code, is_readable, names_a_variable, words_of

_STATUSES = word_set(
    """none null nil true false undefined n/a na empty unset redacted hidden masked required
    optional missing invalid incorrect wrong expired changed reset yes no string str boolean not the
    bearer basic enabled disabled read write read-only read-write readonly inherit allow deny
    [redacted] [filtered] [hidden] [masked]"""
)
_DUMMIES = word_set(
    "password passwd pass pwd secret mypass mypassword test foo bar baz example dummy fake"
)
_REFERENCE = lazy(
    r"\$?\{\{.*\}\}|\{%.*%\}|<[%?].*[%?]>|[$#%]\{[^}]*\}|\$\([^)]*\)?"
    r"|\{[A-Za-z_.:!\[\]()]*[0-9]{0,2}\]?\}|os\.environ\b.*"
    r"|<[A-Za-z][A-Za-z _./-]*>|%[A-Za-z_]+%|%(?:\(\w+\))?[-#+.0-9*]{0,4}[sdrvqwx@](?![A-Za-z0-9])"
    r"|(?<![A-Za-z0-9$])\$(?:env:)?"
    r"(?:[A-Z]*_[A-Z0-9_]*|[A-Z]+|[0-9]|(?i:[a-z]*(?:_|pass|pw|token|key)[a-z_]*))"
    r"(?![A-Za-z0-9])"
)
_STAND_IN = lazy(
    r"(?i)(?:bearer |basic |token )?(?:(?:[a-z]{1,8}[-_])?(?:x{3,}[-_.x]*|\.{3})"
    r"|[. ]*(?:your|insert|enter)[-_ ][a-z_ '.-]*(?:key|token|secret|pass|pwd)[a-z_ .-]*"
    r"|[a-z_ -]+[-_ ]here)"
)
_REGEX = lazy(r"\(\?[P:<]|\\[wdsS][+*]|\[\^?(?:[aA0]-[zZ9fF])+|\(\.[*+]\??\)|[(^]\[\^|\A/\^")
_PATH = lazy(r"(?:~|\.{1,2}|[A-Z]:)?(?:[/\\][\w.-]+){2,}/?|[\w./-]+\.(?:pem|key|crt|json|txt|p12)")
_MESSAGE = lazy(
    r"(?i)\b(?:must|should|cannot|can't|required|invalid|incorrect|missing|characters|expired)\b"
    r"|\b(?:enter|provide|confirm|forgot|reset|change|wrong)\b.* (?:password|key|token|secret)"
)
_ENVIRONMENT_VARIABLE = lazy(r"[A-Z]+(?:_[A-Z]+)+")
_SCHEME = lazy(r"(?i:bearer|basic|token|digest) +")
_MAX_TEMPLATE = 256


def is_secret(value: str, hint: str) -> bool:
    """Return whether a value under a secret's key is a secret, not a status or a reference."""
    if value.lower().strip(" :") in _STATUSES or is_masked(value):
        return False
    if len(value) <= _MAX_TEMPLATE and _stands_for_a_secret(value):
        return False
    if hint != TOKEN or _SCHEME.match(value):
        return True
    # A token may also be a word of text, a currency or a method of signing in.
    return len(value) >= 8 and value.isascii() and _looks_random(value.split(None, 1)[0])


def is_example(text: str, start: int, value: str) -> bool:
    """Return whether a program's value is a dummy word. In configuration, it is a weak password."""
    return value.lower() in _DUMMIES and is_amid_code(text, start)


def _stands_for_a_secret(value: str) -> bool:
    """Return whether a value is a template, a variable, a stand-in, a path or a message."""
    fixed, references = _REFERENCE.subn(" ", value)
    if references:
        return is_readable(fixed) and not any(map(str.isdigit, fixed))
    if _ENVIRONMENT_VARIABLE.fullmatch(value):
        words = words_of(value)
        return names_a_variable(words) or names_a_variable(words[:-1])
    if _STAND_IN.fullmatch(value) or _REGEX.search(value):
        return True
    if _PATH.fullmatch(value) and is_readable(value):
        return True
    return " " in value and _MESSAGE.search(value) is not None


def _looks_random(value: str) -> bool:
    head = value[:128]
    return any(map(str.isdigit, head)) or (len(head) >= 16 and not head.islower()) or "=" in head
