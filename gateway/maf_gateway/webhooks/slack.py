"""An event as a message for a Slack incoming webhook."""

from __future__ import annotations

from typing import Any

_HEADLINES = {
    "approval.requested": "An agent's call waits for approval",
    "approval.decided": "An approval was decided",
    "approval.withdrawn": "An agent withdrew its call",
    "approval.finished": "An approved call has ended",
    "call.blocked": "A rule blocked an agent",
    "tool.unregistered": "An agent called a tool that does not exist",
    "tool.changed": "An MCP tool has changed, and is disabled",
    "outcome.unknown": "A call's outcome is unknown",
    "agent.demoted": "An agent lost its autonomy",
}
_COMMANDS = {
    "approval.requested": "maf-gateway approvals show {approval_id}",
    "outcome.unknown": "maf-gateway calls resolve {call_id} happened|did-not-happen",
    "agent.demoted": "maf-gateway agents restore {agent}",
}
_LONGEST_TEXT = 3000


def message(event: dict[str, Any], console_url: str | None) -> dict[str, Any]:
    kind, data = event["type"], event["data"]
    lines = [f"{name}: {' '.join(str(value).split())}" for name, value in data.items()]
    if command := _COMMANDS.get(kind):
        lines.append(f"Next: {command.format_map(data)}")
    # An agent chose some of these words, so they go where Slack reads no markup or mention.
    details = {"type": "plain_text", "text": "\n".join(lines)[:_LONGEST_TEXT], "emoji": False}
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": _HEADLINES[kind]}},
        {"type": "section", "text": details},
    ]
    if console_url and "approval_id" in data:
        # A link, since Slack reports each press of a button to an app that a webhook lacks.
        link = f"<{console_url}/console/approvals/{data['approval_id']}|Open the approval>"
        blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": link}})
    return {"text": _HEADLINES[kind], "blocks": blocks}
