"""The policy format as JSON Schema, for editors. `check` is stricter, and authoritative."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pydantic import create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from maf_gateway.policy.load.sections import FORMAT_VERSION, LISTS, SETTINGS
from maf_gateway.policy.schema import coercion
from maf_gateway.policy.schema.spec import Spec
from maf_gateway.policy.tooling.cases import Case

_NULL = {"type": "null"}
_GROUP = {"type": "object", "required": ["group"], "maxProperties": 1}
_TEXT = {"type": "string"}


def _in_any_case(schema: JsonSchemaValue) -> JsonSchemaValue:
    """The choices are offered as they are, and accepted in any letter case."""
    if not (words := schema.get("enum")):
        return schema
    either = ("".join(f"[{c}{c.upper()}]" if c.isalpha() else c for c in word) for word in words)
    return {"anyOf": [schema, {"type": "string", "pattern": f"^({'|'.join(either)})$"}]}


def _level(_: JsonSchemaValue) -> JsonSchemaValue:
    offered = {"enum": [*(f"L{n}" for n in range(1, 6)), *range(1, 6)]}
    return {"anyOf": [offered, {"type": "string", "pattern": "^[Ll]?[1-5]$"}]}


_WIDENED: dict[object, Callable[[JsonSchemaValue], JsonSchemaValue]] = {
    coercion.fold: _in_any_case,
    coercion.level: _level,
    coercion.listed: lambda many: {"anyOf": [many, many["items"], _NULL]},
    coercion.expression: lambda text: {"anyOf": [text, {"type": ["number", "boolean"]}]},
    coercion.group_reference: lambda text: {"anyOf": [text, _GROUP]},
    coercion.approver: lambda full: {"anyOf": [full, {"type": ["string", "number"]}]},
    coercion.placement: lambda full: {"anyOf": [full, _TEXT]},
    coercion.field_path: lambda full: {"anyOf": [full, {"type": ["string", "number"]}]},
    coercion.defaults: lambda full: {"anyOf": [full, _NULL]},
    coercion.keyed: lambda full: {
        "anyOf": [full, _TEXT, {"type": "array", "items": {"anyOf": [full, _TEXT]}}, _NULL]
    },
    coercion.off: lambda modes: {"anyOf": [_in_any_case(modes), {"const": False}]},
}


class _AsWritten(GenerateJsonSchema):
    def function_before_schema(
        self, schema: core_schema.BeforeValidatorFunctionSchema
    ) -> JsonSchemaValue:
        inner = super().function_before_schema(schema)
        widen = _WIDENED.get(schema["function"]["function"])
        return widen(inner) if widen else inner

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number"]}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def editor_schema() -> dict[str, Any]:
    lists: dict[str, Any] = {**LISTS, "tests": Case}
    sections: dict[str, Any] = {
        **{name: (list[kind] | None, None) for name, kind in lists.items()},  # type: ignore[valid-type]
        **{name: (kind | None, None) for name, kind in SETTINGS.items()},
        "version": (int, FORMAT_VERSION),
        "workflows": (Any, None),
    }
    file = create_model("MAF policy", __base__=Spec, **sections)
    written = file.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **written}
