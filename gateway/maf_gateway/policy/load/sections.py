"""Merges the documents of a policy, and checks each entry against the format."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from maf_gateway.policy.diagnostics import Place, closest_match, unknown
from maf_gateway.policy.schema import spec

FORMAT_VERSION = 1

_S = TypeVar("_S", bound=spec.Spec)

SETTINGS: dict[str, type[spec.Spec]] = {
    "task": spec.TaskSpec,
    "approvals": spec.ApprovalsSpec,
    "console": spec.ConsoleSpec,
    "mcp": spec.McpSpec,
    "limits": spec.LimitsSpec,
    "audit": spec.AuditSpec,
    "pii": spec.PiiSpec,
    "outbound_proxy": spec.OutboundProxySpec,
}
LISTS: dict[str, type[spec.Spec]] = {
    "tools": spec.ToolSpec,
    "tool_groups": spec.ToolGroupSpec,
    "agents": spec.AgentEntry,
    "agent_groups": spec.AgentGroupSpec,
    "policy": spec.RuleSpec,
    "checks": spec.CheckSpec,
    "models": spec.ModelSpec,
    "mcp_servers": spec.McpServerSpec,
    "identity": spec.IssuerSpec,
    "webhooks": spec.WebhookSpec,
}

# These take the place of an invalid required key, so the rest of its entry is still checked.
# Each is the value least likely to cause a second error. A policy with an error never runs.
_FALLBACKS = {
    "permission_level": 1,
    "action": "deny",
    "condition": {},
    "rule": "unnamed",
}


class Placed(NamedTuple, Generic[_S]):
    spec: _S
    place: Place


@dataclass
class Sections:
    tests: list[tuple[Any, Place]] = field(default_factory=list)
    """As written. They decide no call, so an error in them must not stop a gateway."""
    _entries: dict[type[spec.Spec], list[Placed[Any]]] = field(default_factory=dict)

    def entries(self, kind: type[_S]) -> list[Placed[_S]]:
        return self._entries.get(kind, [])

    def setting(self, kind: type[_S]) -> _S:
        return found[0].spec if (found := self.entries(kind)) else kind()

    def add(self, document: Any, place: Place) -> None:
        if not isinstance(document, dict):
            place.error("a policy file is a mapping that starts with tools:, agents: or policy:")
            return
        for key, value in document.items():
            if key == "version":
                if str(value) != str(FORMAT_VERSION):
                    (place / key).error(f"this gateway reads policy version {FORMAT_VERSION}")
            elif key == "workflows":
                continue  # The kernel's.
            elif key == "tests":
                self.tests.append((value, place / key))
            elif key in LISTS:
                self._add_list(key, value, place / key)
            elif key not in SETTINGS:
                (place / key).error(
                    unknown("section", key, ["version", "workflows", "tests", *LISTS, *SETTINGS])
                )
            elif earlier := self.entries(SETTINGS[key]):
                (place / key).error(f"'{key}' is also set at {earlier[0].place}; keep one")
            elif value is not None:
                self._add_entry(SETTINGS[key], value, place / key)

    def _add_list(self, key: str, value: Any, place: Place) -> None:
        if value is not None and not isinstance(value, list):
            place.error(f"'{key}' is a list; start each entry with '- '")
            return
        for index, entry in enumerate(value or []):
            self._add_entry(LISTS[key], entry, place / index)

    def _add_entry(self, kind: type[spec.Spec], data: Any, place: Place) -> None:
        if (checked := check_entry(kind, data, place)) is not None:
            self._entries.setdefault(kind, []).append(Placed(checked, place))


def by_name(entries: list[Placed[_S]], key: str = "name") -> dict[str, Placed[_S]]:
    named: dict[str, Placed[_S]] = {}
    for entry in entries:
        name = getattr(entry.spec, key)
        if (first := named.setdefault(name, entry)) is not entry:
            (entry.place / key).error(f"'{name}' is also defined at {first.place}; rename one")
    return named


def check_entry(kind: type[_S], data: Any, place: Place) -> _S | None:
    """Report an entry's errors, and return the part of it that is valid."""
    try:
        return kind.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_url=False)
    misspelt = {
        (*error["loc"][:-1], closest_match(error["loc"][-1], _keys(kind, error)))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    rest = copy.deepcopy(data)
    for error in errors:
        if not (error["type"] == "missing" and error["loc"] in misspelt):
            place.within(error["loc"]).error(_explain(kind, error))
        _remove(rest, error["loc"])
    if not isinstance(rest, dict):
        return None
    required = {key for key, info in kind.model_fields.items() if info.is_required()}
    try:
        return kind.model_validate({k: _FALLBACKS[k] for k in required & _FALLBACKS.keys()} | rest)
    except ValidationError:
        return None


def _explain(kind: type[BaseModel], error: ErrorDetails) -> str:
    """Quotes no value but a choice's, since a misplaced value may be a credential."""
    names = [step for step in error["loc"] if isinstance(step, str) and step != "[key]"]
    key = names[-1] if names else "entry"
    match error["type"]:
        case "extra_forbidden":
            return unknown("key", key, _keys(kind, error))
        case "missing":
            return f"'{key}' is required; add it"
        case "literal_error":
            choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return unknown(key, error["input"], choices)
        case "too_short":
            return f"'{key}' is empty; list something, or remove the key"
        case _ if error["input"] is None:
            return f"'{key}' has no value; give it one, or remove it"
        case "model_type" | "dict_type":
            return f"'{key}' must be a mapping, written as 'key: value' lines or {{key: value}}"
        case _:
            return f"'{key}': " + error["msg"].removeprefix("Value error, ").replace("Input", "it")


def _keys(kind: type[BaseModel], error: ErrorDetails) -> list[str]:
    """The keys allowed in the mapping where `error` is."""
    for step in error["loc"][:-1]:
        if step in kind.model_fields:
            kind = _model_in(kind.model_fields[str(step)].annotation) or kind
    return [info.alias or key for key, info in kind.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _remove(data: Any, steps: tuple[int | str, ...]) -> None:
    """Remove the innermost mapping key on the way to an error."""
    for index, step in enumerate(steps):
        if not isinstance(data, dict):
            return
        if index + 1 == len(steps) or not isinstance(data.get(step), dict):
            data.pop(step, None)
            return
        data = data[step]
