"""`maf demo`, `maf run` and `maf eval`."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from maf import jsontext
from maf.agent.agent import Agent
from maf.agent.scope import new_id
from maf.cli.options import AgentName, AgentsFile, AsJson, Gateway, Token, echo
from maf.contracts import Result, Status, Usage
from maf.demo.runner import run_demo
from maf.errors import ConfigError
from maf.testing.evaluation import Score, evaluate, load_cases
from maf.workflows.agents_file import load_agents, look_up
from maf.workflows.workflows_file import load_workflows

_EXIT = {Status.COMPLETED: 0, Status.WAITING_USER: 3}
_CHAT_WAITS_S = 3600
_RECHECK_S = 3


def demo(
    model: Annotated[
        str | None, Option(envvar="MAF_DEMO_MODEL", help="Default: a scripted one.")
    ] = None,
) -> None:
    """Three agents make a daily report, through a real gateway.

    A real model is reached by OPENAI_BASE_URL and OPENAI_API_KEY.
    """
    base_url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
    key = {"api_key": "${env:OPENAI_API_KEY}"} if os.environ.get("OPENAI_API_KEY") else {}
    asyncio.run(run_demo({"name": model, "base_url": base_url, **key} if model else None, echo))


def run(
    message: Annotated[str | None, Argument(help="Without it: chat, a line at a time.")] = None,
    agents: AgentsFile = None,
    agent: AgentName = None,
    gateway: Gateway = None,
    token: Token = None,
    session: Annotated[str | None, Option(help="Continue this conversation.")] = None,
    user: Annotated[str | None, Option(help="The end user, whose memory is used.")] = None,
    resume: Annotated[str | None, Option(help="Resume a held or crashed session.")] = None,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for a person.")] = 0,
    json: AsJson = False,
) -> None:
    """Send an agent one message, or chat. Exits 1 if it failed, and 3 if it waits for a person."""
    known = load_agents(agents, gateway_url=gateway, token=token)
    if agent is None and len(known) > 1:
        raise ConfigError(f"Choose an --agent: {', '.join(known)}")
    chosen: Agent = look_up(known, agent or next(iter(known)))
    with asyncio.Runner() as runner:
        if resume:
            result = runner.run(chosen.resume(resume, wait_s=wait))
        elif message is not None:
            result = runner.run(chosen.run(message, session_id=session, user=user, wait_s=wait))
        else:
            return runner.run(_chat(chosen, session or new_id(), user, json))
    _show(result, json)
    raise typer.Exit(_EXIT.get(result.status, 1))


async def _chat(agent: Agent, session: str, user: str | None, json: bool) -> None:
    """While a call is held, whichever comes first goes on: the next line, or the decision."""
    prompt, lines, is_held = "> " if sys.stdin.isatty() else "", _lines(), False
    reading, waited_for = asyncio.ensure_future(lines.get()), list[object]()
    while not (is_over := reading.done() and reading.result() is None) or is_held:
        echo("" if is_over else prompt, end="")
        deciding = asyncio.ensure_future(
            agent.wait(session, _CHAT_WAITS_S) if is_held else asyncio.Future()
        )
        await asyncio.wait(
            [deciding] if is_over else [deciding, reading], return_when="FIRST_COMPLETED"
        )
        if deciding.done():
            if not deciding.result():
                await asyncio.sleep(_RECHECK_S)  # An unknown outcome has no approval to wait for.
            result = await agent.resume(session)
        else:
            deciding.cancel()
            if (line := reading.result()) is not None:
                reading = asyncio.ensure_future(lines.get())
            if not (line and line.strip()):
                continue
            result = await agent.run(line.strip(), session_id=session, user=user)
        if result.waiting_for != waited_for or result.status is not Status.WAITING_USER:
            _show(result, json)
        waited_for = list(result.waiting_for)
        is_held = bool(result.waiting_for) and not result.error


def _lines() -> asyncio.Queue[str | None]:
    """None ends them. The thread is a daemon, so that Ctrl-C does not wait for a line."""
    queue, loop = asyncio.Queue[str | None](), asyncio.get_running_loop()

    def read() -> None:
        with (
            suppress(RuntimeError),
            open(
                sys.stdin.fileno(),
                encoding=sys.stdin.encoding,
                errors="surrogateescape",
                closefd=False,
            ) as stdin,
        ):
            for line in itertools.chain(stdin, [None]):
                loop.call_soon_threadsafe(queue.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()
    return queue


def _show(result: Result, json: bool) -> None:
    if json:
        sys.stdout.buffer.write(jsontext.encode(result) + b"\n")
        sys.stdout.flush()
        return
    echo(result.summary)
    print(
        f"[{result.status}; session {result.session_id}; trace {result.trace_id}]", file=sys.stderr
    )


def eval_cases(
    cases: Annotated[Path, Argument(help="A YAML file or folder with cases:")],
    agents: AgentsFile = None,
    agent: AgentName = None,
    gateway: Gateway = None,
    token: Token = None,
    concurrency: Annotated[int, Option(min=1)] = 4,
    min_pass_rate: Annotated[float, Option(min=0, max=1, help="Below it, exit 1.")] = 1,
) -> None:
    """Run cases with expected answers and tool paths. They make real calls."""
    listed, done = load_cases(cases), itertools.count(1)

    def report(score: Score) -> None:
        title = score.case.name or jsontext.as_text(score.case.input)[:60]
        echo(f"[{next(done)}/{len(listed)}] {'FAIL' if score.errors else 'pass'}  {title}")
        for line in [*score.errors, f"trace {score.result.trace_id}"] if score.errors else ():
            echo(f"      {line}")

    known = load_workflows(agents, gateway_url=gateway, token=token)
    scores = asyncio.run(evaluate(listed, known, agent, concurrency, report))
    passed = sum(not score.errors for score in scores)
    echo(f"Pass rate: {passed}/{len(scores)} ({passed / len(scores):.0%})")
    if answers := [s.answer_is_right for s in scores if s.answer_is_right is not None]:
        echo(f"Accuracy: {sum(answers)}/{len(answers)} answers ({sum(answers) / len(answers):.0%})")
    used = sum((score.result.usage for score in scores), Usage())
    price = f"{used.cost:.4f}" if used.cost else "unknown without the model's price"
    echo(f"Cost: {price} ({used.input_tokens} tokens in, {used.output_tokens} out)")
    raise typer.Exit(passed / len(scores) < min_pass_rate)
