"""Runs a policy's tests, and finds the rules that none of them reaches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal
from maf_gateway.policy.diagnostics import Diagnostic
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.dry_run import CallResult, finder_for, run_case
from maf_gateway.policy.tooling.source_map import SourceMap

# A typo in a case's own arguments gives one of these, and must not pass for a denial.
_MALFORMED = (Code.ERR721, Code.ERR722, Code.ERR723, Code.ERR724, Code.ERR765)


class Report(NamedTuple):
    failures: list[Diagnostic]
    unreached: list[Diagnostic]


async def run_cases(written: SourceMap, cases: Sequence[Placed[Case]]) -> Report:
    failures, reached = [], set[str]()
    with finder_for(written.policy) as finder:
        for case, place in cases:
            ran = await run_case(written.policy, finder, case)
            reached.update(*map(_rules_in, ran))
            if problem := next(_problems(case, ran), None):
                failures.append(Diagnostic(place.file, place.line, f"{case.name}: {problem}"))
    unreached = [
        Diagnostic(place.file, place.line, f"no case reaches the rule '{name}'")
        for name, place in written.rules.items()
        if name not in reached
    ]
    return Report(failures, unreached)


def outcome_of(ran: CallResult) -> str:
    if not isinstance(refusal := ran.result, Refusal):
        return "allow"
    rule = next((record.rule for record in reversed(ran.records) if record.rule), None)
    asked = any(rule in (record.checks or ()) for record in ran.records)
    why = (
        f"the {'check' if asked else 'rule'} '{rule}'" if rule else refusal.reason or refusal.detail
    )
    if rule and (refusal.reason or "").startswith("the condition failed"):
        why += f": {refusal.reason}"
    word = "" if refusal.code in _MALFORMED else f"{ran.record.decision}, "
    return f"{word}{refusal.code.name} ({why})"


def _problems(case: Case, ran: Sequence[CallResult]) -> Iterator[str]:
    *earlier, own = ran
    for number, one in enumerate(earlier, 1):
        if not _as_expected(one):
            what = f"earlier call {number}, to {one.spec.tool or one.spec.target or one.spec.model}"
            yield f"{what}: expected {one.spec.expect}, got {outcome_of(one)}"
    if not _as_expected(own):
        yield f"expected {case.expect}, got {outcome_of(own)}"
    if case.rule and case.rule not in _rules_in(own):
        yield f"the rule '{case.rule}' did not match"
    shown = own.result if isinstance(own.result, bytes) else jsondata.encode(own.result.members)
    given = jsondata.encode([case.payload, case.prompt, case.answers()])
    for value in case.hidden:
        if (text := jsondata.encode(value)[1:-1]) not in given:
            yield f"'{value}' is not in the result, payload or prompt, so nothing could hide it"
        elif text in shown:
            yield f"'{value}' was not hidden"


def _as_expected(ran: CallResult) -> bool:
    expected, result = ran.spec.expect, ran.result
    if not isinstance(result, Refusal):
        return expected == "allow"
    if result.code in _MALFORMED:
        return expected == result.code.name
    return expected in (result.code.name, ran.record.decision) and expected != "allow"


def _rules_in(ran: CallResult) -> set[str]:
    """A whitelist is reached when it takes a tool away."""
    names = (
        name
        for record in ran.records
        for name in (record.rule, *(record.matched or ()), *(record.shadow or ()))
    )
    return set(filter(None, names))
