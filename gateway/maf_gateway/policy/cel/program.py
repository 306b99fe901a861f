"""Evaluates a syntax tree in the library, passing only the fields that the expression reads."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import cel_expr_python.cel as cel
from google.protobuf.message import DecodeError

from maf_gateway.policy.cel.comparisons import direct_test
from maf_gateway.policy.cel.functions import ADDED, GETTERS, IN_PYTHON, REPLACEMENTS
from maf_gateway.policy.cel.tree import TOO_DEEP, Node, NotCel, parse, serialize
from maf_gateway.policy.cel.values import from_cel, to_cel

# The library ends an evaluation at this many iterations, and offers no setting for it. Its `map`
# and `filter` also copy their result for each item. So a long list is run in slices.
_ITERATION_BUDGET = 10_000
_MOST_ITEMS_COPIED = 64

# The library reads a tree through protobuf, which refuses one that is more than 48 nodes high.
_MAX_PIECE_HEIGHT = 20

# An error is named by the start of the library's message.
_KINDS = {
    "NOT_FOUND": "KeyError",
    "UNKNOWN: No value": "KeyError",
    "UNKNOWN: Index": "IndexError",
    "UNKNOWN: No matching": "TypeError",
    "OUT_OF_RANGE: integer overflow": "OverflowError",
    "INVALID_ARGUMENT: divide": "ZeroDivisionError",
    "INVALID_ARGUMENT: modulus": "ZeroDivisionError",
}


class EvaluationError(Exception):
    """The message names only the kind of error, because the library's message can quote a value."""


class Reading(NamedTuple):
    """A variable, or a field of one, that an expression mentions."""

    root: str
    path: tuple[str, ...]
    within: str
    """This is `has` or `size` if the field is only passed to that function, and otherwise empty."""

    def read(self, scope: Mapping[str, Any]) -> Any:
        value = scope[self.root]
        for step in self.path[:-1] if self.within == "has" else self.path:
            value = value[step]
        if self.within == "has":
            return self.path[-1] in dict.keys(value)
        if self.within == "size":
            return len(value.encode() if isinstance(value, str) else value)
        return value


def _declare(name: str, function: Callable[..., Any] | None) -> cel.FunctionDecl:
    impl: Any = function and (lambda arguments: to_cel(function(*arguments)))
    return cel.FunctionDecl(name, [cel.Overload(name, cel.Type.DYN, [cel.Type.LIST], impl=impl)])


_FUNCTIONS = [*(_declare(*named) for named in IN_PYTHON.items()), _declare("sliced", None)]
_ENV = cel.NewEnv(extensions=[cel.CelExtension("maf", _FUNCTIONS)])


class _Loop(NamedTuple):
    """A loop compiled as its own program. It reads `slice` and returns its accumulator."""

    compiled: cel.Expression
    start: Node
    slice_length: int
    outer: tuple[str, ...]
    """The variables of enclosing loops that this loop reads."""


class Program:
    def __init__(self, tree: Node, variables: Collection[str]) -> None:
        self._variables = variables
        self._loops: list[_Loop] = []
        self._longest = _longest_slice(tree)
        self.inputs: dict[Reading, str] = {}
        """The library converts a variable in full, so each field gets a variable of its own."""
        rewritten = self._rewrite(tree, ())
        self._compiled, self._direct = _compile(_flatten(rewritten)), direct_test(rewritten)

    def run(self, scope: Mapping[str, Any]) -> Any:
        data = {}
        for reading, name in self.inputs.items():
            try:
                data[name] = to_cel(reading.read(scope))
            except (LookupError, OverflowError, RecursionError, TypeError, ValueError):
                # The library reports an error where the variable is used. || and && can absorb it.
                continue
        if self._direct:
            try:
                return self._direct(data)
            except (KeyError, TypeError):
                pass
        value = self._evaluate(self._compiled, data)
        return value if type(value) is bool else from_cel(value)

    def _evaluate(self, compiled: cel.Expression, data: dict[str, Any]) -> Any:
        functions = []
        if self._loops:
            run_loop = partial(self._sliced, data)
            functions.append(cel.Function("sliced", [cel.Type.LIST], False, run_loop))
        result = compiled.eval(None, data, functions)
        value = result.plain_value()
        if isinstance(value, str) and result.type() == cel.Type.ERROR:
            kinds = (kind for start, kind in _KINDS.items() if value.startswith(start))
            raise EvaluationError(next(kinds, "RuntimeError"))
        return value

    def _sliced(self, data: dict[str, Any], arguments: list[Any]) -> Any:
        """Runs a loop on each slice of its items in turn, and combines the results."""
        number, items, *outer = arguments
        loop = self._loops[number]
        if not isinstance(items, list | dict):
            raise TypeError
        items = to_cel(list(items))
        data = data | dict(zip(loop.outer, to_cel(outer), strict=True))
        results, failure = [], None
        for at in range(0, len(items), loop.slice_length):
            data["slice"] = items[at : at + loop.slice_length]
            try:
                results.append(self._evaluate(loop.compiled, data))
            except EvaluationError as error:
                if loop.start.name != "bool":
                    raise
                failure = error  # A later item may still decide the result.
                continue
            if loop.start.name == "bool" and results[-1] != loop.start.value:
                return results[-1]
        if failure:
            raise failure
        if loop.start.kind == "list":
            return to_cel([item for result in results for item in result])
        return loop.start.value if loop.start.name == "bool" else sum(results)

    def _rewrite(self, node: Node, outer: tuple[str, ...]) -> Node:
        if reading := self._reading(node):
            return Node("name", self.inputs.setdefault(reading, f"#{len(self.inputs)}"))
        if node.kind == "loop":
            return self._rewrite_loop(node, outer)
        node = node._replace(parts=tuple(map(self._rewrite, node.parts, repeat(outer))))
        if node.function in ADDED:
            return _in_python(node.name, *node.parts)
        if node.function in GETTERS and len(node.parts) == 2:
            return node._replace(parts=(node.parts[0], _in_python("zone", node.parts[1])))
        name = node.name if node.kind == "call" or node.function == "size" else ""
        if name in REPLACEMENTS and len(node.parts) == 1:
            return _let("x", node.parts[0], REPLACEMENTS[name])
        return node

    def _rewrite_loop(self, node: Node, outer: tuple[str, ...]) -> Node:
        items = self._rewrite(node.parts[0], outer)
        start, *body, result = map(
            _flatten, map(self._rewrite, node.parts[1:], repeat((*outer, node.name)))
        )

        def over(name: str) -> Node:
            return node._replace(parts=(Node("name", name), start, *body, Node("name", node.value)))

        used = {part.name for part in over("x").walk() if part.kind == "name"}
        length = min(self._longest, _MOST_ITEMS_COPIED) if start.kind == "list" else self._longest
        loop = _Loop(_compile(over("slice")), start, length, tuple(used.intersection(outer)))
        arguments = (Node("name", name) for name in ("x", *loop.outer))
        run = _in_python("sliced", Node("literal", "int", value=len(self._loops)), *arguments)
        self._loops.append(loop)
        # A short list is run in place, unless the loop would make the enclosing tree too high.
        if over("x").height() < _MAX_PIECE_HEIGHT - 5:
            run = parse(f"size(x) <= {length} ? a : b").fill({"a": over("x"), "b": run})
        return result.fill({node.value: _let("x", items, run)})

    def _reading(self, node: Node) -> Reading | None:
        path: list[str] = []
        within = ""
        if node.kind == "has":
            within, path, node = "has", [node.name], node.parts[0]
        elif node.function == "size" and len(node.parts) == 1:
            within, node = "size", node.parts[0]
        while (key := node.key) is not None:
            path.insert(0, key)
            node = node.parts[0]
        if node.kind == "name" and node.name in self._variables:
            return Reading(node.name, tuple(path), within)
        return None


def _compile(tree: Node) -> cel.Expression:
    try:
        return _ENV.deserialize(serialize(tree))
    except (DecodeError, RuntimeError):
        raise NotCel(TOO_DEEP) from None


def _in_python(function: str, *arguments: Node) -> Node:
    return Node("call", function, (Node("list", parts=arguments),))


def _let(name: str, value: Node, body: Node) -> Node:
    """Builds the empty loop that `cel.bind` expands to. The value is computed on its first use."""
    never = Node("literal", "bool", value=False)
    return Node("loop", "#unused", (Node("list"), value, never, Node("name", name), body), name)


def _flatten(tree: Node) -> Node:
    """Makes a high tree lower by binding its inner pieces to names."""
    pieces: dict[str, Node] = {}

    def cut(node: Node) -> Node:
        # The parts of a loop after its first two use its variables, so they must stay inside it.
        movable = 2 if node.kind == "loop" else len(node.parts)
        node = node._replace(parts=(*map(cut, node.parts[:movable]), *node.parts[movable:]))
        if node.height() < _MAX_PIECE_HEIGHT:
            return node
        name = f"%{len(pieces)}"
        pieces[name] = node
        return Node("name", name)

    tree = cut(tree)
    for name, piece in reversed(pieces.items()):
        tree = _let(name, piece, tree)
    return tree


def _longest_slice(tree: Node) -> int:
    """Returns the slice length at which all the loops together stay within the iteration budget."""
    depths = list(_loop_depths(tree, 1)) or [1]
    return int(((_ITERATION_BUDGET - 1) / len(depths)) ** (1 / max(depths)))


def _loop_depths(node: Node, depth: int) -> Iterator[int]:
    if node.kind == "loop":
        yield depth
    for index, part in enumerate(node.parts):
        yield from _loop_depths(part, depth + (node.kind == "loop" and index > 0))
