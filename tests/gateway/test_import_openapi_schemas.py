import pytest

from tests.gateway.openapi.documents import document, load, reason_for, ref, tool_of, with_body

TEXT = {"type": "string"}
SCHEMAS = {
    "Text": TEXT,
    "Alias": ref("Text"),
    "a/b": {"type": "integer"},
    "Node": {"type": "object", "properties": {"next": ref("Link"), "n": {"type": "integer"}}},
    "Link": {"nullable": True, "allOf": [ref("Node")]},
    "Stored": {"properties": {"id": ref("Id"), "name": TEXT}, "required": ["id", "name"]},
    "Id": {"type": "integer", "readOnly": True},
}
NUMBER = {"type": "number", "minimum": 0}


@pytest.mark.parametrize(
    ("version", "schema", "valid", "invalid"),
    [
        ("3.0.0", TEXT | {"nullable": True}, [None, "a"], [1]),
        ("3.0.0", TEXT | {"nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ("3.0.0", TEXT | {"nullable": False}, ["a"], [None]),
        ("3.0.0", ref("Alias") | {"nullable": True}, [None, "a"], [1]),
        ("3.0.0", NUMBER | {"exclusiveMinimum": True}, [0.1], [0]),
        ("3.0.0", NUMBER | {"exclusiveMinimum": False}, [0], [-1]),
        ("3.1.0", {"type": ["number", "null"], "exclusiveMaximum": 1}, [0, None], [1]),
        ("3.0.0", ref("Text") | {"maxLength": 1}, ["ab"], [1]),
        ("3.1.0", ref("Text") | {"maxLength": 1}, ["a"], ["ab", 1]),
        ("3.0.0", ref("a~1b"), [1], ["a"]),
        ("3.0.0", ref("Node"), [{"next": {"next": None}}], [{"next": {"next": {"n": "x"}}}]),
        ("3.0.0", ref("Stored"), [{"name": "a"}], [{}]),
        ("3.0.0", {"allOf": [ref("Stored"), {"required": ["id"]}]}, [{"name": "a"}], [{}]),
        ("3.0.0", TEXT | {"format": "date"}, ["2026-03-20"], ["soon"]),
        ("3.0.0", TEXT | {"format": "sku", "xml": {}, "x-a": 1, "colour": 2}, ["a"], [1]),
        ("3.0.0", TEXT | {"format": "regex"}, ["("], [1]),
        ("3.0.0", TEXT | {"pattern": "^a+$"}, ["aa"], ["b"]),
        ("3.1.0", TEXT | {"$id": "urn:a", "$schema": "urn:b"}, ["a"], [1]),
        ("3.1.0", {"prefixItems": [TEXT], "items": False}, [["a"]], [[1], ["a", "b"]]),
        ("3.1.0", {"const": 9007199254740993}, [9007199254740993], [9007199254740992]),
        ("3.1.0", {"enum": ["no", "1e3", "${env:A}"]}, ["no", "1e3", "${env:A}"], [False, 1000]),
        ("3.1.0", {"properties": {"nullable": TEXT, "$ref": TEXT}}, [{}], [{"$ref": 1}]),
        ("3.0.0", {"oneOf": [TEXT, {"maxLength": 1, **TEXT}]}, ["ab", "a"], [1]),
        ("3.0.0", {"oneOf": [TEXT, TEXT], "discriminator": {}}, ["a"], [1]),
    ],
)
def test_a_schema_keeps_its_meaning(version, schema, valid, invalid):
    tool = tool_of(with_body({"properties": {"v": schema}}), version=version, schemas=SCHEMAS)
    accepted = [v for v in valid + invalid if not tool.input_schema.breaches({"v": v})]
    assert accepted == valid


def test_an_all_of_body_becomes_closed_arguments_without_what_is_read_only():
    extra = {"properties": {"name": {"maxLength": 3}, "age": NUMBER}, "required": ["age"]}
    schema = tool_of(with_body({"allOf": [ref("Stored"), extra]}), schemas=SCHEMAS).input_schema
    assert schema.document["required"] == ["name", "age"]
    assert not schema.breaches({"name": "abc", "age": 1})
    breaches = schema.breaches({"name": "abcd", "age": 1, "id": 1})
    assert {breach["field"] for breach in breaches} == {"name", "id"}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "array", "items": TEXT}, ["a"], [1]),
        ({"type": "object"}, {"any": 1}, []),
        ({"properties": {"a": TEXT}, "additionalProperties": NUMBER}, {"b": 1}, {"b": "x"}),
        ({"properties": {"a": TEXT}, "minProperties": 1}, {"a": "x"}, {}),
    ],
)
def test_a_body_that_is_more_than_its_fields_is_one_argument(schema, valid, invalid):
    tool = tool_of(with_body(schema))
    assert tool.spec.body_argument == "body"
    assert not tool.input_schema.breaches({"body": valid})
    assert tool.input_schema.breaches({"body": invalid})
    assert tool.input_schema.breaches({})
    assert tool.input_schema.breaches({"body": valid, "other": 1})


@pytest.mark.parametrize("pattern", ["^(?!x)", r"(a)\1", "("])
def test_a_pattern_that_is_not_linear_is_dropped_and_reported(pattern):
    schema = {"properties": {"v": TEXT | {"pattern": pattern}}}
    imported, tools = load(document(with_body(schema)))
    assert tools["it"].input_schema.document["properties"] == {"v": TEXT}
    assert f"#   it: the pattern '{pattern}' is not enforced\n" in imported.policy


def doubling(join, levels):
    return {f"S{n}": join(ref(f"S{n + 1}")) for n in range(levels)} | {f"S{levels}": TEXT}


def test_references_that_double_at_each_level_stay_small():
    schemas = doubling(lambda inner: {"properties": {"a": inner, "b": inner}}, 200)
    imported, tools = load(document(with_body(ref("S0")), schemas=schemas))
    assert len(imported.policy) < 200 * 300
    assert tools["it"].input_schema.breaches({"a": {"b": {}}}) == []


@pytest.mark.parametrize(
    ("schemas", "reason"),
    [
        ({"S0": ref("S0")}, "defined as itself"),
        ({"S0": {"oneOf": [ref("S1")]}, "S1": {"allOf": [ref("S0")]}}, "defined as itself"),
        (doubling(lambda inner: {"allOf": [inner, inner]}, 40), "over 50,000 schemas"),
        ({"S0": {"enum": list(range(50_001))}}, "more than 50,000 values"),
        ({"S0": {"$dynamicRef": "#node"}}, "dynamic reference"),
        ({"S0": {"$ref": "other.yaml#/Thing"}}, "nothing is fetched"),
        ({}, "points at nothing"),
        ({"S0": {"type": "strnig"}}, "does not load: unknown JSON Schema type 'strnig'"),
        ({"S0": {"minLength": "many"}}, "does not load: not a valid schema"),
    ],
)
def test_a_schema_that_cannot_be_checked_skips_its_operation(schemas, reason):
    assert reason in reason_for(with_body(ref("S0")), schemas=schemas)
