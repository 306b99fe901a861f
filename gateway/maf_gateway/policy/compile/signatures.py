"""The JSON Schema of a function's arguments, read from its annotations without running them."""

from __future__ import annotations

import ast
from contextlib import suppress

from maf_gateway.jsondata import Json

Definition = ast.FunctionDef | ast.AsyncFunctionDef

_PLAIN = {
    "str": "string", "int": "integer", "float": "number", "bool": "boolean", "None": "null",
    "list": "array", "List": "array", "Sequence": "array",
    "dict": "object", "Dict": "object", "Mapping": "object",
}  # fmt: skip
_SCALARS = (str, int, float, type(None))


class Unsupported(Exception):
    pass


def schema_of(function: Definition) -> Json:
    signature = function.args
    if signature.posonlyargs or signature.vararg or signature.kwarg:
        raise Unsupported("a tool takes named arguments, with no /, *args or **kwargs")
    missing: list[ast.expr | None] = [None] * (len(signature.args) - len(signature.defaults))
    defaults = [*missing, *signature.defaults, *signature.kw_defaults]
    properties, required = {}, []
    for argument, default in zip([*signature.args, *signature.kwonlyargs], defaults, strict=True):
        if argument.annotation is None:
            raise Unsupported(f"'{argument.arg}' has no annotation")
        properties[argument.arg] = schema = _schema(argument.annotation)
        if default is None:
            required.append(argument.arg)
        else:
            with suppress(Unsupported):
                schema["default"] = _scalar(default)
    closed = {"required": required, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def _schema(node: ast.expr) -> Json:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return {"anyOf": [_schema(node.left), _schema(node.right)]}
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        with suppress(SyntaxError):
            return _schema(ast.parse(node.value, mode="eval").body)
    generic, inner = node, []
    if isinstance(node, ast.Subscript):
        generic = node.value
        inner = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    name = ast.unparse(generic).rpartition(".")[2]
    match _PLAIN.get(name, name), inner:
        case "Any" | "object", [] if name not in _PLAIN:
            return {}
        case json_type, [] if name in _PLAIN:
            return {"type": json_type}
        case "array", [item]:
            return {"type": "array", "items": _schema(item)}
        case "object", [key, value] if ast.unparse(key) == "str":
            return {"type": "object", "additionalProperties": _schema(value)}
        case "Optional", [item]:
            return {"anyOf": [_schema(item), {"type": "null"}]}
        case "Union", [_, *_]:
            return {"anyOf": [_schema(item) for item in inner]}
        case "Literal", [_, *_]:
            return {"enum": [_scalar(item) for item in inner]}
        case "Annotated", [item, ast.Constant(value=str() as description)]:
            return _schema(item) | {"description": description}
    raise Unsupported(f"the annotation {ast.unparse(node)} has no JSON form")


def _scalar(node: ast.expr) -> Json:
    with suppress(TypeError, ValueError):
        if isinstance(value := ast.literal_eval(node), _SCALARS):
            return value
    raise Unsupported(f"{ast.unparse(node)} is not a plain value")
