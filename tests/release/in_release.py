"""What generate.py runs with the release's Python: `maf-gateway …`, `maf …` or `kernel`.

The clock that expiry goes by is set a century ahead, so that nothing stored expires before a test
reads it. It imports the latest release's modules, and need not follow when today's move.
"""

import asyncio
import json
import sys
import time
from types import SimpleNamespace

AHEAD_S = 100 * 365 * 86400

real_time = time.time
time.time = lambda: real_time() + AHEAD_S


def gateway():
    from maf_gateway.cli import main
    from maf_gateway.webhooks import outbox, sender

    # A delivery must be due when a test runs, so the outbox keeps the real clock and waits longer.
    outbox.time = sender.time = SimpleNamespace(time=real_time)
    outbox.KEPT_S += AHEAD_S
    main()


def command():
    from maf.cli import main

    main()


async def use_kernel():
    from maf import MemoryItem, Ruling, Task, load_workflows

    steps = load_workflows()
    concierge, review = steps["concierge"], steps["review"]
    results = {"chat": await concierge.run("Which plan is customer 7 on?", user="ana")}
    async with concierge.memory("profile", user="ana") as store:
        await store.write(MemoryItem("language", "Prefers 中文 replies.", {"source": "form"}))
    async with concierge.memory(user="ana") as store:
        await store.write(MemoryItem("plan", "Asks about the gold plan."))
    async with concierge.memory("working", user="ana", session_id="desk") as store:
        await store.write(MemoryItem("topic", "Upgrades."))
    results["held"] = await steps["cashier"].run("Credit order 90.")
    results["payout"] = await steps["payout"].run(Task(payload={"order": 90}, id="payout"))
    await review.run(Task(payload="First claim", id="ruled"))
    ruling = Ruling(values={"verdict": "reject"}, note="No receipt.", by="li")
    results["ruled"] = await review.rule("ruled", ruling)
    results["disputed"] = await review.run(Task(payload="Second claim", id="disputed"))
    await review.run(Task(payload="Third claim", id="cancelled"))
    results["cancelled"] = await review.cancel("cancelled")
    shown = ("status", "summary", "session_id", "trace_id", "waiting_for")
    print(json.dumps({name: {k: getattr(r, k) for k in shown} for name, r in results.items()}))


if __name__ == "__main__":
    programs = {"maf-gateway": gateway, "maf": command, "kernel": lambda: asyncio.run(use_kernel())}
    programs[sys.argv.pop(1)]()
