"""Agents from the `agents:` section, which may share its file with the gateway's policy."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from maf.contracts import Json
from maf.errors import ConfigError
from maf.settings import TaskLimits, checked
from maf.workflows.agent import Agent
from maf.yaml_files import Entry, entries_in

_OF_THE_GATEWAY = {
    "autonomy", "domains", "level", "max_calls_per_task", "max_tokens_per_day",
    "max_tokens_per_task", "models", "require_task_token",
}  # fmt: skip
_OF_THE_GATEWAYS_TASK = {"max_calls", "max_tokens", "rollback_s", "ttl_s"}
_OF_THE_KERNEL = inspect.signature(Agent).parameters.keys() - {"on_event", "gateway_url", "token"}
_REFERENCE = re.compile(r"\$\{env:(\w+)\}")


def agents_path(path: str | Path | None) -> Path:
    if not (path := path or os.environ.get("MAF_AGENTS")):
        raise ConfigError("Name the agents' YAML file or folder, or set MAF_AGENTS.")
    return Path(path)


def load_agents(path: str | Path | None = None, **shared: Any) -> dict[str, Agent]:
    """Those that have a `model`. `shared` holds arguments for each Agent, such as `token`."""
    agents: dict[str, Agent] = {}
    delegating: list[tuple[Entry, Agent, list[str]]] = []
    path = agents_path(path)
    entries = list(entries_in(path))
    limits = _task_limits(entries)
    for entry in entries:
        if entry.section != "agents":
            continue
        try:
            keys = _kernels_keys(entry.value) | shared
            if "model" not in keys:
                continue
            delegates = keys.pop("delegates", [])
            agent = Agent(**keys)
        except ConfigError as error:
            raise ConfigError(f"{entry.place}: {error}") from None
        agent._profile.task_limits = limits
        if agents.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"{entry.place}: '{agent.name}' is defined twice; rename one")
        delegating.append((entry, agent, delegates))
    for entry, agent, names in delegating:
        for name in names:
            agent.delegate_to(named(agents, name, f"{entry.place}: "))
    if not agents:
        raise ConfigError(f"{path}: there is no entry under agents: that has a model")
    return agents


def _task_limits(entries: Sequence[Entry]) -> dict[str, Json]:
    """The kernel's keys in the `task:` section."""
    for section, written, place in entries:
        if section == "task" and isinstance(written, dict):
            limits = {key: written[key] for key in written.keys() - _OF_THE_GATEWAYS_TASK}
            checked(TaskLimits, limits, f"{place}: task")
            return limits
    return {}


def named(known: Mapping[str, Any], name: str, place: str = "") -> Any:
    if name not in known:
        raise ConfigError(
            f"{place}no agent with a model is called '{name}'; choose from: {', '.join(known)}"
        )
    return known[name]


def _kernels_keys(written: Json) -> dict[str, Any]:
    if not (isinstance(written, dict) and "name" in written):
        raise ConfigError("an agent is a mapping with a name; start each with '- name:'")
    for key in written.keys() - _OF_THE_KERNEL - _OF_THE_GATEWAY:
        close = get_close_matches(str(key).lower(), [*_OF_THE_KERNEL, *_OF_THE_GATEWAY], 1)
        raise ConfigError(
            f"unknown key '{key}'" + (f"; did you mean '{close[0]}'?" if close else "")
        )
    keys = {
        key: value for key, value in written.items() if key in _OF_THE_KERNEL and value is not None
    }
    for key in keys.keys() & {"tools", "delegates"}:
        keys[key] = [
            str(name) for name in (keys[key] if isinstance(keys[key], list) else [keys[key]])
        ]
    for key in keys.keys() & {"model", "on_failure", "memory", "state_store", "trace_store"}:
        keys[key] = _resolved(keys[key])
    if not isinstance(keys.get("output", {}), dict):
        raise ConfigError("output: write a JSON Schema")
    return keys | {"name": str(keys.get("name", ""))}


def _resolved(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    return _REFERENCE.sub(_variable, value) if isinstance(value, str) else value


def _variable(reference: re.Match[str]) -> str:
    if not (value := os.environ.get(reference[1])):
        raise ConfigError(f"set the environment variable {reference[1]}")
    return value
