"""Turns a policy and its audit into the narrowed policy's files."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from maf_gateway.audit.record import AuditRecord
from maf_gateway.errors import Code
from maf_gateway.policy.compile.remotes import MODEL_PREFIX
from maf_gateway.policy.tooling.cases import Case, read_cases
from maf_gateway.policy.tooling.learning import grants, labels, schemas
from maf_gateway.policy.tooling.learning.changes import Change, Proposal, Settings, Skipped, counted
from maf_gateway.policy.tooling.learning.draft import Draft
from maf_gateway.policy.tooling.learning.references import References
from maf_gateway.policy.tooling.learning.review import Review
from maf_gateway.policy.tooling.learning.usage import Usage
from maf_gateway.policy.tooling.source_map import SourceMap


class Learnt(NamedTuple):
    files: dict[Path, bytes]
    changes: list[Change]
    skipped: list[Skipped]
    records: int
    calls: int


class Learner:
    def __init__(self, path: Path, settings: Settings) -> None:
        """Raises for any error in the policy or its tests, before the audit is read."""
        self._written, self._settings = SourceMap(path), settings
        self._cases, self._draft = read_cases(self._written), Draft(path)

    async def learn(self, records: AsyncIterable[AuditRecord]) -> Learnt:
        review, skipped = Review(self._written, self._draft, self._cases), list[Skipped]()

        async def consider(proposals: Iterable[Proposal]) -> None:
            listed = list(proposals)
            skipped.extend(one for one in listed if isinstance(one, Skipped))
            await review.consider([one for one in listed if isinstance(one, Change)])

        with closing(Usage(self._written.policy, self._settings.since)) as usage:
            await usage.read(records)
            await consider(self._proposals(usage))
            await consider(usage.sources.changes(review.policy, self._draft, self._settings))
        return Learnt(
            review.files, review.accepted, skipped + review.rejected, usage.records, usage.calls
        )

    def _proposals(self, usage: Usage) -> Iterator[Proposal]:
        policy, settings = self._written.policy, self._settings
        tested = _allow_tests([case for case, _ in self._cases], usage)
        yield from grants.changes(self._written, self._draft, usage.by_agent, tested)
        references = References(policy)
        for name, tool in policy.tools.items():
            seen = usage.arguments[name]
            if 0 < (calls := seen.shape.total + seen.unknown) < settings.min_calls:
                yield Skipped(
                    f"tools.{name}", f"it has fewer than {counted(settings.min_calls, 'call')}"
                )
            elif calls:
                yield from schemas.changes(policy, tool, seen, references, settings)
                yield from labels.changes(policy, tool, usage.results[name], references, settings)
        yield from usage.rates.changes(policy, settings)


def _allow_tests(cases: Sequence[Case], usage: Usage) -> dict[str, set[str]]:
    """A test must still get as far as the check that it is for. Returns each agent's calls."""
    tested = defaultdict[str, set[str]](set)
    for case in cases:
        for call in (*case.earlier, case):
            agent = call.agent or case.agent
            if call.model:
                tested[agent].add(MODEL_PREFIX + call.model)
            elif call.tool in usage.arguments:
                tested[agent].add(call.tool)
                if call.expect != Code.ERR722.name:
                    usage.arguments[call.tool].allow(call.arguments)
    return tested
