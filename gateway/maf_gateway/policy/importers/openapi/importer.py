"""Imports a document: drafts a tool for each operation, and keeps those that the loader takes."""

from __future__ import annotations

import bisect
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.compile.credentials import REFERENCE, compile_template
from maf_gateway.policy.compile.endpoints import split_address
from maf_gateway.policy.diagnostics import Place, PolicyError
from maf_gateway.policy.importers.agents import NewAgent, who_is_granted
from maf_gateway.policy.importers.openapi.document import (
    CHARACTERS_A_VALUE,
    IMPORT_A_PART,
    Document,
    Unsupported,
    count_values,
    measure,
    prose,
    quoted,
)
from maf_gateway.policy.importers.openapi.headers import given_headers
from maf_gateway.policy.importers.openapi.operations import Operation, select_operations
from maf_gateway.policy.importers.openapi.reading import read_openapi
from maf_gateway.policy.importers.openapi.security import Security
from maf_gateway.policy.importers.openapi.tools import (
    Service,
    is_origin,
    server_of,
    tool_entry,
    tool_name,
)
from maf_gateway.policy.importers.openapi.wire import path_shape
from maf_gateway.policy.importers.round_trips import as_written
from maf_gateway.policy.importers.writing import dump, safe_name
from maf_gateway.policy.load.files import MAX_DEPTH, MAX_FILE_BYTES
from maf_gateway.policy.model import Policy
from maf_gateway.policy.schema.coercion import MediaRange

MAX_POLICY_VALUES = 500_000

# The loader reports errors of form before errors of meaning, so one round may not show them all.
_LOADING_ROUNDS = 4
_MOST_NAMES_LISTED = 8


@dataclass(frozen=True)
class Draft:
    operation: Operation
    entry: dict[str, Json]
    variables: dict[str, str]
    notes: list[str]
    refuses_binary: bool


@dataclass
class Imported:
    title: str
    tools: list[Draft] = field(default_factory=list)
    skipped: list[tuple[Operation, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    policy: str = ""

    def variables(self) -> dict[str, str]:
        return {name: holds for tool in self.tools for name, holds in tool.variables.items()}

    def report(self) -> list[str]:
        total = len(self.tools) + len(self.skipped)
        lines = [f"Imported {len(self.tools)} of {total} operations from {quoted(self.title)}."]
        sections = {
            "Set these environment variables:": [f"{k}: {v}" for k, v in self.variables().items()],
            "Warnings:": [*self.warnings, *self._binary_warning()],
            "Skipped:": [f"{operation}: {reason}" for operation, reason in self.skipped],
            "Where a tool differs from the document:": [
                f"{tool.entry['name']}: {note}" for tool in self.tools for note in tool.notes
            ],
        }
        for heading, entries in sections.items():
            lines += [heading, *(f"  {entry}" for entry in entries)] if entries else []
        return lines

    def _binary_warning(self) -> list[str]:
        if not (names := [tool.entry["name"] for tool in self.tools if tool.refuses_binary]):
            return []
        more = len(names) - _MOST_NAMES_LISTED
        return [
            "Binary files cannot be scanned, so these tools refuse them: "
            f"{', '.join(names[:_MOST_NAMES_LISTED])}{f' and {more} more' * (more > 0)}.",
            "To allow a type, add --binary-type 'image/*', or set 'binary_types' on a tool.",
        ]


def import_openapi(
    file: Path,
    base_url: str,
    *,
    service: str | None = None,
    prefix: str = "",
    tags: Sequence[str] = (),
    operations: Sequence[str] = (),
    headers: Sequence[str] = (),
    binary_types: Sequence[str] = (),
    agent: NewAgent | None = None,
) -> Imported:
    base_url = _checked_base_url(base_url)
    for option, value, most in (("--service", service, 64), ("--prefix", prefix or None, 32)):
        if value is not None and not re.fullmatch(rf"(?a)[^\W_][\w-]{{0,{most - 1}}}", value):
            raise SetupError(
                f"{option} takes up to {most} ASCII letters, digits, _ or -, and starts with a "
                "letter or digit."
            )
    document = Document(read_openapi(file))
    info = document.root.get("info")
    title = prose(info.get("title") if isinstance(info, dict) else None)
    service = service or safe_name("-".join(re.findall("[a-z0-9]+", title.lower())) or "api", ())
    imported = Imported(title or "an untitled document")
    chosen = select_operations(document, tags, operations)
    security = Security(document, service, given_headers(headers, service))
    allowed = checked_binary_types(binary_types)
    _draft(imported, document, chosen, Service(service, base_url, prefix, allowed), security)
    imported.warnings = [*_base_path_warning(document, base_url), *security.warnings()]
    for _ in range(_LOADING_ROUNDS):
        if not imported.tools:
            raise SetupError("\n".join(imported.report()))
        if _loads(imported):
            _write(imported, agent)
            return imported
    raise SetupError("\n".join([*imported.report(), "The rest still does not load."]))


def _checked_base_url(written: str) -> str:
    base_url, place = written.strip().rstrip("/"), Place(Path(), 1, None, [])
    compile_template(base_url, place, resolve=False)
    split_address(base_url, place)
    if re.search(r"[?{}\s]", REFERENCE.sub("", base_url)) or not base_url.isprintable():
        place.error("it takes no query, space or {variable}")
    if place.errors:
        raise SetupError(f"--base-url: {place.errors[0].message}")
    return base_url


def checked_binary_types(written: Sequence[str]) -> list[str]:
    try:
        return TypeAdapter(list[MediaRange]).validate_python(list(written))
    except ValidationError:
        raise SetupError("--binary-type takes a type such as image/png, image/* or */*.") from None


def _base_path_warning(document: Document, base_url: str) -> list[str]:
    path = re.sub(r"^[^/]*//[^/]*", "", server_of(document.root) or "").rstrip("/")
    if not (path.startswith("/") and is_origin(base_url)):
        return []
    return [
        f"The document's paths follow {quoted(path)}, and --base-url has no path. "
        "If calls get 404, add that path to --base-url."
    ]


def _draft(
    imported: Imported,
    document: Document,
    operations: list[Operation],
    service: Service,
    security: Security,
) -> None:
    names: set[str] = set()
    routes: dict[tuple[str, str, str], Operation] = {}
    # Of the operations that differ only in their suffix, one that has none gets the plain route.
    plain: dict[tuple[str, str], str] = {}
    for operation in sorted(operations, key=lambda one: bool(one.suffix)):
        plain.setdefault((operation.method, path_shape(operation.path)), operation.suffix)
    written = characters = 0
    for operation in operations:
        document.start_operation()
        try:
            if operation.error:
                raise Unsupported(operation.error)
            credentials = security.credentials(operation)
            route = operation.method, path_shape(operation.path)
            shares_path = plain[route] != operation.suffix
            entry = tool_entry(document, operation, service, credentials, shares_path=shares_path)
            size, depth = measure(entry)
            if depth > MAX_DEPTH - 2:
                raise Unsupported(f"its policy would nest deeper than {MAX_DEPTH} levels")
            twin = routes.setdefault((*route, operation.suffix), operation)
            if twin is not operation:
                raise Unsupported(f"no request can tell it from {twin.address}")
        except Unsupported as reason:
            imported.skipped.append((operation, str(reason)))
            continue
        notes = list(document.notes)
        if (written := written + count_values(entry)) > MAX_POLICY_VALUES:
            raise SetupError(
                f"The policy would hold over {MAX_POLICY_VALUES:,} values. {IMPORT_A_PART}"
            )
        # This low estimate spares the work of writing a file that the loader would refuse.
        characters += (size + measure(notes)[0]) * CHARACTERS_A_VALUE // 2
        if characters > MAX_FILE_BYTES:
            raise SetupError(
                f"The policy would be over {MAX_FILE_BYTES // 2**20} MiB. {IMPORT_A_PART}"
            )
        names.add(name := tool_name(operation, service.prefix, names))
        entry = {"name": name} | entry
        imported.tools.append(
            Draft(operation, entry, credentials.variables, notes, document.refuses_binary)
        )


def _write(imported: Imported, agent: NewAgent | None = None) -> None:
    tools = [tool.entry for tool in imported.tools]
    advice = f"{who_is_granted(agent)} Review each tool, its level and its description."
    agents = agent.section(tools) if agent else {}
    imported.policy = dump({"tools": tools} | agents, [*imported.report(), advice])


def _add_restores(imported: Imported, loaded: Policy) -> None:
    for tool in imported.tools:
        inferred = loaded.tools[tool.entry["name"]].restore
        written = inferred and as_written(inferred)
        # The loader can infer a pairing on arguments that the write lacks, but none can be written.
        if written and tool.entry["input_schema"]["properties"].keys() >= set(written["same"]):
            tool.entry["restore"] = written


def _loads(imported: Imported) -> bool:
    """Writes the policy and loads it as `check` does. Each tool with an error is skipped."""
    _write(imported)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "imported.yaml")
        file.write_text(imported.policy, encoding="utf-8")
        try:
            loaded = load_policy(file, resolve=False)
        except PolicyError as error:
            errors = error.errors
        else:
            _add_restores(imported, loaded)
            return True
    lines = enumerate(imported.policy.split("\n"), 1)
    starts = [number for number, line in lines if line.startswith("  - name:")]
    reasons: dict[int, str] = {}
    for problem in errors:
        if problem.line < starts[0]:
            raise SetupError(
                f"The policy would not load: {prose(problem.message)}. {IMPORT_A_PART}"
            )
        reasons.setdefault(bisect.bisect(starts, problem.line) - 1, prose(problem.message))
    imported.skipped += [
        (imported.tools[index].operation, f"its tool does not load: {reason}")
        for index, reason in reasons.items()
    ]
    imported.tools = [tool for index, tool in enumerate(imported.tools) if index not in reasons]
    return False
