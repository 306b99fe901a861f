"""`maf demo`, `maf run` and `maf eval`."""

from __future__ import annotations

import asyncio
import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from maf import jsontext
from maf.agent.scope import new_id
from maf.cli.options import AgentName, AgentsFile, AsJson, Gateway, Token, echo
from maf.contracts import Result, Status, Usage
from maf.demo.runner import run_demo
from maf.errors import ConfigError
from maf.testing.evaluation import Score, evaluate, load_cases
from maf.workflows.agent import Agent
from maf.workflows.agents_file import load_agents, look_up

_EXIT = {Status.COMPLETED: 0, Status.WAITING_USER: 3}
_CHAT_WAITS_S = 3600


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
            return _chat(runner, chosen, session or new_id(), user, json)
    _show(result, json)
    raise typer.Exit(_EXIT.get(result.status, 1))


def _chat(runner: asyncio.Runner, agent: Agent, session: str, user: str | None, json: bool) -> None:
    prompt = "> " if sys.stdin.isatty() else ""
    echo(prompt, end="")
    for line in sys.stdin:
        if line.strip():
            _show(
                result := runner.run(agent.run(line.strip(), session_id=session, user=user)), json
            )
            while result.status is Status.WAITING_USER:
                _show(result := runner.run(agent.resume(session, wait_s=_CHAT_WAITS_S)), json)
        echo(prompt, end="")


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
        title = score.case.name or score.case.input[:60]
        echo(f"[{next(done)}/{len(listed)}] {'FAIL' if score.errors else 'pass'}  {title}")
        for line in [*score.errors, f"trace {score.result.trace_id}"] if score.errors else ():
            echo(f"      {line}")

    known = load_agents(agents, gateway_url=gateway, token=token)
    scores = asyncio.run(evaluate(listed, known, agent, concurrency, report))
    passed = sum(not score.errors for score in scores)
    echo(f"Pass rate: {passed}/{len(scores)} ({passed / len(scores):.0%})")
    if answers := [s.answer_is_right for s in scores if s.answer_is_right is not None]:
        echo(f"Accuracy: {sum(answers)}/{len(answers)} answers ({sum(answers) / len(answers):.0%})")
    used = sum((score.result.usage for score in scores), Usage())
    price = f"{used.cost:.4f}" if used.cost else "unknown without the model's price"
    echo(f"Cost: {price} ({used.input_tokens} tokens in, {used.output_tokens} out)")
    raise typer.Exit(passed / len(scores) < min_pass_rate)
