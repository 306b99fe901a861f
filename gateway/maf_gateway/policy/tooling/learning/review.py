"""Keeps the changes with which a policy still loads, grants no more, and passes its tests."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace

from maf_gateway.policy.compile.compiler import read_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.model import Policy
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.learning.changes import Change, Skipped
from maf_gateway.policy.tooling.learning.draft import Draft, NotEditable
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.tooling.testing import Report, run_cases


class Review:
    def __init__(self, written: SourceMap, draft: Draft, cases: Sequence[Placed[Case]]) -> None:
        self._written, self._draft = written, draft
        # No custom check is asked. One with no answer in a case allows it, before and after.
        allowing = {check.spec.name: "allow" for check in written.policy.checks}
        self._cases = [Placed(_answered(case, allowing), place) for case, place in cases]
        self._before: Report | None = None
        self.accepted: list[Change] = []
        self.rejected: list[Skipped] = []
        self.policy, self.files = written.policy, draft.with_changes([])

    async def consider(self, changes: Sequence[Change]) -> None:
        """Tries all at once, and then each half, since nearly every change is sound."""
        if not changes or not (reason := await self._try(changes)):
            return
        if len(changes) == 1:
            self.rejected.append(Skipped(changes[0].subject, reason))
        else:
            await self.consider(changes[: len(changes) // 2])
            await self.consider(changes[len(changes) // 2 :])

    async def _try(self, changes: Sequence[Change]) -> str | None:
        try:
            files = self._draft.with_changes([*self.accepted, *changes])
            policy, _ = read_policy(self._written.path, resolve=False, edited=files)
        except NotEditable:
            return "its YAML is written in a way that cannot be edited in place"
        except PolicyError as error:
            return f"the policy would not load: {error.errors[0].message}"
        if reason := _side_effect(self._written.policy, policy) or await self._broken_test(policy):
            return reason
        self.accepted += changes
        self.policy, self.files = policy, files
        return None

    async def _broken_test(self, policy: Policy) -> str | None:
        if not self._cases:
            return None
        before = self._before = self._before or await self._report(self._written.policy)
        after = await self._report(policy)
        failed = {failure[:2] for failure in before.failures}
        for failure in after.failures:
            if failure[:2] not in failed:
                return f"the test at {failure.file}:{failure.line} would fail"
        return next(
            (f"then {one.message}" for one in after.unreached if one not in before.unreached), None
        )

    async def _report(self, policy: Policy) -> Report:
        written = copy.copy(self._written)
        written.policy = replace(policy, ner_models={})
        return await run_cases(written, self._cases)


def _answered(case: Case, answers: dict[str, str]) -> Case:
    earlier = [one.model_copy(update={"checks": answers | one.checks}) for one in case.earlier]
    return case.model_copy(update={"checks": answers | case.checks, "earlier": earlier})


def _side_effect(old: Policy, new: Policy) -> str | None:
    for name, agent in new.agents.items():
        was = old.agents[name]
        if agent.grants.keys() - was.grants.keys() or agent.model_grants.keys() - was.model_grants:
            return f"that would grant {name} more"
    for name, tool in new.tools.items():
        if tool.restore != old.tools[name].restore:
            return f"that would change which reads {name} restores values from"
        sources = {argument.name: argument.sources for argument in tool.trusted_arguments}
        if any(sources.get(one.name) != one.sources for one in old.tools[name].trusted_arguments):
            return f"that would change which sources {name} trusts"
        if tool.preconditions != old.tools[name].preconditions:
            return f"that would change which conditional headers {name} takes"
    return None
