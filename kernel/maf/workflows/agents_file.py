"""Loads the `agents:` section of a YAML file, which may also be the gateway's policy."""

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
from maf.settings import TaskLimits, validated
from maf.workflows.agent import Agent
from maf.yaml_files import Entry, read_entries

_GATEWAY_KEYS = {
    "autonomy", "domains", "level", "max_calls_per_task", "max_cost_per_day", "max_cost_per_month",
    "max_tokens_per_day", "max_tokens_per_task", "models", "provider_tools", "require_task_token",
    "groups", "per_user", "require_user",
}  # fmt: skip
_GATEWAY_TASK_KEYS = {"max_calls", "max_tokens", "rollback_s", "ttl_s"}
_KERNEL_KEYS = inspect.signature(Agent).parameters.keys() - {"on_event", "gateway_url", "token"}
_REFERENCE = re.compile(r"\$\{env:(\w+)\}")


def agents_path(path: str | Path | None) -> Path:
    if not (path := path or os.environ.get("MAF_AGENTS")):
        raise ConfigError("Name the agents' YAML file or folder, or set MAF_AGENTS.")
    return Path(path)


def load_agents(path: str | Path | None = None, **shared: Any) -> dict[str, Agent]:
    """Load each agent that has a `model`. `shared` holds arguments for all, such as `token`."""
    agents: dict[str, Agent] = {}
    delegating: list[tuple[Entry, Agent, list[str]]] = []
    path = agents_path(path)
    entries = list(read_entries(path))
    limits = _task_limits(entries)
    for entry in entries:
        if entry.section != "agents":
            continue
        try:
            keys = _kernel_arguments(entry.value) | shared
            if "model" not in keys:
                continue
            delegates = keys.pop("delegates", [])
            agent = Agent(**keys)
        except ConfigError as error:
            raise ConfigError(f"{entry.location}: {error}") from None
        agent._profile.task_limits = limits
        if agents.setdefault(agent.name, agent) is not agent:
            raise ConfigError(f"{entry.location}: '{agent.name}' is defined twice; rename one")
        delegating.append((entry, agent, delegates))
    for entry, agent, names in delegating:
        for name in names:
            agent.delegate_to(look_up(agents, name, f"{entry.location}: "))
    if not agents:
        raise ConfigError(f"{path}: there is no entry under agents: that has a model")
    return agents


def _task_limits(entries: Sequence[Entry]) -> dict[str, Json]:
    """Return the kernel's keys from the `task:` section."""
    for section, config, location in entries:
        if section == "task" and isinstance(config, dict):
            limits = {key: config[key] for key in config.keys() - _GATEWAY_TASK_KEYS}
            validated(TaskLimits, limits, f"{location}: task")
            return limits
    return {}


def look_up(known: Mapping[str, Any], name: str, location: str = "") -> Any:
    if name not in known:
        raise ConfigError(
            f"{location}no agent with a model is called '{name}'; choose from: {', '.join(known)}"
        )
    return known[name]


def _kernel_arguments(config: Json) -> dict[str, Any]:
    if not (isinstance(config, dict) and "name" in config):
        raise ConfigError("an agent is a mapping with a name; start each with '- name:'")
    for key in config.keys() - _KERNEL_KEYS - _GATEWAY_KEYS:
        close = get_close_matches(str(key).lower(), [*_KERNEL_KEYS, *_GATEWAY_KEYS], 1)
        raise ConfigError(
            f"unknown key '{key}'" + (f"; did you mean '{close[0]}'?" if close else "")
        )
    keys = {
        key: value for key, value in config.items() if key in _KERNEL_KEYS and value is not None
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
