"""CEL expressions, checked at load against the schemas of the data that they will see."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import getitem
from types import ModuleType
from typing import Any, NamedTuple

from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown

# The package imports its own interactive shell, which would cost every gateway 13 MB and 0.2 s.
sys.modules.setdefault("cel.cli", ModuleType("cel.cli"))
import cel  # noqa: E402
from cel.stdlib import STDLIB_FUNCTIONS  # noqa: E402

# The parser recurses natively, so depth must be refused before it is tried.
MAX_BRACKETS = 32
MAX_OPERATORS = 256

_BUILT_IN = {
    "bytes", "contains", "double", "duration", "dyn", "endsWith", "getDate", "getDayOfMonth",
    "getDayOfWeek", "getDayOfYear", "getFullYear", "getHours", "getMilliseconds", "getMinutes",
    "getMonth", "getSeconds", "int", "matches", "size", "startsWith", "string", "timestamp", "type",
    "uint",
}  # fmt: skip
_EXTENSIONS: dict[str, Callable[..., Any]] = {
    name: STDLIB_FUNCTIONS[name]
    for name in ("lowerAscii", "max", "min", "split", "sum", "trim", "upperAscii")
}
_TYPE_NAMES = {"bool", "bytes", "double", "int", "list", "map", "null_type", "string", "uint"}

_STRING = r"""[rR](?:'[^']*'|"[^"]*")|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_STEP = re.compile(r"""\s*\.\s*(\w++)(?!\s*\()|\[['"]([^'"\\]+)['"]\]|\[\d+\]""")
_MENTION = re.compile(rf"{_STRING}|(?<![\w.])(?P<root>\w++)(?P<steps>(?:{_STEP.pattern})*)")
_ASKING = re.compile(r"\b(has|size)\s*\(\s*$")
_LOOP_VARIABLE = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|filter|map)\s*\(\s*(\w+)")
_PATTERN = re.compile(rf"\bmatches\s*\(\s*({_STRING})\s*\)")


class EvaluationError(Exception):
    """Its message is the kind of error alone, since the library's own can quote a value."""


@dataclass(frozen=True, slots=True)
class Expression:
    source: str
    program: cel.Program
    variables: tuple[str, ...]
    functions: Mapping[str, Callable[..., Any]]
    path: tuple[str, ...]
    """Set for a plain field, which is read directly: CEL would round a very long number."""

    def evaluate(self, scope: Mapping[str, Any]) -> Any:
        try:
            if self.path:
                return reduce(getitem, self.path, scope)
            context = {name: scope[name] for name in self.variables if name in scope}
            return self.program.execute({**context, **self.functions})
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # A panic in the native library is not an Exception.
            raise EvaluationError(type(error).__name__) from None


def compile_expression(
    source: str, place: Place, scope: Mapping[str, Sequence[Schema | None]]
) -> Expression | None:
    """`scope` gives, for each variable, every schema that its value may have."""
    if _too_complex(source):
        place.error(f"the expression is past {MAX_BRACKETS} levels or {MAX_OPERATORS} operators")
        return None
    try:
        program = cel.compile(source)
    except ValueError as error:
        place.error("not valid CEL: " + str(error).partition("ERROR: ")[2].partition("\n")[0])
        return None

    known = {*scope, *_TYPE_NAMES, *_LOOP_VARIABLE.findall(source)}
    for name in program.variables():
        if name not in known and not name.startswith("@"):
            hint = f"; for the text itself, write \"'{name}'\"" if source.strip() == name else ""
            place.error(unknown("variable", name, scope) + hint)
    functions = {name for name in program.functions() if name.isidentifier()}
    for name in functions - _BUILT_IN - _EXTENSIONS.keys():
        place.error(unknown("function", name, {*_BUILT_IN, *_EXTENSIONS}))
    _check_fields(source, place, scope)
    _check_patterns(source, place)
    path = tuple(source.strip().split("."))
    return Expression(
        source,
        program,
        tuple(name for name in program.variables() if name in scope),
        {name: _EXTENSIONS[name] for name in functions & _EXTENSIONS.keys()},
        path if path[0] in scope and all(map(str.isidentifier, path)) else (),
    )


class Reading(NamedTuple):
    """A variable, or a field of one, that an expression mentions."""

    root: str
    path: tuple[str, ...]
    within: str
    """`has` or `size` where that is all that is asked of it, and else empty."""


@lru_cache(maxsize=4096)
def readings(source: str) -> tuple[Reading, ...]:
    found = []
    for match in _MENTION.finditer(source):
        if root := match["root"]:
            before = _ASKING.search(source, 0, match.start())
            after = source[match.end() :].lstrip()
            within = before[1] if before and after.startswith(")") else ""
            within = "size" if after.startswith(".size()") else within
            found.append(Reading(root, _path(match["steps"]), within))
    return tuple(found)


def _path(steps: str) -> tuple[str, ...]:
    return tuple(dot or key for dot, key in _STEP.findall(steps) if dot or key)


def _too_complex(source: str) -> bool:
    code = re.sub(_STRING, "''", source)
    depth = 0
    for character in code:
        depth += (character in "([{") - (character in ")]}")
        if depth > MAX_BRACKETS:
            return True
    return len(re.findall(r"[-+*/%!?<>.\[]|&&|\|\||==|\bin\b", code)) > MAX_OPERATORS


def _check_fields(source: str, place: Place, scope: Mapping[str, Sequence[Schema | None]]) -> None:
    for selection in _MENTION.finditer(source):
        if schemas := scope.get(selection["root"]):
            path = list(_path(selection["steps"]))
            reasons = [schema and schema.misspelling(path) for schema in schemas]
            if all(reasons):
                best = max(map(str, reasons), key=lambda reason: "did you mean" in reason)
                place.error(f"in {selection[0]}: {best}")


def _check_patterns(source: str, place: Place) -> None:
    for pattern in _PATTERN.findall(source):
        try:
            cel.evaluate(f"''.matches({pattern})")
        except (RuntimeError, ValueError):
            place.error(f"{pattern} is not a valid pattern; close or escape its brackets")
