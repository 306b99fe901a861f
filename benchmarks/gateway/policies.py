"""The policy that each setup runs on."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.gateway import users
from benchmarks.gateway.setups import Setup

_BASE = Path(__file__).with_name("policy.yaml")
_RULES_FOR_ALL = 2


def tools_called(setup: Setup) -> list[str]:
    if not setup.tools:
        return ["save_report" if setup.keyed else "query_orders"]
    # Those with a rule of their own, so that a call meets three rules at any size.
    return [f"query_{n}" for n in range(setup.tools - _RULES_FOR_ALL if setup.spread else 1)]


def text_for(setup: Setup) -> str:
    if setup.tools:
        return json.dumps(_grown_to(setup.tools), indent=1)
    models = "pii: {ner: {en: en_core_web_sm, zh: zh_core_web_sm}}\n"
    return _BASE.read_text() + models * setup.ner + users.POLICY * setup.for_user


def _grown_to(size: int) -> dict[str, Any]:
    """No two schemas or conditions are alike, so none can be compiled once and shared."""
    base = YAML(typ="safe").load(_BASE)
    model = {key: value for key, value in base["tools"][0].items() if key != "service"}
    tools = [
        model
        | {
            "name": f"query_{n}",
            "endpoint": f"{model['endpoint']}/{n}",
            "input_schema": model["input_schema"] | {f"filter_{n}": "optional_string"},
            "output_schema": model["output_schema"] | {f"extra_{n}": "optional_string"},
        }
        for n in range(size)
    ]
    own_rules = [
        {
            "rule": f"embargo_{n}",
            "action": "deny",
            "condition": {"tool": f"query_{n}", "when": f"args.shop == 'embargoed-{n}'"},
        }
        for n in range(size - _RULES_FOR_ALL)
    ]
    agent = base["agents"][0] | {"tools": [tool["name"] for tool in tools]}
    return {"tools": tools, "agents": [agent], "policy": base["policy"] + own_rules}
