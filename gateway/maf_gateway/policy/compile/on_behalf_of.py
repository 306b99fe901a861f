"""Refuses a policy in which a call that has no user's token would need one."""

from __future__ import annotations

from collections.abc import Mapping

from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.model import Tool, user_endpoint

_ADVICE = "the user's own token, which is never stored; use 'subject_token: assertion' there"


def check_user_tokens(
    tool: Tool, place: Place, tools: Mapping[str, Tool], servers: Mapping[str, Tool]
) -> None:
    def needing_token(first: str) -> str | None:
        names = [first]
        for name in names:
            if (one := tools.get(name)) is None:
                continue
            endpoint = user_endpoint(one, servers)
            if endpoint and endpoint.oauth and endpoint.oauth.exchanges_user_token:
                return name
            inner = [step.tool for step in one.spec.steps or ()]
            inner += [one.snapshot.tool] if one.snapshot else []
            names += [called for called in inner if called not in names]
        return None

    if tool.runs_after_approval and (name := needing_token(tool.name)):
        place.error(f"this runs after its approval, when '{name}' would need {_ADVICE}")
    if tool.rollback and (name := needing_token(tool.rollback.tool)):
        (place / "rollback").error(f"for an undo, '{name}' would need {_ADVICE}")
