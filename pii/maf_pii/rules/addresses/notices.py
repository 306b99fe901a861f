"""Licence and copyright notices, which head many source files and give no one's home."""

from dataclasses import replace

from maf_pii.findings import Hit
from maf_pii.lazy_regex import lazy
from maf_pii.rules.rule import Match, Rule

_NOTICE = lazy(r"General\W{1,8}Public\W{1,8}License|Free\W{1,8}Software\W{1,8}Foundation")
_COPYRIGHT = lazy(r"(?i)(?:copyright|\(c\)|©)[ 0-9,-]*(?:19|20)[0-9]{2}\b")


def outside_notices(rule: Rule) -> Rule:
    """Return the rule, made to skip a publisher's address and a copyright's years."""

    def read(match: Match, hint: str) -> Hit | None:
        text, hit = match.string, rule.hit(match, hint)
        if not hit or _NOTICE.search(text, max(0, hit[0] - 320), hit[0]):
            return None
        years = _COPYRIGHT.search(text, max(0, hit[0] - 32), hit[0] + 16)
        return None if years and years.end() > hit[0] else hit

    return replace(rule, read=read)
