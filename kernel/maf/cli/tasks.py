"""`maf tasks`, the command-line client of the task service."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

import aiohttp
import typer
from typer import Argument, Option

from maf import jsontext
from maf.cli.options import AgentsFile, AsJson, echo
from maf.contracts import Json
from maf.errors import ConfigError, MafError
from maf.workflows.agents_file import look_up
from maf.workflows.workflows_file import load_workflows

app = typer.Typer(help="Submit, follow, rule on, retry and cancel tasks.", no_args_is_help=True)

_Url = Annotated[str, Option(envvar="MAF_SERVICE_URL", help="Where `maf serve` listens.")]
_Token = Annotated[str, Option(envvar="MAF_SERVICE_TOKEN", show_default=False)]
_DEFAULT = "http://127.0.0.1:8090"


@app.command()
def submit(
    workflow: str,
    payload: Annotated[str, Argument(help="JSON, or text.")],
    token: _Token,
    url: _Url = _DEFAULT,
    task_type: Annotated[str, Option("--type")] = "default",
    priority: Annotated[str, Option(help="high, normal or low")] = "normal",
    data_use: Annotated[str | None, Option(help="What the data may be used for.")] = None,
    task_id: Annotated[str | None, Option("--id", help="Makes it safe to submit twice.")] = None,
) -> None:
    """Start a task, and print its id."""
    body = {
        "workflow": workflow,
        "task_type": task_type,
        "payload": _value(payload),
        "priority": priority.lower(),
        "data_use": data_use,
    }
    echo(_request(url, token, "", body | ({"id": task_id} if task_id else {}))["id"])


@app.command("list")
def list_tasks(token: _Token, url: _Url = _DEFAULT, status: str = "") -> None:
    """List the latest tasks."""
    for task in _request(url, token, f"?status={quote(status)}")["tasks"]:
        echo(f"{task['id']}  {task['workflow']}  {task['status']}  {task['code'] or ''}".rstrip())


@app.command()
def show(task_id: str, token: _Token, url: _Url = _DEFAULT, json: AsJson = False) -> None:
    """Show a task's result, or what it waits for with similar past rulings."""
    task = _request(url, token, _path(task_id))
    echo(jsontext.dumps(task) if json else f"{task['status']}  {task['summary']}")
    for question in () if json else (w for w in task["waiting_for"] if "question_id" in w):
        echo(f"  {question['question_id']}  {jsontext.dumps(question['facts'])}")
        for precedent in question["precedents"]:
            echo(f"    earlier: {jsontext.dumps(precedent)}")


@app.command()
def watch(task_id: str, token: _Token, url: _Url = _DEFAULT) -> None:
    """Print a task's events until it ends. Exits 1 unless it completed."""
    _request(url, token, _path(task_id, "events"))
    task = _request(url, token, _path(task_id))
    echo(f"{task['status']}  {task['summary']}")
    raise typer.Exit(task["status"] != "COMPLETED")


@app.command()
def rule(
    task_id: str,
    token: _Token,
    url: _Url = _DEFAULT,
    value: Annotated[
        list[str] | None, Option("--set", help="FIELD=VALUE, in JSON or text.")
    ] = None,
    stop: Annotated[bool, Option("--stop", help="Fail the task.")] = False,
    note: str = "",
    question: Annotated[str | None, Option(help="Its id, if several are open.")] = None,
) -> None:
    """Answer a task's open question. With no options, the task continues unchanged."""
    if any("=" not in pair for pair in value or ()):
        raise ConfigError("Write --set FIELD=VALUE.")
    values = {name: _value(text) for name, _, text in (pair.partition("=") for pair in value or ())}
    ruling = {
        "decision": "stop" if stop else "continue",
        "values": values,
        "note": note,
        "question_id": question,
    }
    _request(url, token, _path(task_id, "rulings"), ruling)


@app.command()
def cancel(
    task_id: str,
    token: _Token,
    url: _Url = _DEFAULT,
    compensate: Annotated[bool, Option("--compensate", help="Roll its changes back.")] = False,
) -> None:
    """Stop a task."""
    _request(url, token, _path(task_id, "cancel"), {"compensate": compensate})


@app.command()
def retry(task_id: str, token: _Token, url: _Url = _DEFAULT) -> None:
    """Continue a failed task from the step that failed. No earlier write is repeated."""
    _request(url, token, _path(task_id, "retry"), {})


@app.command()
def draw(workflow: str, agents: AgentsFile = None) -> None:
    """Print a workflow as a Mermaid diagram. Needs no service."""
    echo(look_up(load_workflows(agents), workflow).mermaid())


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _value(text: str) -> Json:
    with suppress(ValueError):
        return jsontext.loads(text)
    if text.lstrip().startswith("{"):
        raise ConfigError("A value that starts with { must be JSON. Check its quotes.")
    return text


def _request(url: str, token: str, path: str, body: Json = None) -> Json:
    async def send() -> Json:
        async with aiohttp.request(
            "GET" if body is None else "POST",
            f"{url.rstrip('/')}/v1/tasks{path}",
            data=None if body is None else jsontext.encode(body),
            headers={"Authorization": f"Bearer {token.strip()}"},
            timeout=aiohttp.ClientTimeout(sock_connect=10),
        ) as response:
            if response.content_type == "text/event-stream":
                async for line in response.content:
                    if line.startswith(b"data: "):
                        event = jsontext.loads(line[6:])
                        echo(" ".join(str(event[key]) for key in event if key != "time"))
                return None
            reply = jsontext.loads(await response.read())
        if response.status >= 400:
            raise MafError(reply["detail"])
        return reply

    try:
        return asyncio.run(send())
    except (aiohttp.ClientError, KeyError, OSError, ValueError) as error:
        raise MafError(f"No task service answered ({type(error).__name__}). Check --url.") from None
