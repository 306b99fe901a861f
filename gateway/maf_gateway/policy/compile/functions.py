"""Finds Python functions in the tools folder, by parsing. Their code never runs in this process."""

from __future__ import annotations

import ast
import hashlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import decode_source
from pathlib import Path

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.signatures import Definition, Unsupported, schema_of
from maf_gateway.policy.diagnostics import Diagnostic, Place, closest_match
from maf_gateway.policy.load.files import function_files, functions_folder

MAX_SOURCE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Function:
    file: Path
    module: str
    definition: Definition

    @property
    def reference(self) -> str:
        return f"{self.module}.{self.definition.name}"

    @property
    def description(self) -> str:
        return ast.get_docstring(self.definition) or ""

    def schema(self, place: Place) -> Json:
        try:
            return schema_of(self.definition)
        except Unsupported as error:
            message = f"{error}; change it, or write input_schema at {place}"
            place.errors.append(Diagnostic(self.file, self.definition.lineno, message))
            return None


@dataclass(frozen=True)
class Library:
    sources: Mapping[str, str]
    """By path within the folder. The sandbox gets these, so it runs the code that was loaded."""
    functions: list[Function]
    unreadable: list[Diagnostic]
    digest: str
    _used: set[str] = field(default_factory=set)

    def find(self, name: str, place: Place, *, named: bool) -> Function | None:
        # The folder may be another program's, so its errors count once a tool looks there.
        place.errors.extend(self.unreadable)
        found = [f for f in self.functions if name in (f.definition.name, f.reference)]
        if (
            len(found) == 1
            and (top := found[0].module.partition(".")[0]) in sys.stdlib_module_names
        ):
            (place / "function").error(f"Python has a module '{top}' of its own; rename yours")
        elif len(found) == 1:
            self._used.add(found[0].reference)
            return found[0]
        elif found:
            choices = " or ".join(function.reference for function in found)
            (place / "function").error(f"several files define '{name}'; write function: {choices}")
        elif spelling := closest_match(name, (f.definition.name for f in self.functions)):
            (place / "function").error(f"unknown function '{name}'; did you mean '{spelling}'?")
        elif named:
            (place / "function").error(f"no file in tools/ defines a function '{name}'")
        elif not place.has_errors():
            place.error("'endpoint' is required, or 'command', 'steps', or a function in tools/")
        return None

    def unused(self) -> Iterator[Diagnostic]:
        for function in self.functions:
            definition = function.definition
            annotated = definition.returns or any(a.annotation for a in definition.args.args)
            if annotated and function.reference not in self._used:
                message = f"'{definition.name}' is no tool until policy gives it a permission_level"
                yield Diagnostic(function.file, definition.lineno, message)


def read_library(policy: Path) -> Library:
    sources: dict[str, str] = {}
    functions: list[Function] = []
    unreadable: list[Diagnostic] = []
    size = 0
    for file in function_files(policy):
        if (size := size + file.stat().st_size) > MAX_SOURCE_BYTES:
            unreadable.append(
                Diagnostic(file, 1, f"tools/ has over {MAX_SOURCE_BYTES} bytes of Python")
            )
            break
        path = file.relative_to(functions_folder(policy))
        try:
            sources[path.as_posix()] = source = decode_source(file.read_bytes())
            tree = ast.parse(source)
        except (MemoryError, RecursionError, SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
            unreadable.append(
                Diagnostic(file, line, f"not valid Python: {getattr(error, 'msg', error)}")
            )
            continue
        module = ".".join(path.with_suffix("").parts)
        functions += [
            Function(file, module, node)
            for node in tree.body
            if isinstance(node, Definition) and not node.name.startswith("_")
        ]
    return Library(
        sources, functions, unreadable, hashlib.sha256(repr(sources).encode()).hexdigest()
    )
