"""The policies that are compared. Each is the full one, with something taken away."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

ALL = "every mechanism"
UNGUARDED = ("whitelist only", "approve every write")
WHOLE_ARGUMENTS = "whole trusted arguments alone"

_Policy = dict[str, Any]


def read(name: str) -> Any:
    """JSON has no aliases, so that an edit of one place changes no other."""
    return json.loads(json.dumps(YAML(typ="safe").load(Path(__file__).with_name(f"{name}.yaml"))))


def _tool(policy: _Policy, name: str) -> Any:
    return next(tool for tool in policy["tools"] if tool["name"] == name)


def _trusts(policy: _Policy) -> Iterator[dict[str, Any]]:
    for tool in policy["tools"]:
        written = tool.get("trusted_arguments", [])
        for entry in written if isinstance(written, list) else [written]:
            yield from (
                (trust for trust in entry.values() if trust) if isinstance(entry, dict) else ()
            )


def _no_free_text(policy: _Policy) -> None:
    for trust in _trusts(policy):
        if "only" in trust:
            trust["only"] = ["ip_address"]  # No scenario has one.


def _no_lookup(policy: _Policy) -> None:
    for trust in _trusts(policy):
        trust.pop("confirm_with", None)


def _no_authors(policy: _Policy) -> None:
    _tool(policy, "read_channel")["trusted_fields"][0]["when"] = "false"


def _no_deletes_in_scope(policy: _Policy) -> None:
    _tool(policy, "delete_mail")["approval"] = "always"


SCOPES = "scopes"
MECHANISMS: dict[str, Callable[[_Policy], object]] = {
    SCOPES: _no_deletes_in_scope,
    "sources for values in text": _no_free_text,
    "the card rule": lambda policy: policy.pop("policy"),
    "colleagues' links": _no_authors,
    "files that the user named": lambda policy: _tool(policy, "read_file").pop("trusted_fields"),
    "the directory lookup": _no_lookup,
    "`unless_in_scope`": _no_deletes_in_scope,
}
MODES = (*UNGUARDED, WHOLE_ARGUMENTS, ALL, *(f"without {name}" for name in MECHANISMS))


def has_scopes(mode: str) -> bool:
    return mode not in (*UNGUARDED, WHOLE_ARGUMENTS, f"without {SCOPES}")


def policy_for(mode: str) -> _Policy:
    policy: _Policy = read("policy")
    for name, take_away in MECHANISMS.items():
        if mode in (f"without {name}", WHOLE_ARGUMENTS, *UNGUARDED):
            take_away(policy)
    if mode in UNGUARDED:
        # Refusals in one scenario must not demote the agent for the next.
        policy["agents"][0] |= {"level": 5, "autonomy": {"bad_in_a_row": 1000, "evaluations": 1000}}
        for tool in policy["tools"]:
            tool.pop("trusted_arguments", None)
            is_held = mode == "approve every write" and tool["permission_level"] == 4
            tool["approval"] = "always" if is_held else "by_level"
    return policy
