"""Secrets with a known prefix or format, or a known place in a URL, a header or a command."""

import re

from maf_pii.lazy_regex import lazy
from maf_pii.normalization import GAP
from maf_pii.rules.rule import Match, Rule
from maf_pii.rules.secrets.values import is_example, is_secret
from maf_pii.rules.source_code import is_readable

# Each issuer's prefix, and the fewest characters that follow it.
_ISSUERS = (
    (r"sk-", 20),  # OpenAI, Anthropic and others
    (r"[sr]k_(?:live|test)_|whsec_", 10),  # Stripe
    (r"gh[pousr]_|github_pat_", 20),
    (r"gl(?:pat|rt|dt|ptt)-", 16),
    (r"xox[abeprs]-|xapp-", 10),  # Slack
    (r"AIza|GOCSPX-|ya\d\d\.", 24),  # Google
    (r"hf_|gsk_|xai-|pplx-|r\d_", 28),  # model hosts
    (r"npm_|pypi-|dckr_pat_", 24),
    (r"shp(?:at|ca|pa|ss)_|sq\d(?:atp|csp)-", 20),  # Shopify, Square
    (r"do[opr]_v\d_|dapi|hv[sb]\.|glsa_|lin_api_|ntn_|sbp_|PMAK-|ATATT|AGE-SECRET-KEY-", 24),
)
_BODY = "[A-Za-z0-9_-]"
_PREFIXES = "|".join(prefix for prefix, _ in _ISSUERS)
_ISSUED = "|".join(f"(?:{prefix})(?={_BODY}{{{fewest}}})" for prefix, fewest in _ISSUERS)
_EDGE = r"(?<![A-Za-z0-9])"


def _is_issued(match: Match, hint: str) -> bool:
    # "sk-learn-is-a-python-library" is a slug.
    return not re.fullmatch(r"[a-z_]{1,14}(?:[-_][a-z]{0,14})+", match[0][:96])


_KEY_MATERIAL = lazy(r"[A-Za-z0-9+/]{16}")
_PORT = lazy(r"(?:[0-9]{1,5}|(?i:port))\W* ")
_HOST_AND_MORE = lazy(r"@[\w.-]{1,255}+(?:/|:[0-9])")
_MANUALS_LOGIN = lazy(r"(?i)(?:(?<![a-z])user(?:name)?|//):(?:pass(?:word|wd)?|pwd?)\Z")


def _has_key_material(match: Match, hint: str) -> bool:
    # A program that reads keys holds the first line alone.
    return _KEY_MATERIAL.search(match.string, match.start(), match.end()) is not None


def _is_password(match: Match, hint: str) -> bool:
    text, value = match.string, match["value"]
    # A space was %20 in the URL, unless the URL ended at a port and an email address follows.
    if _PORT.match(value) and not _HOST_AND_MORE.match(text, match.end("value")):
        return False
    if _MANUALS_LOGIN.search(text, match.start(), match.end("value")):
        return False
    return is_secret(value, "secret") and not is_example(text, match.start(), value)


RULES = (
    Rule(
        "secret",
        prefilter=r"PRIVATE KEY",
        # A key that was cut short has no last line, and is masked as far as it goes.
        regex=r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[A-Za-z0-9+/=\s\\:,.]++|-(?!----)"
        # In a program, each line of a key may be a string of its own.
        r"""|["'](?=[\s+,.\\]{1,64}+["'](?:[A-Za-z0-9+/=]{4}|-----END))[^"']++["'])*+"""
        r"(?:-----END [A-Z ]{0,40}-----)?",
        check=_has_key_material,
    ),
    Rule(
        "secret",
        prefilter=rf"(?:^|[^A-Za-z0])(?:{_PREFIXES}){_BODY}{{10}}",
        regex=rf"{_EDGE}(?:{_ISSUED}){_BODY}{{10,512}}+(?:\.?{_BODY}{{16,512}}+){{0,8}}",
        check=_is_issued,
    ),
    Rule(
        "secret",
        prefilter=r"(?:A[KS]IA|LTAI|AKID)[A-Za-z0]{12}|SG\.[\w-]{16}|0:AA[\w-]{8}",
        regex=rf"{_EDGE}(?:A[KS]IA[A-Z0-9]{{16}}|LTAI[A-Za-z0-9]{{12,24}}|AKID[A-Za-z0-9]{{32}}"
        rf"|SG\.{_BODY}{{16,32}}\.{_BODY}{{16,64}}|[0-9]{{8,10}}:AA{_BODY}{{33}})(?![A-Za-z0-9])",
    ),
    Rule(
        "secret",
        prefilter=r"eyJ[\w-]{7,}\.",
        regex=rf"(?<!{_BODY})eyJ{_BODY}{{7,3000}}+\.{_BODY}*+(?:\.{_BODY}++){{0,3}}",
    ),
    Rule(
        "secret",
        prefilter=r"hooks\.slack\.com/|/api/webhooks/",
        regex=r"(?:hooks\.slack\.com/(?:services|workflows)|discord(?:app)?\.com/api/webhooks)/"
        r"(?P<value>[A-Za-z0-9/_-]{16,256})",
    ),
    Rule(
        "secret",
        prefilter=r"://[^\s/]*:[^\n/]+@",
        regex=r"://[^\s/:@]{0,128}+:"
        rf"(?P<value>[^\s/{GAP}]{{1,256}}|(?:[^\s/@\"'{GAP}]{{1,64}}+ ){{1,5}}[^\s/{GAP}]{{0,64}})"
        r"@(?=[\w\[])",
        check=_is_password,
    ),
    Rule(
        "secret",
        prefilter=r"curl .*(?:-u|--user)",
        regex=r"curl [^\n]{0,256}?(?<= )(?:-u ?|--user[ =])[\"']?[^\s:\"']{1,64}+:"
        rf"(?P<value>[^\s\"'{GAP}]{{1,256}}+)",
        check=_is_password,
    ),
    Rule(
        "secret",
        prefilter=r"(?i:bearer|basic) [\w.~+/=-]{12}|[?&](?:sig|X-Amz-Signature)=",
        regex=r"(?:\b(?:[Bb]earer|BEARER|(?<=[Aa]uthorization: )Basic) "
        r"|[?&](?:sig|X-Amz-Signature)=)"
        r"(?=[a-zA-Z._~+/=%-]{0,64}[0-9]|[a-z._-]{0,64}[A-Z][a-z]{0,8}[A-Z])"
        r"(?P<value>[A-Za-z0-9_~+/=%-]{12,}+(?:\.[A-Za-z0-9_~+/=%-]++)*+)",
        check=lambda match, hint: not (match["value"].isalpha() and is_readable(match["value"])),
    ),
)
