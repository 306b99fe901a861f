"""CEL expressions, checked at load against the schemas of the data that they will see."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from maf_gateway.policy.cel import library
from maf_gateway.policy.cel.argument_types import argument_types
from maf_gateway.policy.cel.cost import Budget, CostExceeded, Paused
from maf_gateway.policy.cel.functions import ADDED, STANDARD
from maf_gateway.policy.cel.program import Program, Reading
from maf_gateway.policy.cel.tree import TYPE_NAMES, Node, NotCel, parse
from maf_gateway.policy.cel.values import EvaluationError
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown

__all__ = ["EvaluationError", "Expression", "Reading", "compile_expression"]

_Scope = Mapping[str, Sequence[Schema | None]]
_FUNCTIONS = {*STANDARD, *ADDED}


@dataclass(frozen=True, slots=True)
class Expression:
    source: str
    program: Program
    readings: tuple[Reading, ...]
    variables: tuple[str, ...]
    path: tuple[str, ...]
    """Set for a plain field, which is read directly: CEL would round a very long number."""
    arguments: frozenset[str] | None
    """The top-level arguments that it reads, or None if it reads `args` as a whole."""
    argument_types: Mapping[str, frozenset[str]]
    """The JSON types that it uses each top-level argument as, when it is a condition."""

    def evaluate(self, scope: Mapping[str, Any], budget: Budget) -> Any:
        try:
            return self.readings[0].read(scope) if self.path else self.program.run(scope, budget)
        except (CostExceeded, EvaluationError, Paused):
            raise
        except Exception as error:
            raise EvaluationError(type(error).__name__) from None


def compile_expression(source: str, place: Place, scope: _Scope) -> Expression | None:
    """`scope` gives, for each variable, every schema that its value may have."""
    try:
        tree = parse(source)
        program = Program(tree, tuple(scope))
    except NotCel as error:
        place.error(str(error))
        return None
    for message in dict.fromkeys([*_mistakes(tree, scope), *_misspelt_fields(tree, scope)]):
        place.error(message)
    readings = tuple(program.readings)
    in_args = [reading.path for reading in readings if reading.root == "args"]
    is_plain = readings and all(node.kind in ("field", "name") for node in tree.walk())
    return Expression(
        source,
        program,
        readings,
        tuple(dict.fromkeys(reading.root for reading in readings)),
        (readings[0].root, *readings[0].path) if is_plain else (),
        frozenset(path[0] for path in in_args) if all(in_args) else None,
        argument_types(tree),
    )


def _mistakes(tree: Node, scope: _Scope) -> Iterator[str]:
    for node in tree.walk():
        name = node.name
        if node.kind == "name" and not (name in scope or name in TYPE_NAMES or name[0] in "$@"):
            hint = f"; for the text itself, write \"'{name}'\"" if node is tree else ""
            yield unknown("variable", name, scope) + hint
        elif node.function.isidentifier() and name not in _FUNCTIONS:
            yield unknown("function", name, _FUNCTIONS)
        elif node.function == "matches" and node.parts and node.parts[-1].kind == "literal":
            pattern = node.parts[-1].value
            try:
                library.apply("''.matches({})", Budget(sys.maxsize), str(pattern))
            except EvaluationError:
                yield (
                    f"{pattern!r} is not a valid pattern; close or escape its brackets, "
                    "and keep to RE2's syntax"
                )


def _misspelt_fields(node: Node, scope: _Scope) -> Iterator[str]:
    path: list[str] = []
    while node.kind == "has" or node.key is not None or _is_item(node):
        if not _is_item(node):
            path.insert(0, node.name if node.key is None else node.key)
        node = node.parts[0]
    if node.kind == "name" and (schemas := scope.get(node.name)):
        reasons = [schema and schema.misspelling(path) for schema in schemas]
        if all(reasons):
            best = max(map(str, reasons), key=lambda reason: "did you mean" in reason)
            yield f"in {'.'.join([node.name, *path])}: {best}"
    for part in node.parts:
        yield from _misspelt_fields(part, scope)


def _is_item(node: Node) -> bool:
    return node.function == "_[_]" and node.parts[1][:2] == ("literal", "int")
