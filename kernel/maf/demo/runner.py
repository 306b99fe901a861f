"""Runs the daily report and prints each step."""

from __future__ import annotations

import os
import secrets
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from maf import jsontext
from maf.contracts import AgentEvent, Json, Status
from maf.demo import script
from maf.demo.environment import DemoEnvironment, demo_environment
from maf.errors import MafError
from maf.workflows.agents_file import load_agents
from maf.workflows.pipeline import Pipeline
from maf.workflows.tasks.record import Task

Echo = Callable[[str], None]


def daily_report(
    demo: DemoEnvironment, token: str, scripted: bool, on_event: Callable[[AgentEvent], None]
) -> Pipeline:
    steps = [
        load_agents(demo.policy, **({"model": model} if scripted else {}))[name]
        for name, model in script.MODELS.items()
    ]
    folder = demo.policy.parent
    return Pipeline(
        "daily_report",
        steps,
        gateway_url=demo.url,
        token=token,
        on_event=on_event,
        state_store=str(folder / "state.sqlite3"),
        trace_store=str(folder / "traces.sqlite3"),
    )


async def run_demo(model: Mapping[str, Json] | None, echo: Echo) -> None:
    echo(
        f"The model is {model['name']}."
        if model
        else "No model is configured, so a scripted one plays each agent."
    )
    os.environ["MAF_KERNEL_SECRET"] = secrets.token_hex(32)

    def show(event: AgentEvent) -> None:
        if line := _line(event):
            echo(f"  {event.agent_id:<13}{line}")

    with tempfile.TemporaryDirectory(prefix="maf-demo-") as folder:
        async with demo_environment(Path(folder), model) as demo:
            token = await demo.command("token", "--operator", "demo", "--role", "orchestrator")
            demo.env["MAF_OPERATOR_TOKEN"] = await demo.command(
                "token", "--operator", "ana", "--role", "approver"
            )
            echo("\nAn L1 fetcher, an L3 analyst and an L2 reporter make the daily report")
            task = Task(task_type="report", payload={"date_range": "2026-03-20"})
            result = await daily_report(demo, token, not model, show).run(task)
            while result.status is Status.WAITING_USER:
                echo(f"\n{result.status}. Messages in the channel: {len(demo.posted)}")
                for arguments in (
                    ["list"],
                    *(["approve", w["approval_id"]] for w in result.waiting_for),
                ):
                    echo(f"  $ maf-gateway approvals {' '.join(arguments)}")
                    echo(
                        "    "
                        + (await demo.command("approvals", *arguments)).replace("\n", "\n    ")
                    )
                echo("\nA new pipeline, as after a restart, picks the task up from its store")
                result = await daily_report(demo, token, not model, show).resume(task.id)
            echo(f"\n{result.status}: {result.summary}\nThe channel has: {demo.posted}")
    if result.status is not Status.COMPLETED or not (model or len(demo.posted) == 1):
        raise MafError("The report was not posted once.")


def _line(event: AgentEvent) -> str | None:
    match event.event_type, event.payload:
        case "scheduler.start", {"resumed": False, "message": message}:
            return "is told " + " ".join(message.split("\n")[2:])
        case "tool.call", {"tool": tool, "result": result}:
            outcome = (result["error"] or {}).get("code") or jsontext.dumps(result["data"])
            return f"calls {tool} → {outcome}"
        case "scheduler.end", {"status": "COMPLETED", "summary": summary}:
            return f"answers {summary}"
    return None
