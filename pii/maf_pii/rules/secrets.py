"""API keys, tokens, private keys and passwords."""

import re

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.masks import is_masked
from maf_pii.normalization import GAP, HAN
from maf_pii.rules.hints import MAX_KEY_LENGTH, TOKEN, key_hint
from maf_pii.rules.rule import Match, Rule, word_set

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

_NO_SECRET = word_set(
    """none null nil true false undefined n/a na empty unset redacted hidden masked required
    optional missing invalid incorrect wrong expired changed reset yes no string str not the
    bearer basic enabled disabled"""
)
_VARIABLE_REFERENCE = lazy(r"\$\{[^}]*\}|\$[A-Z_]+|\{\{.*\}\}|%s|os\.(?:environ|getenv).*")
_SCHEME = lazy(r"(?i:bearer|basic|token|digest) +")


def is_secret(value: str, hint: str) -> bool:
    """Return whether a value under a secret's key is a secret, not a status or a variable name."""
    if value.lower() in _NO_SECRET or is_masked(value) or _VARIABLE_REFERENCE.fullmatch(value):
        return False
    if hint != TOKEN or _SCHEME.match(value):
        return True
    # A token may also be a word of text, a currency or a method of signing in.
    return len(value) >= 8 and value.isascii() and _looks_random(value.split(None, 1)[0])


def _looks_random(value: str) -> bool:
    head = value[:128]
    return any(map(str.isdigit, head)) or (len(head) >= 16 and not head.islower()) or "=" in head


def _is_issued(match: Match, hint: str) -> bool:
    # "sk-learn-is-a-python-library" is a slug.
    return not re.fullmatch(r"[a-z_]{1,14}(?:[-_][a-z]{0,14})+", match[0][:96])


_NAME_BEFORE = lazy(rf"(?:[A-Za-z][A-Za-z0-9_-]{{0,31}} ?)?[A-Za-z{HAN}]*\Z")
_VALUE = lazy(
    rf"""\\?"(?P<double>(?:[^"\\\n{GAP}]|\\[^"\n]){{1,1024}}+)\\?"|'(?P<single>[^'\n{GAP}]{{1,1024}}+)'"""
    rf"""|["'`]?(?P<bare>(?:(?i:bearer|basic|token) )?+[^\s"'`{GAP}{HAN}、。]++)"""
)
_NEXT_PARAMETER = lazy(r"[&;,][A-Za-z_][\w-]{0,31}=|</")


def _read_labelled(match: Match, hint: str) -> Hit | None:
    text, start = match.string, match.start()
    before = _NAME_BEFORE.search(text, max(0, start - 32), start)
    name = ((before[0] if before else "") + match["name"])[-MAX_KEY_LENGTH:]
    context = key_hint(name)
    # The bounded preview keeps a rejection cheap, however long the value is.
    preview = _VALUE.match(text, match.end(), match.end() + 1100)
    if context not in ("secret", TOKEN) or not preview or not (form := preview.lastgroup):
        return None
    value = preview[form]
    if form == "bare":
        if _VARIABLE_REFERENCE.fullmatch(value.rstrip(".,;")):
            return None
        value = _NEXT_PARAMETER.split(value, 1)[0].rstrip(".,;)]}")
        in_prose = not re.search("[:=>]", match["link"])
        if in_prose and value.startswith(("http://", "https://")):
            return None
        # "The password is stored in the vault" names no password.
        if in_prose and re.fullmatch(r"[A-Za-z][a-z-]*[!?:]?|[0-9]{1,2}|\W.*", value):
            last_word = text[preview.end() : preview.end() + 1] in ("", "\n")
            if not (last_word and "is" in match["link"]) or _STATE.fullmatch(value):
                return None
    if len(value) < 3 or not is_secret(value, context):
        return None
    start = preview.start(form)
    if len(value) > 1024 and (rest := _VALUE.match(text, match.end())):
        return start, rest.end(form), "secret"
    return start, start + len(value), "secret"


_STATE = lazy(
    r"[a-z]+(?:ed|ing|ble|ive|ly)\W?|weak|strong|correct|valid|secure|safe|long|short|set|blank"
    r"|unknown|lost|ok|okay|fine|good|bad|here|there|ready|private|secret|mandatory|case-\w+"
)
_LABEL = (
    r"pass(?:word|wd|phrase|code)?|pwd?|secret|token|key|authorization|credentials?|cookie|cvv|cvc"
    r"|pin|otp|密码|密碼|口令|密钥|秘钥|私钥|令牌"
)


RULES = (
    Rule(
        "secret",
        prefilter=r"PRIVATE KEY",
        # A key that was cut short has no last line, and is masked as far as it goes.
        regex=r"-----BEGIN [A-Z ]{0,24}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[A-Za-z0-9+/=\s\\:,.]++|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?",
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
        prefilter=r"://[^\s/]*:[^\s/]+@",
        regex=rf"://[^\s/:@]{{0,128}}+:(?P<value>[^\s/{GAP}]{{1,256}})@(?=[\w\[])",
        check=lambda match, hint: is_secret(match["value"], "secret"),
    ),
    Rule(
        "secret",
        prefilter=r"curl .*(?:-u|--user)",
        regex=r"curl [^\n]{0,256}?(?<= )(?:-u ?|--user[ =])[\"']?[^\s:\"']{1,64}+:"
        rf"(?P<value>[^\s\"'{GAP}]{{1,256}}+)",
        check=lambda match, hint: is_secret(match["value"], "secret"),
    ),
    Rule(
        "secret",
        prefilter=r"(?i:bearer|basic) [\w.~+/=-]{12}|[?&](?:sig|X-Amz-Signature)=",
        regex=r"(?:\b(?:[Bb]earer|BEARER|(?<=[Aa]uthorization: )Basic) "
        r"|[?&](?:sig|X-Amz-Signature)=)"
        r"(?=[a-zA-Z._~+/=%-]{0,64}[0-9]|[a-z._-]{0,64}[A-Z][a-z]{0,8}[A-Z])"
        r"(?P<value>[A-Za-z0-9_~+/=%-]{12,}+(?:\.[A-Za-z0-9_~+/=%-]++)*+)",
    ),
    Rule(
        "secret",
        prefilter=rf"(?i:{_LABEL})(?:\\?[\"']|\*\*)?(?:[ \t]*[:=>是为]|[ 0A-Za-z]|改|设)",
        regex=rf"(?P<name>(?i:{_LABEL}))(?:\\?[\"']|\*\*)?"
        r"(?P<link>[ \t]{0,8}(?:=>|:=|[:=>])(?:\*\*)?[ \t]{0,8}"
        r"|(?: (?:for|of|to) [\w .@'-]{1,32}?)? (?:is|was)(?: now)?:? "
        r"| (?:has been |was )?(?:set |changed |reset )?to "
        r"| ?(?:是|为|[改设]置?[成为]了?)[: ]{0,2}| |(?<![A-Za-z]))",
        read=_read_labelled,
    ),
)
