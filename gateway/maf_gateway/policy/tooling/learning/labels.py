"""Learns `pii_fields`: the fields of a result that nearly always hold one type of personal data.

A label masks the values that detection misses. It also gives its type to whatever else the field
holds, so none is learnt where the policy treats that type more leniently than another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from maf_gateway.audit.record import AuditRecord, may_hold_personal_data
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.tooling.learning.changes import Change, Proposal, Settings, Skipped, counted
from maf_gateway.policy.tooling.learning.references import References
from maf_gateway.policy.tooling.learning.shapes import FIELD_NAME, is_known
from maf_pii import PLACEHOLDER

_USUALLY = 0.8
_MOST_FIELDS = 1000
_DEEPEST = 8
_ITEM = "[]"
_CLEAR, _MIXED = "", "?"


class _Node:
    __slots__ = ("calls", "children", "is_map", "last_call", "values")

    def __init__(self) -> None:
        self.values = Counter[str]()
        """How many were wholly of each type, were clear, or were anything else."""
        self.children: dict[str, _Node] = {}
        self.calls = self.last_call = 0
        self.is_map = False
        """Its keys may be data, such as user names."""


class Results:
    """Those of one tool's calls."""

    def __init__(self) -> None:
        self.root, self.calls, self.unknown = _Node(), 0, 0
        self.found: dict[str, set[str]] = {}
        """The types that the scans found in each field. An echoed placeholder is no finding."""
        self._room = _MOST_FIELDS

    def note(self, record: AuditRecord) -> None:
        self.calls += 1
        for finding in record.in_result or ():
            if finding.field in self.found or len(self.found) < _MOST_FIELDS:
                self.found.setdefault(finding.field, set()).add(finding.type)
        if is_known(record, "result"):
            self._add(self.root, record.result, 0)
        elif record.tool_status:
            self.unknown += 1

    def _add(self, node: _Node, value: Json, depth: int) -> None:
        kind = type(value)
        if kind is str:
            if "<" not in value:
                node.values[_CLEAR] += bool(value)
            elif match := PLACEHOLDER.fullmatch(value):
                pii_type = match[1].lower()
                node.values[pii_type if len(node.values) < _DEEPEST else _MIXED] += 1
                node.calls += node.last_call != self.calls
                node.last_call = self.calls
            else:
                node.values[_MIXED] += 1
        elif kind is dict or kind is list:
            # A label covers everything beneath it.
            node.values[_MIXED] = 1
            if kind is dict and not node.is_map:
                node.is_map = _is_map(value)
            for key, inner in value.items() if kind is dict else ((_ITEM, item) for item in value):
                if child := node.children.get(key) or self._child(node, key, depth):
                    self._add(child, inner, depth + 1)
        elif value is not None:
            node.values[_CLEAR] += 1

    def _child(self, node: _Node, key: str, depth: int) -> _Node | None:
        if self._room and depth < _DEEPEST and (key is _ITEM or FIELD_NAME.fullmatch(key)):
            self._room -= 1
            return node.children.setdefault(key, _Node())
        return None


def _is_map(value: dict[str, Json]) -> bool:
    """Its members are all alike: objects with the same keys, or values of one personal type."""
    if len(value) < 2:
        return False
    first = next(iter(value.values()))
    if type(first) is dict:
        return all(type(one) is dict and one.keys() == first.keys() for one in value.values())
    if not (type(first) is str and (match := PLACEHOLDER.fullmatch(first))):
        return False
    return all(type(one) is str and one.startswith(f"<{match[1]}_") for one in value.values())


def changes(
    policy: Policy, tool: Tool, seen: Results, references: References, settings: Settings
) -> Iterator[Proposal]:
    written = [_steps(p.removeprefix("result.")) for p in tool.spec.pii_fields if p[:5] != "args."]
    for steps, node in _fields(policy, seen.root, Field.of(tool.output_schema), ()):
        path = ".".join(steps).replace(f".{_ITEM}", _ITEM)
        types = node.values.keys() - {_CLEAR}
        if node.calls < settings.min_calls or len(types) != 1 or seen.found.get(path) != types:
            continue
        (label,), total = types, node.values.total()
        if node.values[label] < _USUALLY * total or any(_overlap(steps, w) for w in written):
            continue
        has_misses = node.values[label] < total or seen.unknown > 0
        if reason := _obstacle(policy, tool, label, references, has_misses):
            yield Skipped(f"tools.{tool.name}.pii_fields.{path}", reason)
        else:
            key = f"result.{path}" if steps[0] in ("args", "result") else path
            evidence = (
                f"{node.values[label]:,} of {counted(total, 'value')} were wholly of type {label}, "
                f"in {counted(node.calls, 'result')}."
            )
            yield Change("tools", tool.name, {("pii_fields", key): label}, [evidence])


def _fields(
    policy: Policy, node: _Node, declared: Field, steps: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], _Node]]:
    if steps and node.calls:
        yield steps, node
    for key, child in node.children.items():
        if key == _ITEM:
            yield from _fields(policy, child, declared.items, (*steps, key))
        elif key in declared.declared or not (
            node.is_map or may_hold_personal_data(policy.scanner, key)
        ):
            yield from _fields(policy, child, declared[key], (*steps, key))


def _obstacle(
    policy: Policy, tool: Tool, label: str, references: References, has_misses: bool
) -> str | None:
    if label not in policy.pii_types:
        return f"the policy no longer has the type {label}"
    if any(label in types for other in policy.tools.values() for types in other.reveal.values()):
        return f"'reveal' would then give a tool whatever the field holds, as {label}"
    styles = policy.pii.masks
    if (style := styles.get(label)) == "partial" or (
        style != "redact" and "redact" in styles.values()
    ):
        return "pii.masks hides more of some other type that the field might hold"
    for rule in references.rules:
        wanted = set(rule.spec.condition.data_contains or ())
        if wanted - {"secret"} and label not in wanted:
            return f"the label would hide the field's other types from '{rule.name}'"
        if label in wanted and has_misses:
            return f"'{rule.name}' might then have refused a recorded call"
    if has_misses and tool.name in references.steps:
        return "a skill's later steps might then get a placeholder in place of a value"
    return None


def _steps(path: str) -> tuple[str, ...]:
    return tuple(filter(None, path.replace(_ITEM, f".{_ITEM}").split(".")))


def _overlap(steps: tuple[str, ...], written: tuple[str, ...]) -> bool:
    """Whoever wrote a label or an exemption has decided on that field."""
    return all(theirs in (own, "*") for own, theirs in zip(steps, written, strict=False))
