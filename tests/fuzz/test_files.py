"""Kinds of policy, schema and server description that are hard to read safely."""

import json
from pathlib import Path

import pytest

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.compile.schemas import compile_schema
from maf_gateway.policy.diagnostics import Place, closest_match
from maf_gateway.policy.importers.mcp import import_server, write_policy
from testbed.fuzz.harness import Harness, http_reply, id_in

TOOL = {"name": "a", "endpoint": "https://a.example", "permission_level": 1}


def schema_of(document):
    return compile_schema({"type": "object", **document}, Place(Path(), 1, None, []), is_input=True)


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
@pytest.mark.parametrize("target", ["#", "#/$defs/tree", "#tree"])
def test_the_reasons_do_not_double_with_each_level_of_a_recursive_value(keyword, target):
    branches = [{"properties": {"of": {"$ref": target}, "op": {"maximum": n}}} for n in (1, 2)]
    tree = {"type": "object", keyword: branches}
    schema = schema_of({**tree, "$defs": {"tree": tree | {"$anchor": "tree"}}})

    def reasons(error):
        branches = getattr(error.kind, "context", ())
        return 1 + sum(reasons(inner) for branch in branches for inner in branch)

    def count(levels):
        value = json.loads('{"of":' * levels + "1" + "}" * levels)
        assert schema.breaches(value)
        return sum(map(reasons, schema.errors(value)))

    assert count(10) == count(4)


def test_a_recursive_schema_still_names_the_field():
    node = {"properties": {"size": {"$ref": "#/$defs/size"}, "next": {"$ref": "#/$defs/node"}}}
    definitions = {"node": node, "size": {"type": "integer"}}
    schema = schema_of({"properties": {"list": {"$ref": "#/$defs/node"}}, "$defs": definitions})
    assert schema.breaches({"list": {"size": 1, "next": {"size": 2}}}) == []
    found = schema.breaches({"list": {"size": "a", "next": {"size": "b"}}})
    assert {breach["field"]: breach["message"] for breach in found} == {
        "list.size": 'the value is not of type "integer"',
        "list.next": "it does not fit its schema",
    }


def test_a_large_value_gets_its_first_breach_alone():
    schema = schema_of({"properties": {"a": {"items": {"type": "string"}}}})
    assert [len(schema.breaches({"a": [1] * count})) for count in (3, 50_000)] == [3, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"workflows: [&a {'x' * 20_000}, {'*a, ' * 1000}]", "expands to over 16 MiB"),
        *((f"workflows: {start}{'7' * 6000}", "too long a number") for start in ("", "0x", "0o")),
        ('workflows: "\\UFFFFFFFF"', "cannot read it"),
    ],
    ids=range(5),
)
def test_a_policy_that_expands_too_far_is_refused(tmp_path, text, cause):
    (file := tmp_path / "policy.yaml").write_text(text)
    with pytest.raises(SetupError, match=cause):
        load_policy(file, resolve=False)


def test_escaped_halves_of_a_character_are_joined_or_replaced(tmp_path):
    tool = TOOL | {"description": "😀 \ud83d", "input_schema": {"😀": "string"}}
    (file := tmp_path / "policy.yaml").write_text(json.dumps({"tools": [tool]}))
    (loaded,) = load_policy(file, resolve=False).tools.values()
    assert (loaded.spec.description, loaded.input_schema.document["required"]) == ("😀 �", ["😀"])


@pytest.mark.parametrize("keys", [{"endpoint": "https://a.example/a%00"}, {"route": "/\0"}])
def test_a_nul_in_a_route_is_not_taken_for_an_argument(tmp_path, keys):
    tool = TOOL | {"service": "shop"} | keys
    (file := tmp_path / "policy.yaml").write_text(json.dumps({"tools": [tool]}))
    with pytest.raises(SetupError, match="cannot hold %00"):
        load_policy(file, resolve=False)


def test_a_slip_anywhere_in_a_name_is_found_among_many():
    names = [f"{verb}_{n}_items" for verb in ("get", "list") for n in range(500)] + ["send_notice"]
    assert {
        closest_match(slip, names) for slip in ("aend_notice", "send_noticx", "sendnotice")
    } == {"send_notice"}


async def test_a_server_with_an_odd_greeting_or_schema_is_imported_or_refused(tmp_path):
    schema = '{"properties": {"n": {"default": 0.10000000000000000001}}}'
    tool = f'{{"name": "a", "inputSchema": {schema}}}'

    async def imported(versions, session):
        result = f'"supportedVersions": {versions}, "protocolVersion": "2025-11-25"'
        harness.answer = lambda sent: http_reply(
            f'{{"id": {id_in(sent) or 0}, "result": {{{result}, "tools": [{tool}]}}}}',
            f"application/json\r\nMcp-Session-Id: {session}",
        )
        return write_policy([await import_server({"name": "crm", "url": f"{harness.url}/import"})])

    async with Harness(tmp_path).serving() as harness:
        for versions in ("5", "true", '"2026-07-28"', "{}"):
            assert "default: 0.1" in await imported(versions, "s")
            assert b"Mcp-Session-Id: s\r\n" in harness.received[-1]
        with pytest.raises(SetupError, match="initialize failed"):
            await imported("[]", "\udc80")
