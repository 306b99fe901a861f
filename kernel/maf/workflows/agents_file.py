"""Loads the `agents:` section of a YAML file, which may also be the gateway's policy."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from maf.agent.agent import Agent
from maf.contracts import Json
from maf.errors import ConfigError
from maf.settings import TaskLimits, validated
from maf.workflows.agent_groups import GROUP, GROUP_KEYS, Groups, listed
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
    groups = Groups(_section(entries, "agent_groups", GROUP_KEYS), _section(entries, "agents"))
    for entry in groups.agents:
        config = groups.inherited(entry, _KERNEL_KEYS)
        try:
            keys = _kernel_arguments(config) | shared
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
            for other in _delegates(name, agent, agents, groups, entry.location):
                agent.delegate_to(other)
    if not agents:
        raise ConfigError(f"{path}: there is no entry under agents: that has a model")
    return agents


def _delegates(
    name: str, agent: Agent, agents: Mapping[str, Agent], groups: Groups, location: str
) -> list[Agent]:
    if name in agents or not ("*" in name or name.startswith(GROUP)):
        return [look_up(agents, name, f"{location}: ")]
    if not (found := [agents[one] for one in groups.select(name, location) if one in agents]):
        raise ConfigError(f"{location}: '{name}' selects no agent that has a model")
    return [other for other in found if other is not agent]


def _section(
    entries: Sequence[Entry], section: str, more_keys: Collection[str] = ()
) -> list[Entry]:
    known = {*_KERNEL_KEYS, *_GATEWAY_KEYS, *more_keys}
    found = [entry for entry in entries if entry.section == section]
    for _, config, location in found:
        if not (isinstance(config, dict) and "name" in config):
            what = "a group" if more_keys else "an agent"
            raise ConfigError(
                f"{location}: {what} is a mapping with a name; start each with '- name:'"
            )
        for key in config.keys() - known:
            close = get_close_matches(str(key).lower(), known, 1)
            hint = f"; did you mean '{close[0]}'?" if close else ""
            raise ConfigError(f"{location}: unknown key '{key}'{hint}")
    return found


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


def _kernel_arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    keys = {
        key: value for key, value in config.items() if key in _KERNEL_KEYS and value is not None
    }
    for key in keys.keys() & {"tools", "delegates"}:
        keys[key] = listed(keys[key])
    if any(name.startswith(GROUP) for name in keys.get("tools", ())):
        # Only the gateway knows a group's tools. It lists those that this same list grants.
        del keys["tools"]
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
