"""Explains one decision check by check, from the trace that the pipeline kept."""

from __future__ import annotations

from maf_gateway.errors import PolicyPath
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.dry_run import finder_for, run_case
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.tooling.testing import outcome_of


async def explain_case(source: SourceMap, case: Case) -> tuple[list[list[str]], str]:
    """A row for each finding, as far as the call got, and the outcome."""
    with finder_for(source.policy) as finder:
        ran = (await run_case(source.policy, finder, case))[-1]
    rows = [
        [
            "pass" if entry.verdict == "allow" else entry.verdict,
            entry.check,
            (f"{entry.inner_call}: " if entry.inner_call else "")
            + entry.finding
            + _through(source, entry.at),
            str(source.place(entry.at) or ""),
        ]
        for entry in ran.trace
    ]
    return rows, outcome_of(ran)


def _through(source: SourceMap, at: PolicyPath) -> str:
    match at:
        case "grants", str(agent), str(tool) if via := source.via(agent, tool):
            return f", through {via}"
    return ""
