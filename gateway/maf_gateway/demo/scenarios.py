"""The demo's scenarios."""

from __future__ import annotations

import asyncio
import shlex
import signal
from functools import partial

from maf_gateway.demo.runner import Demo, console, set_up
from maf_gateway.demo.shop import CUSTOMER_EMAIL
from maf_gateway.tokens import Role


async def run_demo(*, stay: bool) -> None:
    stop = asyncio.Event()
    async with set_up() as demo:
        if stay:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await _personal_data(demo)
        await _writes(demo)
        await _autonomy(demo)
        await _refusals(demo)
        await _records(demo)
        if stay:
            _print_next_steps(demo)
            await stop.wait()


async def _personal_data(demo: Demo) -> None:
    demo.heading("Allowed: a granted read")
    await demo.call("support", "query_orders", {"shop": "north"})

    demo.heading("Masked: an L2 agent gets placeholders, and nobody gets the tool's credential")
    customer = await demo.call("support", "get_customer", {"id": 7})
    await demo.call("finance", "get_customer", {"id": 7})

    demo.heading("Revealed: the L2 agent uses an address that it never saw")
    ticket = {"subject": "Late parcel", "reply_to": customer["email"]}
    await demo.call("support", "open_ticket", ticket)
    demo.note(f"The tool received reply_to = {demo.shop.tickets[0]['reply_to']}")


async def _writes(demo: Demo) -> None:
    demo.heading("Replayed: a write is sent twice, and happens once")
    refund = {"order": "A-1001", "amount": 25}
    await demo.call("finance", "refund", refund, Idempotency_Key="refund-1")
    await demo.call("finance", "refund", refund, "replayed", Idempotency_Key="refund-1")
    demo.note(f"Refunds that the tool made: {len(demo.shop.refunds)}")

    demo.heading("Approved: a write past the threshold waits for a person, and then runs once")
    large = {"order": "A-1002", "amount": 5000}
    held = await demo.call("finance", "refund", large, "ERR751")
    await demo.command("approvals", "list")
    await demo.command("approvals", "approve", held["approval_id"])
    await demo.call("finance", "refund", large)
    await demo.call("finance", "refund", large, "replayed")


async def _autonomy(demo: Demo) -> None:
    demo.heading("Demoted: an L5 agent's data goes bad, and its sends now wait for a person")
    call = partial(demo.call, "marketing", MAF_Task_Id="campaign")
    for batch in (1, 2):
        await call("send_campaign", {"batch": batch})
    demo.shop.audience_size = "NaN"
    for _ in range(3):
        await call("get_audience", {}, "ERR724")
    await call("send_campaign", {"batch": 3}, "ERR751")
    await demo.command("agents", "list")

    demo.heading("Rolled back: what it had sent is undone, newest first")
    await demo.command("rollback", "campaign")
    demo.note(f"Mailings still queued at the tool: {len(demo.shop.mailings)}")


async def _refusals(demo: Demo) -> None:
    demo.heading("Denied: a tool that is not granted, a wrong argument, and data on its way out")
    await demo.call("support", "refund", {"order": "A-1003", "amount": 1}, "ERR702")
    await demo.call("support", "get_customer", {"id": "seven"}, "ERR722")
    await demo.call("support", "web_search", {"q": f"who is {CUSTOMER_EMAIL}"}, "ERR703")

    demo.heading("Rate-limited: three calls a minute")
    for expect in ("ok", "ok", "ERR741"):
        await demo.call("support", "query_orders", {"shop": "south"}, expect)

    demo.heading("ERR711: an invented tool closes the task")
    await demo.call("support", "get_gmv_last_month", {}, "ERR711")
    await demo.call("support", "get_customer", {"id": 7}, "ERR712")


async def _records(demo: Demo) -> None:
    demo.heading("Traced: where did this customer's address go?")
    await demo.command("lineage", CUSTOMER_EMAIL)

    demo.heading("Audited: every call above is in a keyed hash chain")
    await demo.command("audit", "verify")


def _print_next_steps(demo: Demo) -> None:
    url, admin_url = demo.gateway.url, demo.gateway.admin_url
    as_agent = '-H "Authorization: Bearer $TOKEN"'
    demo.heading("The gateway is up until you press Ctrl-C. Try:")
    for line in (
        f"TOKEN={demo.agent_token('support')}",
        f"ADMIN={demo.operator_token(Role.ADMIN)}",
        f"curl {as_agent} {url}/v1/tools",
        f"""curl {as_agent} {url}/v1/tools/get_customer -d '{{"id": 7}}'""",
        f"""curl -H "Authorization: Bearer $ADMIN" '{admin_url}/admin/audit?limit=3'""",
        f"""curl -H "Authorization: Bearer $ADMIN" {admin_url}/admin/approvals""",
        f"curl {admin_url}/metrics",
        f"# Open {admin_url}/console, and sign in with the value of ADMIN.",
        f"# Edit {shlex.quote(str(demo.folder / 'policy.yaml'))}, and the gateway reloads it.",
    ):
        console.print(f"  {line}")
