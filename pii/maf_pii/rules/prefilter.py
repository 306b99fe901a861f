"""Selects the few rules that could match a text, in one RE2 pass over its shape.

A text's shape is its UTF-8 bytes with every digit replaced by 0. All timestamps of one format share
a shape, so the result for one of them can be cached for the rest.
"""

from maf_pii.rules import RULES
from maf_pii.rules.cues import cue_prefilter
from maf_pii.rules.custom import PatternSet
from maf_pii.rules.rule import Rule

SHAPE = bytes.maketrans(b"123456789", b"000000000")

CUES = tuple(sorted({rule.type for rule in RULES if rule.needs_cue}))
_PREFILTER = PatternSet([*(rule.prefilter for rule in RULES), *map(cue_prefilter, CUES)])


def rules_for(normalized: str, hint: str) -> tuple[Rule, ...]:
    present = _PREFILTER.present(normalized.encode("utf-8", "replace").translate(SHAPE))
    if not present:
        return ()
    cues = [hint]
    while present and present[-1] >= len(RULES):
        cues.append(CUES[present.pop() - len(RULES)])
    rules = map(RULES.__getitem__, present)
    return tuple([rule for rule in rules if not rule.needs_cue or rule.type in cues])
