"""The demo's scenes."""

from __future__ import annotations

import asyncio
import shlex
import signal
from functools import partial

from maf_gateway.demo.shop import CUSTOMER_EMAIL
from maf_gateway.demo.stage import Stage, console, set_up
from maf_gateway.tokens import Role


async def run_demo(*, stay: bool) -> None:
    stop = asyncio.Event()
    async with set_up() as stage:
        if stay:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await _personal_data(stage)
        await _writes(stage)
        await _autonomy(stage)
        await _refusals(stage)
        await _records(stage)
        if stay:
            _invite(stage)
            await stop.wait()


async def _personal_data(stage: Stage) -> None:
    stage.scene("Allowed: a granted read")
    await stage.call("support", "query_orders", {"shop": "north"})

    stage.scene("Masked: an L2 agent gets placeholders, and nobody gets the tool's credential")
    customer = await stage.call("support", "get_customer", {"id": 7})
    await stage.call("finance", "get_customer", {"id": 7})

    stage.scene("Revealed: the L2 agent uses an address that it never saw")
    ticket = {"subject": "Late parcel", "reply_to": customer["email"]}
    await stage.call("support", "open_ticket", ticket)
    stage.note(f"The tool received reply_to = {stage.shop.tickets[0]['reply_to']}")


async def _writes(stage: Stage) -> None:
    stage.scene("Replayed: a write is sent twice, and happens once")
    refund = {"order": "A-1001", "amount": 25}
    await stage.call("finance", "refund", refund, Idempotency_Key="refund-1")
    await stage.call("finance", "refund", refund, "replayed", Idempotency_Key="refund-1")
    stage.note(f"Refunds that the tool made: {len(stage.shop.refunds)}")

    stage.scene("Approved: a write past the threshold waits for a person, and then runs once")
    large = {"order": "A-1002", "amount": 5000}
    held = await stage.call("finance", "refund", large, "ERR751")
    await stage.command("approvals", "list")
    await stage.command("approvals", "approve", held["approval_id"])
    await stage.call("finance", "refund", large)
    await stage.call("finance", "refund", large, "replayed")


async def _autonomy(stage: Stage) -> None:
    stage.scene("Demoted: an L5 agent's data goes bad, and its sends now wait for a person")
    call = partial(stage.call, "marketing", MAF_Task_Id="campaign")
    for batch in (1, 2):
        await call("send_campaign", {"batch": batch})
    stage.shop.audience_size = "NaN"
    for _ in range(3):
        await call("get_audience", {}, "ERR724")
    await call("send_campaign", {"batch": 3}, "ERR751")
    await stage.command("agents", "list")

    stage.scene("Rolled back: what it had sent is undone, newest first")
    await stage.command("rollback", "campaign")
    stage.note(f"Mailings still queued at the tool: {len(stage.shop.mailings)}")


async def _refusals(stage: Stage) -> None:
    stage.scene("Denied: a tool that is not granted, a wrong argument, and data on its way out")
    await stage.call("support", "refund", {"order": "A-1003", "amount": 1}, "ERR702")
    await stage.call("support", "get_customer", {"id": "seven"}, "ERR722")
    await stage.call("support", "web_search", {"q": f"who is {CUSTOMER_EMAIL}"}, "ERR703")

    stage.scene("Rate-limited: three calls a minute")
    for expect in ("ok", "ok", "ERR741"):
        await stage.call("support", "query_orders", {"shop": "south"}, expect)

    stage.scene("ERR711: an invented tool closes the task")
    await stage.call("support", "get_gmv_last_month", {}, "ERR711")
    await stage.call("support", "get_customer", {"id": 7}, "ERR712")


async def _records(stage: Stage) -> None:
    stage.scene("Traced: where did this customer's address go?")
    await stage.command("lineage", CUSTOMER_EMAIL)

    stage.scene("Audited: every call above is in a keyed hash chain")
    await stage.command("audit", "verify")


def _invite(stage: Stage) -> None:
    url, admin_url = stage.gateway.url, stage.gateway.admin_url
    as_agent = '-H "Authorization: Bearer $TOKEN"'
    stage.scene("The gateway is up until you press Ctrl-C. Try:")
    for line in (
        f"TOKEN={stage.agent_token('support')}",
        f"ADMIN={stage.operator_token(Role.ADMIN)}",
        f"curl {as_agent} {url}/v1/tools",
        f"""curl {as_agent} {url}/v1/tools/get_customer -d '{{"id": 7}}'""",
        f"""curl -H "Authorization: Bearer $ADMIN" '{admin_url}/admin/audit?limit=3'""",
        f"""curl -H "Authorization: Bearer $ADMIN" {admin_url}/admin/approvals""",
        f"curl {admin_url}/metrics",
        f"# Open {admin_url}/console, and sign in with the value of ADMIN.",
        f"# Edit {shlex.quote(str(stage.folder / 'policy.yaml'))}, and the gateway reloads it.",
    ):
        console.print(f"  {line}")
