"""Email and IP addresses."""

import ipaddress
import re

from maf_pii.lazy_regex import lazy
from maf_pii.rules.cues import cue
from maf_pii.rules.hints import VERSION
from maf_pii.rules.rule import Match, Rule, word_set

_LETTER = "A-Za-z0-9\u00c0-\u024f\u0370-\u052f"
_FILE_ENDINGS = word_set("png jpg jpeg gif svg webp js css json service socket timer")
_SERVICE_LOGINS = ("git@github.", "git@gitlab.", "git@bitbucket.")
# Git and scp write a login, a host and a path as `login@host:path`.
_REMOTE_PATH = lazy(r":(?:[~/][\w./-]|[\w./-]{1,200}\.git\b)")


def _is_email(match: Match, hint: str) -> bool:
    if match["ending"] in _FILE_ENDINGS or _REMOTE_PATH.match(match.string, match.end()):
        return False
    return not match[0].startswith(_SERVICE_LOGINS)


EMAIL = Rule(
    "email",
    prefilter=r"[^\s@]@[^\s@]+\.",
    regex=rf"(?<![{_LETTER}_])[{_LETTER}_][{_LETTER}_.%+'-]{{0,127}}+"
    rf"@(?:[{_LETTER}-]{{1,63}}+\.){{1,8}}(?P<ending>xn--[a-z0-9]{{2,24}}|[A-Za-z]{{2,24}}|рф)",
    check=_is_email,
)

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]?[0-9])"
# These identify no one: loopback, unspecified, netmask, link-local and multicast addresses, a whole
# network, and the object identifiers of X.500.
_NON_IDENTIFYING = lazy(
    r"(?:127|0|255|169\.254|224|239|2\.5\.(?:4|29))\.|[0-9]+\.0\.0\.0(?![0-9])"
    r"|(?:[0-9]+\.){3}0/(?:8|[12][0-9])(?![0-9])"
)
_PRODUCT_BEFORE = lazy(
    r"(?:(?<![/.\w])[A-Z][A-Za-z]{1,20}/|[=>~]=(?<! ==)"
    r"|[~^]|(?:~>|[<>]=) |\.so\.|[a-z]Version\W{1,4}"
    r"|(?i:bump|upgrad|downgrad)\w* .{0,40}(?:to|from) )\Z"
)
_PACKAGE_AFTER = lazy(
    r"\.(?:jar|war|zip|tar|tgz|gem|nupkg|rpm|deb|whl|dll|exe|RELEASE|Final)\b"
    r"|-(?:alpha|beta|rc|SNAPSHOT)"
)


def _is_ipv4(match: Match, hint: str) -> bool:
    text, start = match.string, match.start()
    if _NON_IDENTIFYING.match(text, start) or cue(text, start, hint) == VERSION:
        return False
    if _PACKAGE_AFTER.match(text, match.end()):
        return False
    if text.startswith("~~", match.end()):
        return True  # Markdown has struck it out.
    return not (start and _PRODUCT_BEFORE.search(text, max(0, start - 56), start))


def _is_ipv6(match: Match, hint: str) -> bool:
    # Slices (`a[1::2]`) and scoped names (`Face::add`) parse as addresses too.
    if not re.match(r"[0-9a-fA-F]{3,4}:|::[fF]{4}:", match[0]) or not re.search("[0-9]", match[0]):
        return False
    try:
        ipaddress.IPv6Address(match[0])
    except ValueError:
        return False
    return len(match[0]) > 6


IP_ADDRESSES = (
    Rule(
        "ip_address",
        prefilter=r"::|(?:[0a-fA-F]+:){6}",
        regex=r"(?<![0-9A-Za-z])(?:[0-9a-fA-F]{0,4}:){2,7}"
        r"(?:[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[0-9a-fA-F]{1,4}|(?<=::))(?![0-9A-Za-z]|:[0-9a-fA-F])",
        check=_is_ipv6,
    ),
    Rule(
        "ip_address",
        prefilter=r"0\.0+\.0+\.0",
        regex=rf"(?<![0-9A-Za-z])(?<![0-9]\.){_OCTET}(?:\.{_OCTET}){{3}}(?![0-9A-Za-z]|\.[0-9])",
        check=_is_ipv4,
    ),
)
