"""Runs evaluation cases against an agent or a workflow, and scores its answers and tool calls."""

from __future__ import annotations

import asyncio
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, JsonValue

from maf import jsontext
from maf.agent.agent import Agent
from maf.agent.step import Step
from maf.contracts import Result, Status
from maf.errors import ConfigError, SessionError
from maf.settings import Lowercase, OneOrMany, Settings, validated
from maf.workflows.agents_file import look_up
from maf.workflows.tasks.record import Task
from maf.yaml_files import read_entries


class Case(Settings):
    input: str | JsonValue
    """A message, or a task's payload."""
    name: str | None = None
    agent: str | None = None
    workflow: str | None = None
    task_type: str | None = None
    answer: OneOrMany[str] = Field(default_factory=list)
    """Words or phrases that the answer must contain."""
    tools: OneOrMany[str] | None = None
    """The exact sequence of tools that the agent must call."""
    status: Lowercase[str] = "completed"
    code: Lowercase[str] | None = None


@dataclass(frozen=True)
class Score:
    case: Case
    result: Result
    answer_is_right: bool | None
    errors: Sequence[str]


def load_cases(path: Path) -> list[Case]:
    cases = []
    for entry in read_entries(path):
        if entry.section == "cases":
            try:
                cases.append(case := validated(Case, entry.value, ""))
                if case.status.upper() not in (
                    Status.COMPLETED,
                    Status.FAILED,
                    Status.WAITING_USER,
                ):
                    raise ConfigError("status: write completed, failed or waiting_user")
            except ConfigError as error:
                raise ConfigError(f"{entry.location}: {error}") from None
    if not cases:
        raise ConfigError(f"{path}: there is nothing under cases:")
    return cases


async def evaluate(
    cases: Sequence[Case],
    agents: Mapping[str, Step],
    default: str | None,
    concurrency: int,
    report: Callable[[Score], None],
) -> list[Score]:
    semaphore = asyncio.Semaphore(concurrency)
    alone = [name for name, step in agents.items() if isinstance(step, Agent)]
    only = alone[0] if len(alone) == 1 else ""
    chosen: list[Step] = [look_up(agents, c.workflow or c.agent or default or only) for c in cases]

    async def run(case: Case, step: Step) -> Score:
        async with semaphore, step._runtime as resources:
            result = await _run_and_clean_up(case, step)
            rows = await resources.traces.of_trace(result.trace_id)
        own = (row for row in rows if row.agent == step.name or not isinstance(step, Agent))
        calls = [row.event().payload for row in own if row.type == "llm.call"]
        path = [
            call["name"] for payload in calls for call in payload.get("reply", {}).get("calls", ())
        ]
        report(score := _score(case, result, path))
        return score

    return await asyncio.gather(*map(run, cases, chosen))


async def _run_and_clean_up(case: Case, step: Step) -> Result:
    """A held call is taken back, so that no approver is asked about a test."""
    if isinstance(step, Agent) and not (case.task_type or isinstance(case.input, dict | list)):
        result = await step.run(jsontext.as_text(case.input))
        with suppress(SessionError):
            await step.withdraw(result.session_id)
        return result
    result = await step.run(Task(case.task_type or "default", case.input))
    if result.status is Status.WAITING_USER:
        await step.cancel(result.task_id)
    return result


def _score(case: Case, result: Result, path: list[str]) -> Score:
    errors = []
    code = result.error.code if result.error else ""
    if result.status.lower() != case.status or case.code not in (None, code.lower()):
        errors.append(f"it ended as {result.status}: {result.summary}")
    answered = result.summary if result.status is Status.COMPLETED else ""
    if missing := [phrase for phrase in case.answer if not _contains_phrase(answered, phrase)]:
        errors.append(f"the answer lacks {', '.join(map(repr, missing))}: {answered!r}")
    if case.tools is not None and path != case.tools:
        errors.append(f"it called [{', '.join(path)}], not [{', '.join(case.tools)}]")
    return Score(case, result, not missing if case.answer else None, errors)


def _contains_phrase(answer: str, phrase: str) -> bool:
    """Match whole words and numbers only, so that 42 matches neither 142 nor 42.5."""
    answer, phrase = (
        " ".join(unicodedata.normalize("NFKC", t).casefold().split()) for t in (answer, phrase)
    )
    before = r"(?<![a-z0-9])(?<![0-9][.,])" if re.match("[a-z0-9]", phrase) else ""
    after = r"(?![a-z0-9]|[.,][0-9])" if re.search("[a-z0-9]$", phrase) else ""
    return re.search(before + re.escape(phrase) + after, answer) is not None
