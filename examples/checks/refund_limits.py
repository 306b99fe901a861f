"""A custom check: it holds a large refund, and denies one to a closed account."""

from typing import Any

CLOSED_ACCOUNTS = {"A-17"}


def check_refund(call: dict[str, Any]) -> dict[str, str]:
    arguments = call["arguments"]
    if arguments["account"] in CLOSED_ACCOUNTS:
        return {"decision": "deny", "reason": "the account is closed"}
    if arguments["amount"] > 500:
        return {"decision": "hold", "reason": "it is above the daily limit"}
    return {"decision": "allow"}
