"""The format of a policy's `tests`, and reading them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from maf_gateway import jsondata
from maf_gateway.errors import Code, Decision, SetupError
from maf_gateway.policy.diagnostics import Diagnostic, Place, PolicyError, unknown
from maf_gateway.policy.load.files import policy_files, read_documents
from maf_gateway.policy.load.sections import Placed, Sections, check_entry
from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.coercion import Count, Folded, Many, Selector
from maf_gateway.policy.schema.spec import Spec
from maf_gateway.policy.tooling.source_map import SourceMap

DECISIONS = ("allow", "hold", "deny")


def _outcome(word: str) -> str:
    if word not in DECISIONS and word.upper() not in Code.__members__:
        raise ValueError("write allow, hold, deny, or an error code such as ERR702")
    return word if word in DECISIONS else word.upper()


Outcome = Annotated[
    Folded[str], AfterValidator(_outcome), Field(examples=[*DECISIONS, *Code.__members__])
]


class CaseCall(Spec):
    """A call of a `tool`, a hand-off to a `target`, or a `prompt` for a `model`."""

    agent: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    result: Any = None
    results: dict[str, Any] = {}
    target: str | None = None
    payload: Any = None
    model: str | None = None
    prompt: str = ""
    checks: dict[str, Folded[Decision]] = {}
    approved: bool = False
    expect: Outcome = "allow"

    def answers(self) -> dict[str, Any]:
        given = self.tool and "result" in self.model_fields_set
        return self.results | ({str(self.tool): self.result} if given else {})


class Earlier(CaseCall):
    times: Annotated[Count, Field(le=1000)] = 1


class CaseUser(Spec):
    id: str
    claims: dict[str, Any] = {}


def _user(written: Any) -> Any:
    return {"id": written} if isinstance(written, str | int) else written


class Case(CaseCall):
    name: str
    agent: str
    user: Annotated[CaseUser, BeforeValidator(_user)] | None = None
    expect: Outcome
    request: Any = None
    writes: Many[Selector] | None = None
    earlier: Many[Earlier] = []
    rule: str | None = None
    hidden: Many[str] = []


def read_cases(written: SourceMap, others: Sequence[Path] = ()) -> list[Placed[Case]]:
    """Those in the policy's own files, and those in `others`. Raises with every error."""
    errors: list[Diagnostic] = []
    sections = Sections()
    try:
        files = [file for path in others for file in policy_files(path)]
    except OSError as error:
        raise SetupError(f"Cannot list {error.filename}: {error.strerror}.") from None
    own = {file.resolve() for file in policy_files(written.path)}
    for file in files:
        if file.resolve() not in own:
            for document, place in read_documents(file, errors, errors):
                sections.add(document, place)
    cases: list[Placed[Case]] = []
    for listed, at in (*written.tests, *sections.tests):
        cases += _cases(listed, Place(at.file, at.line, at.node, errors), written.policy)
    if errors:
        raise PolicyError(errors)
    return cases


def _cases(listed: Any, place: Place, policy: Policy) -> Iterator[Placed[Case]]:
    if not isinstance(listed, list | None):
        place.error("'tests' is a list; start each entry with '- '")
        return
    for index, entry in enumerate(listed or ()):
        here = place / index
        if case := check_entry(Case, entry, here):
            _check_names(case, here, policy)
            for number, earlier in enumerate(case.earlier):
                _check_names(earlier, here / "earlier" / number, policy)
            rules = [rule.name for rule in (*policy.rules, *(c.trigger for c in policy.checks))]
            if case.rule is not None and case.rule not in rules:
                (here / "rule").error(unknown("rule", case.rule, rules))
            try:
                policy.expand_tools(case.writes or ())
            except ValueError as error:
                (here / "writes").error(str(error))
            try:
                jsondata.encode(entry)
            except (TypeError, ValueError):
                here.error("it holds a value that JSON cannot; put odd keys in quotes")
            yield Placed(case, here)


def _check_names(spec: CaseCall, place: Place, policy: Policy) -> None:
    """A misspelt name is refused too, and so would pass any case that expects a denial."""
    if [spec.tool, spec.target, spec.model].count(None) != 2:
        place.error("give a 'tool' to call, a 'target' for a payload, or a 'model' for a prompt")
    checks = [check.spec.name for check in policy.checks]
    for key, what, name, known, meant in (
        ("agent", "agent", spec.agent, policy.agents, spec.expect == "ERR701"),
        ("target", "agent", spec.target, policy.agents, False),
        ("model", "model", spec.model, policy.models, False),
        ("tool", "tool", spec.tool, policy.tools, spec.expect == "ERR711"),
        *(("checks", "check", name, checks, False) for name in spec.checks),
        *(("results", "tool", name, policy.tools, False) for name in spec.results),
    ):
        if name is not None and name not in known and not meant:
            (place / key).error(unknown(what, name, known))
