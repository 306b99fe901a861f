"""Schemas as vendors write them take what the vendor means, and still refuse the rest."""

import random
from contextlib import suppress
from pathlib import Path

import pytest

from maf_gateway.policy.compile.schemas import compile_schema
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.importers.openapi.document import Unsupported
from maf_gateway.policy.importers.openapi.schemas import json_schema
from tests.gateway.openapi.documents import ref, tool_of, with_body

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
ID = "7c1e9a52-3b4d-4e6f-8046-2125550142ab"


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def compiled(schema):
    return compile_schema(schema, Place(Path(), 1, None, []), is_input=True)


SCHEMAS = {"Named": closed(name=TEXT)}
MOMENTS = ["2026-03-20T09:15:00Z", "2026-03-20T09:15:00.000+0000", "2026-03-20 09:15", "2026-03-20"]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (TEXT | {"format": "time"}, ["09:00:00", "09:00", "09:00:00+01:00"], ["noon", "25:00:00"]),
        (TEXT | {"format": "date-time"}, MOMENTS, ["soon", "2026-13-01", "2026-03-20T"]),
        (TEXT | {"format": "uri"}, ["", "/a", "https://例.jp/{ID}"], ["a b"]),
        (TEXT | {"format": "uuid"}, [ID, ID.replace("-", "")], [ID[1:]]),
        (TEXT | {"format": "duration"}, ["PT1H", "1h30m"], ["long"]),
        (TEXT | {"x-nullable": True, "enum": ["a"], "enumNames": ["A"]}, ["a", None], ["A"]),
        (TEXT | {"enum": ["a", None]}, ["a", None], ["b"]),
        (TEXT | {"enum": [1, True]}, [1, "1", True, "true"], [2, "2"]),
        (INTEGER | {"enum": ["1"]}, [1, "1"], [2]),
        (TEXT | {"enum": [], "oneOf": []}, ["a"], [1]),
        ({"type": "array", "enum": ["a"], "items": TEXT}, [["a"]], [["b"], "a"]),
        ({"type": "Long", "maximum": "9", "multipleOf": 0}, [9], [10, "a"]),
        ({"type": ["string", None]}, ["a", None], [1]),
        ({"type": "any"}, ["a", 1], []),
        ({"properties": {"a": TEXT | {"required": True}}}, [{"a": "x"}], [{"a": 1}]),
        (TEXT | {"pattern": "/^a+$/i"}, ["aA"], ["b"]),
        (TEXT | {"not": {"pattern": "^(?!x)"}}, ["x"], [1]),
        (closed() | {"patternProperties": {"^(?!x)": TEXT}}, [{"a": "b"}], [1]),
        ({"oneOf": [TEXT, TEXT, INTEGER], "anyOf": [TEXT]}, ["a"], [1]),
        ({"allOf": [ref("Named"), closed(n=INTEGER)]}, [{"name": "a", "n": 1}], [{"n": "a"}]),
        (closed(n=INTEGER) | {"oneOf": [ref("Named")]}, [{"name": "a", "n": 1}], [{"name": 1}]),
        ({"allOf": [ref("Named"), {"description": "A"}]}, [{"name": "a"}], [{"n": 1}]),
        (
            closed(id=TEXT | {"readOnly": True}) | {"required": ["id"]},
            [{}, {"id": "a"}],
            [{"n": 1}],
        ),
        ({"items": [TEXT], "additionalItems": False}, [["a"]], [["a", "b"]]),
        ({"dependencies": {"a": ["b"]}}, [{"a": 1, "b": 1}], [{"a": 1}]),
    ],
)
def test_a_schema_takes_what_its_vendor_means(schema, valid, invalid):
    tool = tool_of(with_body({"properties": {"v": schema}}), schemas=SCHEMAS)
    assert [v for v in valid + invalid if not tool.input_schema.breaches({"v": v})] == valid


def test_a_default_fits_its_type_or_is_left_out():
    written = {"a": INTEGER | {"default": "5"}, "b": TEXT | {"default": []}}
    schema, _ = json_schema({"properties": written})
    assert schema["properties"] == {"a": INTEGER | {"default": 5}, "b": TEXT}


def test_a_policy_written_by_hand_stays_strict():
    schema = compiled({"properties": {"v": TEXT | {"format": "time"}}})
    assert schema.breaches({"v": "09:00:00"})
    assert compiled({"properties": {"v": TEXT | {"nullable": True}}}) is None


def test_a_standalone_schema_keeps_its_text_and_its_references():
    mail = TEXT | {"title": "To", "description": "a\n" * 900, "readOnly": True}
    schema, notes = json_schema(
        {
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"to": {"$ref": "#/definitions/Mail"}, "reply": {"$ref": "#"}},
            "definitions": {"Mail": mail | {"pattern": r"^(?!\.)"}},
        }
    )
    assert "a\n" * 900 in str(schema).replace(r"\n", "\n")
    assert notes == [r"the pattern '^(?!\.)' is not enforced"]
    assert not compiled(schema).breaches({"to": "a", "reply": {"to": "b"}})
    assert compiled(schema).breaches({"reply": {"reply": {"to": 1}}})


def test_any_mix_of_keywords_is_converted_or_refused_with_a_reason():
    keywords = """type enum default format pattern items additionalItems dependencies oneOf allOf
        not if properties patternProperties required nullable minimum exclusiveMinimum $ref"""
    atoms = [None, True, 0, 1.5, "", "1", "array", "string", "time", "#", "(", [], {}]
    chance = random.Random(17)

    def value(depth):
        if not depth or chance.random() < 0.5:
            return chance.choice(atoms)
        return [value(depth - 1), value(depth - 1)] if chance.random() < 0.4 else schema(depth - 1)

    def schema(depth):
        return {key: value(depth) for key in chance.sample(keywords.split(), 3)}

    converted = 0
    for _ in range(3000):
        with suppress(Unsupported):
            converted += isinstance(json_schema(schema(3))[0], dict)
    assert converted > 300
