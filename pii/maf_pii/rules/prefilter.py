"""Choose the few rules that could find something in a text, in one pass over its shape.

A text's shape is its UTF-8 with every digit made 0. All timestamps of one format share a shape,
so what the gates said about one holds for the rest.
"""

from maf_pii.rules import RULES
from maf_pii.rules.custom import Gate
from maf_pii.rules.hints import cue_gate
from maf_pii.rules.rule import Rule

SHAPE = bytes.maketrans(b"123456789", b"000000000")

CUES = tuple(sorted({rule.type for rule in RULES if rule.needs_cue}))
_GATE = Gate([*(rule.gate for rule in RULES), *map(cue_gate, CUES)])


def rules_for(folded: str, hint: str) -> tuple[Rule, ...]:
    present = _GATE.present(folded.encode("utf-8", "replace").translate(SHAPE))
    if not present:
        return ()
    cues = [hint]
    while present and present[-1] >= len(RULES):
        cues.append(CUES[present.pop() - len(RULES)])
    rules = map(RULES.__getitem__, present)
    return tuple([rule for rule in rules if not rule.needs_cue or rule.type in cues])
