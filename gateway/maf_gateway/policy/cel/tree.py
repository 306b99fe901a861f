"""Reads the syntax tree of an expression from the library's serialized form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, Literal, NamedTuple

import cel_expr_python.cel as cel
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from maf_gateway.policy.cel.tokens import escape_raw_strings, operands, tokenize

_MAX_HEIGHT = 300
_TOO_DEEP = "the expression has too many levels; split it, or group a long chain in parentheses"
TYPE_NAMES = {
    "bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint",
    "google.protobuf.Duration", "google.protobuf.Timestamp",
}  # fmt: skip

# The library ships no classes for CEL's syntax.proto, so the needed fields are declared here.
_MESSAGES = {
    "ParsedExpr": {2: "Expr expr"},
    "Expr": {
        2: "int64 id", 3: "Constant literal", 4: "Ident ident", 5: "Select select", 6: "Call call",
        7: "List list", 8: "Struct map", 9: "Loop loop",
    },
    "Constant": {
        1: "int32 null", 2: "bool bool", 3: "int64 int", 4: "uint64 uint", 5: "double double",
        6: "string string", 7: "bytes bytes",
    },
    "Ident": {1: "string name"},
    "Select": {1: "Expr operand", 2: "string field", 3: "bool test_only"},
    "Call": {1: "Expr target", 2: "string function", 3: "repeated Expr args"},
    "List": {1: "repeated Expr elements"},
    "Struct": {1: "string message_name", 2: "repeated Entry entries"},
    "Entry": {1: "int64 id", 3: "Expr key", 4: "Expr value"},
    "Loop": {
        1: "string item", 2: "Expr range", 3: "string accumulator", 4: "Expr start",
        5: "Expr condition", 6: "Expr step", 7: "Expr result",
    },
}  # fmt: skip
_LOOP_PARTS = ("range", "start", "condition", "step", "result")
_PARSER = cel.NewEnv()


class NotCel(ValueError):
    pass


class Node(NamedTuple):
    """A method's first part is its receiver. A map's parts alternate between keys and values.

    A loop's parts are listed in `_LOOP_PARTS`. Its variable starts with `$` and its accumulator
    with `@`. No name in the source starts that way, so they cannot hide a policy's variable.
    """

    kind: Literal["literal", "name", "field", "has", "call", "method", "list", "map", "loop"]
    name: str = ""
    """The name of the variable, field or function, or the type of a literal."""
    parts: tuple[Node, ...] = ()
    value: Any = None
    """A literal's value, or the name of a loop's accumulator."""

    def walk(self) -> Iterator[Node]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def fill(self, names: Mapping[str, Node]) -> Node:
        """Returns the tree with each of these names replaced by its node."""
        if self.kind == "name":
            return names.get(self.name, self)
        return self._replace(parts=tuple(map(Node.fill, self.parts, repeat(names))))

    def height(self) -> int:
        return 1 + max(map(Node.height, self.parts), default=0)

    @property
    def function(self) -> str:
        return self.name if self.kind in ("call", "method") else ""

    @property
    def key(self) -> str | None:
        """Returns the field that `a.key` or `a['key']` selects."""
        if self.function == "_[_]" and self.parts[1][:2] == ("literal", "string"):
            return str(self.parts[1].value)
        return self.name if self.kind == "field" else None


def _parsed_expr() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="syntax.proto", package="cel.expr")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field = declaration.split()
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            label = "LABEL_REPEATED" if repeated else "LABEL_OPTIONAL"
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("cel.expr.ParsedExpr"))


_ParsedExpr = _parsed_expr()


def parse(source: str) -> Node:
    source = escape_raw_strings(source)
    with suppress(RecursionError):
        tree = _parse_whole(source, {}) or _parse_in_pieces(tokenize(source))
        if tree.height() <= _MAX_HEIGHT:
            return tree
    raise NotCel(_TOO_DEEP)


def _parse_in_pieces(tokens: list[str]) -> Node:
    """Parses each operand separately, and then the expression with a name in place of each."""
    pieces = {}
    for operand in reversed(operands(tokens)):
        if len(piece := tokens[operand]) > 1:
            name = f"__operand_{operand.start}__"
            pieces[name] = _parse_whole(" ".join(piece), {}) or _parse_in_pieces(piece)
            tokens[operand] = [name]
    if tree := _parse_whole(" ".join(tokens), pieces):
        return tree
    raise NotCel(_TOO_DEEP)


def _parse_whole(source: str, pieces: Mapping[str, Node]) -> Node | None:
    """Returns None past the parser's 32 levels or protobuf's 100. Neither limit can be set."""
    try:
        # The type checker would refuse `1 == 1.0` and `[1, 'a']`, which the runtime allows.
        serialized = _PARSER.compile(source, disable_check=True).serialize()
        parsed = _ParsedExpr.FromString(any_pb2.Any.FromString(serialized).value)
    except DecodeError:
        return None
    except TypeError:
        raise NotCel("not valid CEL: it holds half of a surrogate pair") from None
    except RuntimeError as error:
        first = str(error).partition("\n")[0]
        if "recursion limit exceeded" in first or isinstance(error, RecursionError):
            return None
        raise NotCel(f"not valid CEL: {first.partition('ERROR: ')[2] or first}") from None
    return _read(parsed.expr, pieces)


def _read(expr: Any, pieces: Mapping[str, Node]) -> Node:
    read = partial(_read, pieces=pieces)
    field, body = expr.ListFields()[-1]
    match field.name:
        case "literal":
            [(kind, value)] = body.ListFields()
            return Node("literal", kind.name, value=value)
        case "ident":
            return pieces.get(body.name, Node("name", body.name))
        case "select":
            operand = read(body.operand)
            outer = operand.parts[0] if operand.kind == "field" else Node("list")
            if (name := f"{outer.name}.{operand.name}.{body.field}") in TYPE_NAMES:
                return Node("name", name)
            return Node("has" if body.test_only else "field", body.field, (operand,))
        case "call" if body.HasField("target"):
            parts = tuple(map(read, [body.target, *body.args]))
            if body.function == "existsOne" and len(parts) == 3 and parts[1].kind == "name":
                loop = parse("x.exists_one(_, y)").fill({"x": parts[0], "y": parts[2]})
                return _loop(parts[1].name, loop.value, *loop.parts)
            return Node("method", body.function, parts)
        case "call":
            return Node("call", body.function, tuple(map(read, body.args)))
        case "list":
            return Node("list", parts=tuple(map(read, body.elements)))
        case "map" if body.message_name:
            raise NotCel(f"there is no message type '{body.message_name}'; write a map")
        case "map":
            pairs = ((entry.key, entry.value) for entry in body.entries)
            return Node("map", parts=tuple(read(part) for pair in pairs for part in pair))
    return _loop(body.item, body.accumulator, *(read(getattr(body, p)) for p in _LOOP_PARTS))


def _loop(item: str, accumulator: str, items: Node, *rest: Node) -> Node:
    renamed = (part.fill({item: Node("name", f"${item}")}) for part in rest)
    return Node("loop", f"${item}", (items, *renamed), accumulator)
