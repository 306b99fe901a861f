"""Commands that work on policy files, with no gateway running and none of its secrets."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from maf_gateway import jsondata
from maf_gateway.cli.options import DEFAULT_STATE, State
from maf_gateway.errors import SetupError

Policy = Annotated[Path, Argument(help="A policy file, or a folder of them.")]

_OR_FILTER = "Without --agent, it filters the table."


def check(
    path: Policy,
    strict: Annotated[bool, Option("--strict", help="Exit 1 on a warning.")] = False,
    state: State = DEFAULT_STATE,
) -> None:
    """List every error in a policy, and warn about what is risky. Needs none of its secrets."""
    from maf_gateway.policy.tooling.cases import read_cases
    from maf_gateway.policy.tooling.risks import risks
    from maf_gateway.policy.tooling.source_map import SourceMap
    from maf_gateway.upstreams.sandbox.grants import Grants

    written = SourceMap(path)
    read_cases(written)
    if forbidden := Grants.of(written.policy, state, [path]).forbidden():
        raise SetupError("\n".join(forbidden))
    policy, warnings = written.policy, risks(written)
    for file, line, message in warnings:
        print(f"{file}:{line}: warning: {message}")
    if strict and warnings:
        raise Exit(1)
    print(
        f"OK. Tools: {len(policy.tools)}, agents: {len(policy.agents)}, rules: {len(policy.rules)}"
    )


def run_tests(
    path: Policy,
    more: Annotated[list[Path] | None, Argument(help="Tests kept outside the policy.")] = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if a rule is unreached.")] = False,
) -> None:
    """Run the policy's tests through the gateway's own checks. No tool is called."""
    from maf_gateway.policy.tooling.cases import read_cases
    from maf_gateway.policy.tooling.source_map import SourceMap
    from maf_gateway.policy.tooling.testing import run_cases

    logging.disable()
    written = SourceMap(path)
    if not (cases := read_cases(written, more or ())):
        raise SetupError(f"There are no tests in {path}. Add a 'tests:' section to any file there.")
    report = asyncio.run(run_cases(written, cases))
    for label, errors in (("FAILED", report.failures), ("warning", report.unreached)):
        for file, line, message in errors:
            print(f"{file}:{line}: {label}: {message}")
    failed, rules = len(report.failures), len(written.rules)
    print(
        f"Passed: {len(cases) - failed}, failed: {failed}, "
        f"rules reached: {rules - len(report.unreached)} of {rules}"
    )
    raise Exit(int(bool(failed or (strict and report.unreached))))


def explain(
    path: Policy,
    agent: Annotated[str | None, Option(help="The caller. Alone, it filters the table.")] = None,
    tool: Annotated[str | None, Option(help=f"The tool to call. {_OR_FILTER}")] = None,
    arguments: Annotated[str, Option(help="The call's arguments, as JSON.")] = "{}",
    result: Annotated[str | None, Option(help="What the tool answers, as JSON.")] = None,
    model: Annotated[str | None, Option(help=f"The model to ask. {_OR_FILTER}")] = None,
    prompt: Annotated[str, Option(help="The text of the request to the model.")] = "",
    request: Annotated[str | None, Option(help="What the user asked.")] = None,
    writes: Annotated[str | None, Option(help="The task's scope: tools, with commas.")] = None,
    user: Annotated[str | None, Option(help="The end user's id, or {id, claims} as JSON.")] = None,
    case: Annotated[str | None, Option(help="Explain this test, earlier calls and all.")] = None,
) -> None:
    """Show each check of one decision. With no call given, show a table of who may do what."""
    from maf_gateway.policy.diagnostics import unknown
    from maf_gateway.policy.tooling.cases import Case, read_cases
    from maf_gateway.policy.tooling.explain import explain_case
    from maf_gateway.policy.tooling.permissions import Permission, permissions
    from maf_gateway.policy.tooling.source_map import SourceMap

    logging.disable()
    written = SourceMap(path)
    if case is not None:
        cases = {found.name: found for found, _ in read_cases(written)}
        if (asked := cases.get(case)) is None:
            raise SetupError(unknown("test", case, cases))
    elif agent is not None and (tool is not None or model is not None):
        call: dict[str, Any] = (
            {"tool": tool} if model is None else {"model": model, "prompt": prompt}
        )
        if writes is not None:
            call["writes"] = writes.replace(",", " ").split()
        try:
            stated = user if user and user.startswith("{") else None
            call["user"] = user
            for key, text in (("arguments", arguments), ("result", result), ("user", stated)):
                if text is not None:
                    call[key] = jsondata.parse(text.encode(), written.policy.limits.max_depth)
            asked = Case(name="", agent=agent, request=request, expect="allow", **call)
        except ValueError:
            message = """--arguments is a JSON object, as in '{"id": 7}', and --result is JSON"""
            raise BadParameter(f"{message}, as is a --user with claims") from None
    else:
        policy = written.policy
        named = ("agent", agent, policy.agents), ("tool", tool, policy.tools)
        for what, name, known in (*named, ("model", model, policy.models)):
            if name is not None and name not in known:
                raise SetupError(unknown(what, name, known))
        rows = asyncio.run(permissions(written, agent, tool or model))
        print_columns([[name.replace("_", " ").upper() for name in Permission._fields], *rows])
        return
    trace, outcome = asyncio.run(explain_case(written, asked))
    print_columns(trace)
    print(f"\nDecision: {outcome}")


def schema() -> None:
    """Print the policy format as JSON Schema, for an editor's completion."""
    from maf_gateway.policy.tooling.editor_schema import editor_schema

    print(json.dumps(editor_schema(), indent=1))


def print_columns(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """A row stays on one line, for grep. Control characters are escaped."""
    cells = [[text if text.isprintable() else ascii(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
