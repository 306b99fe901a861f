"""Narrows each tool's `input_schema` to the arguments that it was given.

A keyword is only ever added or tightened, and only where every keyword must hold: beneath
`properties` and `items`. So the new schema accepts nothing that the old one refused.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from maf_gateway import jsondata
from maf_gateway.audit.record import may_hold_personal_data
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.schemas import PRECONDITIONS
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.policy.tooling.learning.changes import (
    REMOVED,
    Change,
    Proposal,
    Settings,
    Skipped,
    counted,
    named,
)
from maf_gateway.policy.tooling.learning.references import References
from maf_gateway.policy.tooling.learning.shapes import Arguments, Shape

_Schema = dict[str, Any]

_CALLS_A_CHOICE = 5
_CALLS_A_NAME = 3
_LOWEST_LENGTH = 100
_LOWEST_NUMBER = 10

# A name decides what a value is. Ten customers' ids look like ten choices, and ids keep growing.
_CHOICES = {
    "action", "category", "currency", "direction", "environment", "format", "kind", "lang",
    "language", "level", "locale", "method", "mode", "operation", "priority", "severity", "sort",
    "state", "status", "type", "unit", "units", "visibility",
}  # fmt: skip
_QUANTITIES = {
    "amount", "cents", "count", "days", "depth", "hours", "limit", "minutes", "price", "qty",
    "quantity", "seconds", "size", "total", "per_page", "max_results", "top_k",
}  # fmt: skip
_CHOICE = re.compile(
    r"[a-z]{1,16}(?:[_-][a-z]{1,16})?|[A-Z]{1,16}(?:_[A-Z]{1,16})?|[a-z]{2}-[A-Z]{2}"
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")

# These make a member's or an item's schema depend on what `properties` and `items` list.
_ENTANGLED = {"patternProperties", "prefixItems", "unevaluatedItems", "unevaluatedProperties"}
_COMPOSED = {
    "$dynamicRef",
    "$ref",
    "allOf",
    "anyOf",
    "dependencies",
    "dependentSchemas",
    "if",
    "oneOf",
}
_NO_LIMITS = {
    "$comment",
    "default",
    "deprecated",
    "description",
    "example",
    "examples",
    "title",
    "type",
}
_INNER_REFERENCE = re.compile(
    rb'"\$(?:ref|dynamicRef|recursiveRef)":"(?!#/(?:\$defs|definitions)/)'
)
_OPEN: tuple[object, ...] = (True, {})


def changes(
    policy: Policy, tool: Tool, seen: Arguments, references: References, settings: Settings
) -> Iterator[Proposal]:
    if reason := _obstacle(tool, seen, references):
        yield Skipped(f"tools.{tool.name}.input_schema", reason)
        return
    old: _Schema = tool.input_schema.document if tool.input_schema else {"type": "object"}
    narrower = _Narrower(policy, tool, references, settings)
    new = narrower.narrowed(old, seen.shape, (), may_type=False)
    if new == old:
        return
    dropped = old.get("properties", {}).keys() - new.get("properties", {}).keys()
    values: dict[tuple[str, ...], Any] = {("input_schema",): _as_written(tool, old, new, dropped)}
    if dropped & (placed := tool.spec.arguments.keys()):
        keys = (
            [("arguments",)] if placed <= dropped else [("arguments", n) for n in placed & dropped]
        )
        values |= dict.fromkeys(keys, REMOVED)
    yield Change("tools", tool.name, values, narrower.evidence)


def _obstacle(tool: Tool, seen: Arguments, references: References) -> str | None:
    if seen.unknown:
        return f"the audit lacks the whole arguments of {counted(seen.unknown, 'call')}"
    if tool.name in references.called_by_gateway:
        return "the gateway calls this tool itself, with arguments that it may not have had yet"
    if tool.spec.function or tool.mcp_kind != "tool":
        return "its arguments are defined elsewhere"
    if tool.input_schema is None and tool.spec.service:
        return "a first schema would change how the reverse proxy reads a body"
    if tool.input_schema and _INNER_REFERENCE.search(jsondata.encode(tool.input_schema.document)):
        return "it refers to a part of itself outside $defs"
    return None


def _as_written(tool: Tool, old: _Schema, new: _Schema, dropped: Collection[str]) -> _Schema:
    """Shorthand stays shorthand, if it can say it all."""
    written = tool.spec.input_schema
    if written and not isinstance(written.get("properties"), dict) and "properties" in old:
        kept = {name: own for name, own in old["properties"].items() if name not in dropped}
        if new == old | {"properties": kept}:
            return {name: word for name, word in written.items() if name in kept}
    return new


@dataclass
class _Narrower:
    policy: Policy
    tool: Tool
    references: References
    settings: Settings
    evidence: list[str] = field(default_factory=list)

    def narrowed(self, old: Any, shape: Shape, path: tuple[str, ...], *, may_type: bool) -> Any:
        if not isinstance(old, dict) or shape.is_opaque or old.keys() & (_ENTANGLED | {"$ref"}):
            return old
        new, facts = dict(old), list[str]()
        if path and shape.total >= self.settings.min_calls:
            self._type(new, shape, facts, may_type)
            self._text(new, shape, path, facts)
            self._number(new, shape, path, facts)
            self._list(new, shape, facts)
        if facts:
            where = ".".join(path).replace(".[]", "[]")
            self.evidence.append(f"{where}, in {counted(shape.total, 'call')}: {'; '.join(facts)}.")
        if shape.items and not old.keys() & _COMPOSED:
            items = old.get("items", {})
            if (
                inner := self.narrowed(items, shape.items, (*path, "[]"), may_type=may_type)
            ) != items:
                new["items"] = inner
        if shape.counts["object"] >= self.settings.min_calls:
            self._members(new, shape, path, may_type)
        return new

    def _members(self, new: _Schema, shape: Shape, path: tuple[str, ...], may_type: bool) -> None:
        declared, calls = dict(new.get("properties", {})), counted(shape.counts["object"], "call")
        within = f" in {'.'.join(path).replace('.[]', '[]')}" if path else ""
        if self._can_close(new, shape, path):
            mentioned = () if path else self.references.arguments_of(self.tool)
            required = new.get("required", ())
            for name in (*shape.members, *required, *sorted(mentioned)):
                declared.setdefault(name, {})
            new |= {"properties": declared, "additionalProperties": False}
            self.evidence.append(f"None of {calls} gave any other argument{within}.")
        if new.get("additionalProperties") is False and not new.keys() & _COMPOSED:
            unused = [
                n for n in declared if n not in shape.members and self._can_drop(new, path, n)
            ]
            if unused:
                declared = {name: own for name, own in declared.items() if name not in unused}
                self.evidence.append(f"None of {calls} gave {named(unused)}{within}.")
        for name, member in shape.members.items():
            if name in declared and (path or name not in self.tool.fill):
                its_own = may_type if path else self._may_type(name)
                declared[name] = self.narrowed(
                    declared[name], member, (*path, name), may_type=its_own
                )
        if "properties" in new:
            new["properties"] = declared

    def _can_close(self, new: _Schema, shape: Shape, path: tuple[str, ...]) -> bool:
        is_open = new.get("additionalProperties", True) in _OPEN
        if not is_open or new.keys() & _COMPOSED or shape.has_other_members:
            return False
        declared = new.get("properties", {})
        if path:
            return bool(declared) and new.get("type") == "object"
        known = {*declared, *self.references.arguments_of(self.tool)}
        # A rare name suggests that there are more, and may itself be somebody's data.
        return all(
            member.total >= _CALLS_A_NAME and not may_hold_personal_data(self.policy.scanner, name)
            for name, member in shape.members.items()
            if name not in known
        )

    def _can_drop(self, new: _Schema, path: tuple[str, ...], name: str) -> bool:
        if name in new.get("required", ()) or name in self.references.words_about(self.tool):
            return False
        runs, own = self.tool.runs, new["properties"][name]
        if path or not isinstance(runs, Endpoint):
            return True
        # The proxy would drop an unknown header, and pass a conditional one unchecked.
        if name in PRECONDITIONS or runs.placements.get(name, ("",))[0] in ("header", "path"):
            return False
        # A link in a reply may give a GET an undeclared argument, which no schema then limits.
        return runs.method != "GET" or (isinstance(own, dict) and own.keys() <= _NO_LIMITS)

    def _may_type(self, name: str) -> bool:
        """A condition tries every reading of an untyped argument, and just one of a typed one.

        The proxy also reads a URL's text by its argument's type.
        """
        return not (self.tool.spec.service or self.references.is_read(self.tool, name))

    def _type(self, new: _Schema, shape: Shape, facts: list[str], may_type: bool) -> None:
        is_untyped = not new.keys() & (_COMPOSED | {"type", "enum", "const"})
        types = sorted(shape.counts.keys() - {"null"})
        if may_type and is_untyped and len(types) == 1 and not shape.may_be_masked_number:
            new["type"] = [*types, "null"] if "null" in shape.counts else types[0]
            facts.append(f"always of type {types[0]}")

    def _text(self, new: _Schema, shape: Shape, path: tuple[str, ...], facts: list[str]) -> None:
        if shape.has_masked or shape.counts["string"] < self.settings.min_calls:
            return
        if (choices := self._choices(new, shape, path)) is not None:
            if choices != new.get("enum"):
                new["enum"] = choices
                rarest = min((shape.choices or {"": 0}).values())
                facts.append(f"just these values, each at least {rarest:,} times")
        elif not new.keys() & {"enum", "const"} and self._tighten(
            new, "maxLength", self.settings.limit_for(shape.longest, _LOWEST_LENGTH)
        ):
            facts.append(f"at most {counted(shape.longest, 'character')}")

    def _choices(self, new: _Schema, shape: Shape, path: tuple[str, ...]) -> list[Any] | None:
        seen, types = shape.choices, new.get("type")
        is_text = types in ("string", ["string"], ["string", "null"], ["null", "string"])
        if not (seen and is_text) or "const" in new or min(seen.values()) < _CALLS_A_CHOICE:
            return None
        if "enum" in new:
            kept = [one for one in new["enum"] if not isinstance(one, str) or one in seen]
            return kept if any(isinstance(one, str) for one in kept) else None
        if not _is_called(path, _CHOICES) or not all(map(self._is_printable, seen)):
            return None
        return [*sorted(seen), *([None] if types and "null" in types else [])]

    def _is_printable(self, text: str) -> bool:
        return bool(_CHOICE.fullmatch(text)) and not may_hold_personal_data(
            self.policy.scanner, text
        )

    def _number(self, new: _Schema, shape: Shape, path: tuple[str, ...], facts: list[str]) -> None:
        is_known = not (shape.has_masked or shape.has_huge_number or new.keys() & {"enum", "const"})
        if (
            is_known
            and shape.counts["number"] >= self.settings.min_calls
            and _is_called(path, _QUANTITIES)
        ):
            if shape.lowest >= 0 and not new.keys() & {"minimum", "exclusiveMinimum"}:
                new["minimum"] = 0
                facts.append("never negative")
            limit = self.settings.limit_for(shape.highest, _LOWEST_NUMBER)
            # The largest amount is one customer's, so only the rounded limit is shown.
            if "exclusiveMaximum" not in new and self._tighten(new, "maximum", limit):
                facts.append(f"never above {limit / self.settings.headroom:,.0f}")

    def _list(self, new: _Schema, shape: Shape, facts: list[str]) -> None:
        limit = self.settings.limit_for(shape.most_items, _LOWEST_NUMBER)
        if shape.counts["array"] >= self.settings.min_calls and self._tighten(
            new, "maxItems", limit
        ):
            facts.append(f"at most {counted(shape.most_items, 'item')}")

    def _tighten(self, new: _Schema, keyword: str, limit: int) -> bool:
        if is_lower := keyword not in new or limit < new[keyword]:
            new[keyword] = limit
        return bool(is_lower)


def _is_called(path: tuple[str, ...], words: Collection[str]) -> bool:
    """Whether the argument's name is one of these, or ends in one."""
    name = next(step for step in reversed(path) if step != "[]")
    name = _CAMEL_CASE.sub("_", name).lower().replace("-", "_")
    return name in words or name.rpartition("_")[2] in words
