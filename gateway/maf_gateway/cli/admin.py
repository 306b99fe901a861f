"""Commands for operators: kill switches, unknown outcomes, scopes and rollback."""

from __future__ import annotations

from typing import Annotated

import typer
from typer import Argument, Option

from maf_gateway.cli.remote import (
    DEFAULT_URL,
    AdminPort,
    AsJson,
    Reason,
    Token,
    Url,
    show_json,
    show_row,
)
from maf_gateway.jsondata import Json

agents = typer.Typer(help="See, stop and restore agents.", no_args_is_help=True)
calls = typer.Typer(help="See and resolve calls whose outcome is unknown.", no_args_is_help=True)


@agents.command("list")
def list_agents(token: Token, url: Url = DEFAULT_URL) -> None:
    """Show each agent's level, status and health."""
    for agent in AdminPort(url, token).get("agents")["agents"]:
        _show_agent(agent)


@agents.command()
def stop(name: str, token: Token, url: Url = DEFAULT_URL, reason: Reason = None) -> None:
    """Refuse all of an agent's calls."""
    _show_agent(AdminPort(url, token).post("agents", name, "stop", reason=reason))


@agents.command()
def restore(name: str, token: Token, url: Url = DEFAULT_URL, reason: Reason = None) -> None:
    """Lift a stop and a demotion, and count the agent as reviewed."""
    _show_agent(AdminPort(url, token).post("agents", name, "restore", reason=reason))


def kill_switches(section: str) -> typer.Typer:
    """The commands for `tools`, or for `models`."""
    app = typer.Typer(help=f"See, disable and enable {section}.", no_args_is_help=True)

    @app.command("list")
    def list_all(token: Token, url: Url = DEFAULT_URL) -> None:
        """Show which are enabled."""
        for tool in AdminPort(url, token).get(section)[section]:
            _show_tool(tool)

    @app.command()
    def disable(name: str, token: Token, url: Url = DEFAULT_URL, reason: Reason = None) -> None:
        """Refuse all calls to it."""
        _show_tool(AdminPort(url, token).post(section, name, "disable", reason=reason))

    @app.command()
    def enable(name: str, token: Token, url: Url = DEFAULT_URL, reason: Reason = None) -> None:
        """Allow calls to it again."""
        _show_tool(AdminPort(url, token).post(section, name, "enable", reason=reason))

    return app


@calls.command()
def unknown(token: Token, url: Url = DEFAULT_URL) -> None:
    """List the calls whose outcome is unknown."""
    for call in AdminPort(url, token).pages("calls", "calls", "unknown"):
        unreadable = ["unreadable"] if call.pop("unreadable", False) else []
        show_row(*call.values(), *unreadable)


@calls.command()
def resolve(
    call_id: str,
    outcome: Annotated[str, Argument(help="happened, or did-not-happen")],
    token: Token,
    url: Url = DEFAULT_URL,
    reason: Reason = None,
) -> None:
    """Record whether a call took effect, once you have checked the tool's own records."""
    reply = AdminPort(url, token).post("calls", call_id, "resolve", outcome=outcome, reason=reason)
    show_row(reply["call_id"], reply["outcome"])


def widen(
    task_id: str,
    writes: Annotated[list[str], Argument(help="The tools to add, or patterns.")],
    token: Token,
    url: Url = DEFAULT_URL,
    agent: Annotated[str | None, Option(help="Whose task, if no orchestrator opened it.")] = None,
    user: Annotated[str | None, Option(help="For which user that agent acts.")] = None,
) -> None:
    """Add writes to a task's scope."""
    port = AdminPort(url, token)
    reply = port.post("tasks", task_id, "scope", writes=writes, agent=agent, user=user)
    show_row("Added:", *reply["added"])


def rollback(
    task_id: str,
    token: Token,
    url: Url = DEFAULT_URL,
    to: Annotated[str | None, Option(help="Keep this call, and all before it.")] = None,
    skip: Annotated[list[str] | None, Option(help="Leave this call's change as it is.")] = None,
    agent: Annotated[str | None, Option(help="Whose task, if several have this id.")] = None,
    user: Annotated[str | None, Option(help="For which user, or '' for none.")] = None,
    shared: Annotated[bool, Option("--shared", help="The one that tokens share.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the steps; change nothing.")] = False,
    json: AsJson = False,
) -> None:
    """Undo a task's changes, newest first. Exits 1 unless all are undone; run again to resume."""
    report = AdminPort(url, token).post(
        "tasks",
        task_id,
        "rollback",
        to=to,
        skip=skip or [],
        agent=agent,
        user=user,
        shared=shared,
        dry_run=dry_run,
    )
    if json:
        show_json(report)
    else:
        for step in report["steps"]:
            show_row(step["call_id"], f"{step['status']:<11}", step["tool"], step["reason"])
        print(f"Rollback {report['status']}. Steps: {len(report['steps'])}")
    if report["status"] not in ("complete", "planned"):
        raise typer.Exit(1)


def _switches(state: Json, *kinds: str) -> list[str]:
    return [
        f"{kind} by {switch['by']}" + (f": {switch['reason']}" if switch["reason"] else "")
        for kind in kinds
        if (switch := state[kind])
    ]


def _show_agent(agent: Json) -> None:
    health = None
    if (rates := agent.get("health")) and rates["calls"]:
        health = "{success_rate:.0%} of its last {calls} calls succeeded".format_map(rates)
    status = _switches(agent, "stopped", "demoted") or ["active"]
    show_row(agent["name"], f"L{agent['level']}", *status, health)


def _show_tool(tool: Json) -> None:
    status = _switches(tool, "disabled") or ["enabled" if tool["enabled"] else "off in policy"]
    show_row(tool["name"], *status)
