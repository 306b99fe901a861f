"""Rewrites one schema's own keywords as JSON Schema 2020-12, with the meaning that vendors intend.

Read by the letter, these schemas would be invalid, or would refuse requests that the API takes.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress

from maf_gateway.jsondata import Json

_TYPES: dict[str, tuple[type, ...]] = {
    "array": (list,),
    "boolean": (bool,),
    "integer": (int,),
    "null": (type(None),),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}
_TYPE_ALIASES = {
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("decimal", "double", "float"), "number"),
    **dict.fromkeys(("date", "date-time", "datetime", "file", "str", "text", "uuid"), "string"),
    **dict.fromkeys(("dict", "map"), "object"),
    "bool": "boolean",
    "list": "array",
}
_LITERALS = {
    "exclusiveMaximum", "exclusiveMinimum", "maximum", "maxItems", "maxLength", "maxProperties",
    "minimum", "minItems", "minLength", "minProperties", "multipleOf", "nullable", "uniqueItems",
    "additionalProperties", "deprecated",
}  # fmt: skip
_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}

_TIME = r"([01]\d|2[0-4]):[0-5]\d(:[0-6]\d(\.\d+)?)?([Zz]|[+-]\d\d(:?\d\d)?)?"
# The validator holds these formats to their RFCs. Under the new name, a format is a hint to the
# model, and the pattern is the check.
_FORMATS = {
    "time": ("iso-time", f"^{_TIME}$"),
    "date-time": ("iso-date-time", rf"^\d{{4}}-(0\d|1[0-2])-[0-3]\d([Tt ]{_TIME})?$"),
    "duration": ("time-span", r"\d"),
    "uri": ("url", r"^\S*$"),
    "uuid": ("guid", "^[0-9A-Fa-f]{8}(-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}$"),
}
_JAVASCRIPT_LITERAL = re.compile(r"/(\^.*|.*\$)/([gimsu]*)")


def repaired(written: dict[str, Json]) -> dict[str, Json]:
    schema = {key: _literal(value) if key in _LITERALS else value for key, value in written.items()}
    for repair in (_type, _enum, _default, _numbers, _format, _pattern, _older_drafts):
        repair(schema)
    return schema


def type_name(written: str) -> str:
    return _TYPE_ALIASES.get(written.lower(), written.lower())


def _literal(value: Json) -> Json:
    """The number or boolean that a text spells, or else the value itself."""
    return json.loads(value) if isinstance(value, str) and _LITERAL.fullmatch(value) else value


def _types(schema: dict[str, Json]) -> list[Json]:
    written = schema.get("type")
    return written if isinstance(written, list) else [] if written is None else [written]


def _set_types(schema: dict[str, Json], names: list[str]) -> None:
    names = list(dict.fromkeys(names))
    schema["type"] = names[0] if len(names) == 1 else names


def _type(schema: dict[str, Json]) -> None:
    # In YAML, an unquoted null in a list of types is not text.
    listed = ["null" if name is None else name for name in _types(schema)]
    if not all(isinstance(name, str) for name in listed):
        return
    names = [type_name(name) for name in listed]
    if not names or {"any", ""} & {*names}:
        schema.pop("type", None)
    else:
        _set_types(schema, names)


def _known_types(schema: dict[str, Json]) -> list[str]:
    names = _types(schema)
    return names if all(isinstance(name, str) and name in _TYPES for name in names) else []


def _fits(value: Json, types: list[str]) -> bool:
    if type(value) is float and value.is_integer():
        value = int(value)
    return any(type(value) in _TYPES[name] for name in types)


def _retyped(value: Json, types: list[str]) -> list[Json]:
    """The value as one of these types, such as 5 for "5", if there is such a value."""
    forms = [value, _literal(value)]
    if isinstance(value, int | float):
        with suppress(ValueError):
            forms.append(json.dumps(value, allow_nan=False))
    return [form for form in forms if _fits(form, types)][:1]


def _enum(schema: dict[str, Json]) -> None:
    values, types = schema.get("enum"), _known_types(schema)
    if values == []:
        del schema["enum"]
    if not (isinstance(values, list) and types):
        return
    misfits = [value for value in values if not _fits(value, types)]
    if not misfits:
        return
    items = schema.get("items", {})
    if types == ["array"] and len(misfits) == len(values) and isinstance(items, dict):
        schema["items"] = {"enum": schema.pop("enum")} | items
        return
    # Either the type or the list is wrong, so both spellings are taken.
    schema["enum"] = [*values, *(form for value in misfits for form in _retyped(value, types))]
    kinds = {type(value) for value in misfits}
    _set_types(schema, [*types, *(name for name, of in _TYPES.items() if of[-1] in kinds)])


def _default(schema: dict[str, Json]) -> None:
    """A model copies a default, so one of the wrong type would be refused."""
    if "default" not in schema or not (types := _known_types(schema)):
        return
    if forms := _retyped(schema["default"], [*types, "null"] if is_nullable(schema) else types):
        schema["default"] = forms[0]
    else:
        del schema["default"]


def is_nullable(schema: dict[str, Json]) -> bool:
    return schema.get("nullable", schema.get("x-nullable")) is True


def _numbers(schema: dict[str, Json]) -> None:
    for exclusive, bound in _BOUNDS.items():
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if schema.get("multipleOf") == 0:
        del schema["multipleOf"]


def _format(schema: dict[str, Json]) -> None:
    name = schema.get("format")
    # To check a regex, the gateway would compile an agent's text.
    if name == "regex" or not isinstance(name, str):
        schema.pop("format", None)
    elif name in _FORMATS:
        schema["format"], pattern = _FORMATS[name]
        schema.setdefault("pattern", pattern)


def _pattern(schema: dict[str, Json]) -> None:
    pattern = schema.get("pattern")
    if isinstance(pattern, str) and (literal := _JAVASCRIPT_LITERAL.fullmatch(pattern)):
        schema["pattern"] = "(?i)" * ("i" in literal[2]) + literal[1]


def _older_drafts(schema: dict[str, Json]) -> None:
    if isinstance(schema.get("items"), list):
        if items := schema.pop("items"):
            schema["prefixItems"] = items
        if "additionalItems" in schema:
            schema["items"] = schema["additionalItems"]
    if isinstance(dependencies := schema.get("dependencies"), dict):
        for key, is_list in (("dependentRequired", True), ("dependentSchemas", False)):
            if found := {k: v for k, v in dependencies.items() if isinstance(v, list) == is_list}:
                schema.setdefault(key, found)
