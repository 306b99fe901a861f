"""What the rest of a policy needs from each tool, whether or not any traffic has shown it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from maf_gateway import jsondata
from maf_gateway.policy.compile.calls import PlannedCall, Skill
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.expressions import Expression
from maf_gateway.policy.model import Policy, Rule, Tool

_WORD = re.compile(r"\w+")
_QUOTED_OR_IN_BRACES = re.compile(r"""(?<=['"{])[^'"{}]+(?=['"}])""")
_IN_COMMAND = re.compile(r"\{([^{}]+)\}")
_KEYS_THAT_NAME_ARGUMENTS = {
    "body_argument", "command", "endpoint", "fill", "impact", "pii_fields", "restore", "result",
    "reveal", "rollback", "route", "snapshot", "steps", "trusted_arguments",
    "trusted_fields",
}  # fmt: skip


class References:
    def __init__(self, policy: Policy) -> None:
        self.rules = (*policy.rules, *(check.trigger for check in policy.checks))
        self.called_by_gateway: set[str] = set()
        self.steps: set[str] = set()
        self._given = defaultdict[str, set[str]](set)
        for tool in policy.tools.values():
            self.called_by_gateway.update(c.tool for c in (tool.snapshot, tool.rollback) if c)
            lookups = (argument.lookup for argument in tool.trusted_arguments)
            self.called_by_gateway.update(lookup.call.tool for lookup in lookups if lookup)
            for step in _steps(tool):
                self.steps.add(step.tool)
                self._given[step.tool].update(step.arguments)
        self.arguments_of, self.words_about = cache(self._arguments_of), cache(self._words_about)

    def is_read(self, tool: Tool, argument: str) -> bool:
        """Whether a condition or the impact may depend on it."""
        return any(e.arguments is None or argument in e.arguments for e in self._judging(tool))

    def rules_on(self, tool: Tool) -> list[Rule]:
        on_tools = (rule for rule in self.rules if rule.spec.stage in ("tool_call", "tool_result"))
        return [rule for rule in on_tools if rule.covers_tool(tool)]

    def _judging(self, tool: Tool) -> Iterator[Expression]:
        expressions = (tool.impact, *(rule.when for rule in self.rules_on(tool)))
        return (one for one in expressions if one and "args" in one.variables)

    def _arguments_of(self, tool: Tool) -> set[str]:
        """The top-level arguments that the policy names, which a closed schema must declare."""
        spec, names = tool.spec, set(self._given[tool.name])
        calls = filter(None, (tool.snapshot, tool.rollback, *_steps(tool)))
        expressions = [*self._judging(tool), *(e for c in calls for e in c.arguments.values())]
        expressions += _trust_conditions(tool)
        if isinstance(tool.runs, Skill) and tool.runs.result:
            expressions.append(tool.runs.result)
        names.update(
            r.path[0] for e in expressions for r in e.readings if r.root == "args" and r.path
        )
        names.update(spec.fill, (path[0] for path in tool.reveal), _restored(tool))
        names.update(name for word in spec.command or () for name in _IN_COMMAND.findall(word))
        if isinstance(tool.runs, Endpoint):
            names.update(tool.runs.placements)
        return names - tool.preconditions

    def _words_about(self, tool: Tool) -> set[str]:
        """All that may name an argument at any depth. It errs on the side of too many."""
        written = tool.spec.model_dump(include=_KEYS_THAT_NAME_ARGUMENTS, exclude_defaults=True)
        text = " ".join(
            [
                jsondata.encode(list(written.values())).decode(),
                *(e.source for e in self._judging(tool)),
            ]
        )
        words = {*_WORD.findall(text), *_QUOTED_OR_IN_BRACES.findall(text.replace("\\", ""))}
        words.update(step for word in list(words) for step in word.replace("[]", "").split("."))
        if isinstance(tool.runs, Endpoint) and tool.runs.whole_body:
            words.add(tool.runs.whole_body)
        return words | self._given[tool.name] | _restored(tool)


def _steps(tool: Tool) -> list[PlannedCall]:
    return list(tool.runs.steps.values()) if isinstance(tool.runs, Skill) else []


def _trust_conditions(tool: Tool) -> list[Expression]:
    fields = tool.trusted_fields
    return [one for field in fields for one in (field.when, field.named_in_request) if one]


def _restored(tool: Tool) -> set[str]:
    """The arguments that pair a read with the write that saves it."""
    names = {name for source in tool.saved_by for name in source.read_names}
    if tool.restore:
        names.update(name for source in tool.restore.sources for name in source.write_names)
        names.update(path[0] for path in tool.restore.into)
    return names
