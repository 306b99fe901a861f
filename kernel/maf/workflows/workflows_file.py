"""Loads workflows from the `workflows:` section of a YAML file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from maf.agent.step import Step
from maf.contracts import Json
from maf.errors import ConfigError
from maf.settings import Count, OneOrMany, Seconds, Settings, validated
from maf.workflows.agents_file import agents_path, load_agents
from maf.workflows.pipeline import Pipeline
from maf.workflows.prompt import Prompt
from maf.workflows.ring import TokenRing
from maf.workflows.router import Router
from maf.yaml_files import Entry, read_entries

_MAX_DEPTH = 16


class _Common(Settings):
    name: str
    task_type: OneOrMany[str] | None = None
    limits: dict[str, float] | None = None
    unmask: bool | None = None
    writes: str | list[str] | None = None


class _Pipeline(_Common):
    pipeline: OneOrMany[str]


class _Router(_Common):
    router: OneOrMany[str]
    supervisor: str | None = None
    aggregator: str | None = None
    agree_on: OneOrMany[str] | None = None
    join_timeout_s: Seconds | None = None


class _Ring(_Common):
    ring: OneOrMany[str]
    fields: dict[str, OneOrMany[str]]
    laps: Count = 1


class _Prompt(_Common):
    prompt: str
    agent: str


_KINDS: dict[str, tuple[type[_Common], Any]] = {
    "pipeline": (_Pipeline, Pipeline),
    "router": (_Router, Router),
    "ring": (_Ring, TokenRing),
    "prompt": (_Prompt, Prompt),
}


def load_workflows(path: str | Path | None = None, **shared: Any) -> dict[str, Step]:
    """Load every workflow and agent, by name. `shared` holds arguments for each agent."""
    path = agents_path(path)
    steps: dict[str, Step] = dict(load_agents(path, **shared))
    written: dict[str, Entry] = {}
    for entry in (entry for entry in read_entries(path) if entry.section == "workflows"):
        name = entry.value.get("name") if isinstance(entry.value, dict) else None
        if name is None or str(name) in {*steps, *written}:
            raise ConfigError(
                f"{entry.location}: a workflow needs a name that no other, and no agent, has"
            )
        written[str(name)] = entry

    def build(name: str, within: tuple[str, ...]) -> Step:
        if name in steps:
            return steps[name]
        if name not in written:
            choices = ", ".join({**steps, **written})
            raise ConfigError(
                f"{written[within[-1]].location}: there is no '{name}'; choose from: {choices}"
            )
        if name in within or len(within) > _MAX_DEPTH:
            raise ConfigError(f"{written[name].location}: '{name}' holds itself, or nests too deep")
        kind, keys = _read(written[name])
        members = keys.pop(kind)
        if kind != "prompt":
            members = [build(member, (*within, name)) for member in members]
        for role in keys.keys() & {"supervisor", "aggregator", "agent"}:
            keys[role] = build(keys[role], (*within, name))
        try:
            steps[name] = _KINDS[kind][1](keys.pop("name"), members, **keys)
        except ConfigError as error:
            raise ConfigError(f"{written[name].location}: {error}") from None
        return steps[name]

    for name in written:
        build(name, ())
    return steps


def _read(entry: Entry) -> tuple[str, dict[str, Json]]:
    try:
        if len(kinds := entry.value.keys() & _KINDS.keys()) != 1:
            raise ConfigError(f"a workflow has one of the keys {', '.join(_KINDS)}")
        (kind,) = kinds
        return kind, validated(_KINDS[kind][0], entry.value, "").model_dump(exclude_none=True)
    except ConfigError as error:
        raise ConfigError(f"{entry.location}: {error}") from None
