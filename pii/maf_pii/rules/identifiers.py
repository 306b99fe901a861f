"""Digits inside a URL's path or an identifier, which most often number a record."""

from maf_pii.lazy_regex import lazy
from maf_pii.rules.hints import key_hint
from maf_pii.rules.rule import Match, word_set

_REACH = 200
_JOINERS = frozenset("/#_-[:~.@")
_TOKEN = lazy(r"[!#-&(-;=?-_a-~]+")
# A path or a fragment, up to any query. "Smith/Jones/" has no scheme, host or root, so it is none.
_PATH = lazy(
    r"(?:://|\A[(\[]?[.~]{0,2}/(?=\w)|[a-z]\.[a-z]{2,8}/|\A[a-z_-]+/[a-z_-]+/)[^?=]*\Z|#[\w/-]+\Z"
)
_NAME_BEFORE = lazy(r"[A-Za-z0-9]_-?\Z|[A-Za-z][-\[#@]\Z")
_NAME_AFTER = lazy(r"_[A-Za-z0-9]|\.(?:html?|json|xml|log|txt|csv|pdf|png|jpe?g|mp[34]|zip)\b")
_LAST_WORD = lazy(r"([A-Za-z][A-Za-z_.-]{0,31}?)[^A-Za-z]{1,2}\Z")
_PHONE_WORDS = word_set("wa.me sms call dial vx wx wechat weixin")


def is_in_identifier(match: Match, kind: str, hint: str) -> bool:
    """Return whether a number is part of a path or a name that does not give its type."""
    text, (start, end) = match.string, match.span()
    if hint == kind or end - start == len(text):
        return False
    before = ""
    if start and text[start - 1] in _JOINERS:
        before = _token_before(text, start)
    # A grouped number is seldom part of a name: "Ann-212-555-0142".
    in_name = match[0].isdigit() and (_NAME_BEFORE.search(before) or _NAME_AFTER.match(text, end))
    if not (in_name or _PATH.search(before)):
        return False
    word = _LAST_WORD.search(before[-34:])
    if not word:
        return True
    return key_hint(word[1]) != kind and not (kind == "phone" and word[1].lower() in _PHONE_WORDS)


def _token_before(text: str, start: int) -> str:
    token = _TOKEN.match(text[max(0, start - _REACH) : start][::-1])
    return token[0][::-1] if token else ""
