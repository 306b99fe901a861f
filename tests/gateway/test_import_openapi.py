import json
import re

import pytest

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.openapi.importer import import_openapi
from tests.gateway.openapi.documents import (
    BASE_URL,
    SHOP,
    document,
    load,
    reason_for,
    ref,
    tool_of,
    with_body,
    with_parameter,
)

FORM = "application/x-www-form-urlencoded"
LIST = {"type": "array", "items": {"type": "string"}}
RANGE = {"type": "object", "properties": {"from": {"type": "integer"}}}


def placements(tool):
    return {name: (p.location, p.name, p.separator) for name, p in tool.spec.arguments.items()}


def test_reads_are_level_3_and_writes_level_4():
    methods = ["get", "post", "put", "patch", "delete"]
    _, tools = load({"openapi": "3.1.0", "paths": {"/a": {method: {} for method in methods}}})
    assert {name: (t.spec.permission_level, t.effect) for name, t in tools.items()} == {
        "get_a": (3, "read"),
        **{f"{method}_a": (4, "mutating") for method in methods[1:]},
    }


def test_tool_names_are_safe_and_unique():
    ids = ["a.b", "a b", "查询", "x" * 70, "x" * 71]
    paths = {f"/p{n}": {"get": {"operationId": name}} for n, name in enumerate(ids)}
    _, tools = load({"openapi": "3.0.0", "paths": paths}, prefix="s_", service="shop")
    assert list(tools) == ["s_a_b", "s_get_p1", "s_get_p2", "s_" + "x" * 62, "s_get_p4"]
    assert {tool.spec.service for tool in tools.values()} == {"shop"}


def test_one_name_in_four_places_is_four_arguments():
    listed = [{"name": "id", "in": place} for place in ("query", "header", "path")]
    operation = {"parameters": listed} | with_body({"properties": {"id": {}, "query_id": {}}})
    tool = tool_of(operation, path="/things/{id}")
    assert tool.spec.endpoint == BASE_URL + "/things/{id}"
    assert placements(tool) == {
        "query_id_2": ("query", "id", None),
        "header_id": ("header", "id", None),
        "body_id": ("body", "id", None),
    }


def test_an_operation_overrides_a_parameter_of_its_path():
    written = document(with_parameter("n", "query", required=True))
    written["paths"]["/things"] |= with_parameter("n", "query", schema={"type": "integer"})
    schema = load(written)[1]["it"].input_schema.document
    assert (schema["properties"], schema["required"]) == ({"n": {"type": "string"}}, ["n"])


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        (with_parameter("v", "query", schema=LIST), {"v": ("query", None, None)}),
        (
            with_parameter("v", "query", schema=LIST, style="pipeDelimited"),
            {"v": ("query", None, "|")},
        ),
        (with_parameter("v", "header", schema=LIST), {"v": ("header", None, ",")}),
        (with_parameter("v", "query", schema=RANGE), {"from": ("query", None, None)}),
        (
            with_parameter("v", "query", schema=RANGE, style="deepObject"),
            {"v_from": ("query", "v[from]", None)},
        ),
        (
            with_parameter("v", "query", content={"application/json": {"schema": RANGE}}),
            {"v": ("query", None, None)},
        ),
        (
            with_body({"properties": {"v": LIST}}, FORM, encoding={"v": {"explode": False}}),
            {"v": ("body", None, ",")},
        ),
        (
            with_body({"properties": {"v": RANGE}}, FORM, encoding={"v": {"style": "deepObject"}}),
            {"v_from": ("body", "v[from]", None)},
        ),
        (with_parameter("Authorization", "header", required=True), {}),
    ],
)
def test_a_style_decides_the_placement(operation, expected):
    assert placements(tool_of(operation)) == expected


@pytest.mark.parametrize(("name", "location"), [("Host", "header"), ("sid", "cookie")])
def test_what_an_agent_may_not_set_is_left_out_or_skips_the_operation(name, location):
    imported, tools = load(document(with_parameter(name, location)))
    assert tools["it"].input_schema.document["properties"] == {}
    assert f"it: '{name}' is left out" in imported.policy
    assert f"requires '{name}'" in reason_for(with_parameter(name, location, required=True))


@pytest.mark.parametrize(
    ("operation", "more", "reason"),
    [
        (with_body({}, "multipart/form-data"), {}, "multipart body declares no fields"),
        (with_body({"additionalProperties": True}, FORM), {}, "declares no fields"),
        ({}, {"method": "head"}, "the method HEAD"),
        ({}, {"path": ".other.example/a"}, "does not start with /"),
        ({}, {"path": "/a/%2e%2e/b"}, "'..' segment"),
        ({}, {"path": "/a?b=${env:HOME}"}, "holds a brace"),
        ({}, {"path": "/${file:/a}"}, "its path holds"),
        (with_parameter("v", "path", style="matrix"), {"path": "/{v}"}, "style 'matrix'"),
        (with_parameter("${env:A}", "query"), {}, "holds a brace"),
        ({"parameters": "none"}, {}, "is not a list"),
        ({"parameters": [ref("P")]}, {"schemas": {"P": ref("P")}}, "a $ref to itself"),
        ({"security": [{"absent": []}]}, {}, "is not defined"),
    ],
)
def test_a_skipped_operation_is_listed_with_its_reason(operation, more, reason):
    assert reason in reason_for(operation, **more)


def test_two_paths_of_one_shape_give_one_tool():
    imported, tools = load(
        {"openapi": "3.0.0", "paths": {p: {"get": {}} for p in ("/{a}", "/{b}")}}
    )
    assert list(tools) == ["get_a"]
    assert "GET /{b}: no request can tell it from GET /{a}" in imported.policy


def test_a_path_cannot_name_a_credential():
    assert tool_of({}, path="/${env:HOME}").spec.endpoint == BASE_URL + "/%24{env_HOME}"


def secured(*alternatives, **schemes):
    return {"operation": {"security": list(alternatives)}, "securitySchemes": schemes}


@pytest.mark.parametrize(
    "scheme",
    [
        {"type": "http", "scheme": "Bearer"},
        {"type": "openIdConnect"},
        {"type": "oauth2", "flows": {"implicit": {}}},
    ],
)
def test_the_earliest_scheme_that_can_be_met_is_used(scheme):
    more = secured({}, {"tls": []}, {"s": []}, tls={"type": "mutualTLS"}, s=scheme)
    assert tool_of(**more).spec.headers == {"Authorization": "Bearer ${env:UPSTREAM_T_TOKEN}"}


def test_a_key_is_no_argument_and_each_has_its_own_variable():
    keys = {name: {"type": "apiKey", "in": "query", "name": name} for name in "ab"}
    more = secured({"a": [], "b": []}, **keys)
    more["operation"] |= with_parameter("a", "query", required=True)
    tool = tool_of(**more)
    assert tool.spec.query == {"a": "${env:UPSTREAM_T_API_KEY}", "b": "${env:UPSTREAM_T_API_KEY_2}"}
    assert tool.input_schema.document["properties"] == {}


@pytest.mark.parametrize(
    ("scheme", "reason"),
    [
        ({"type": "apiKey", "in": "header", "name": "Host"}, "cannot go in"),
        ({"type": "apiKey", "in": "cookie", "name": "a; b"}, "cannot go in"),
        ({"type": "http", "scheme": "digest"}, "not imported"),
        ({"type": "oauth2", "flows": {"clientCredentials": {}}}, "holds a brace"),
    ],
)
def test_a_scheme_that_cannot_be_met_skips_the_operation(scheme, reason):
    assert reason in reason_for(**secured({"s": ["${env:HOME}"]}, s=scheme))


def test_no_host_of_the_document_reaches_the_policy():
    policy = import_openapi(SHOP, "${env:SHOP_URL}/").policy
    assert ".example" not in policy
    assert "endpoint: ${env:SHOP_URL}/orders\n    route: /orders\n" in policy


def test_a_variable_does_not_depend_on_the_filter():
    whole = import_openapi(SHOP, BASE_URL).variables()
    part = import_openapi(SHOP, BASE_URL, operations=["order"]).variables()
    assert len(part) == 2
    assert part.items() <= whole.items()


def test_filters_add_up():
    imported = import_openapi(
        SHOP, BASE_URL, tags=["categories"], operations=["order", "PUT /notice"]
    )
    assert [t.entry["name"] for t in imported.tools] == ["setCategories", "order", "setNotice"]
    assert not imported.skipped


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": ["items", "Categorys"]}, "Did you mean 'categories'"),
        ({"operations": ["additem"]}, "Did you mean 'addItem'"),
        ({"service": "a/b"}, "--service takes"),
        ({"base_url": "shop.example"}, "starts with http://"),
        ({"base_url": BASE_URL + "/{version}"}, "takes no query"),
        ({"base_url": BASE_URL + "?a=1"}, "takes no query"),
    ],
)
def test_a_bad_option_is_explained(options, message):
    with pytest.raises(SetupError, match=message):
        import_openapi(SHOP, **{"base_url": BASE_URL} | options)


def many(count, operation, **schemas):
    paths = {f"/p{n}": {"post": operation} for n in range(count)}
    return json.dumps({"openapi": "3.0.0", "paths": paths, "components": {"schemas": schemas}})


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30))
BAD_FILES = [
    ("a.yaml", 'swagger: "1.2"', "Swagger 1.2 is not supported"),
    ("a.yaml", "openapi: 4.0.0", "4.0.0 is not supported"),
    ("a.yaml", "", "not an OpenAPI document"),
    ("a.json", "[]", "not an OpenAPI document"),
    ("a.yaml", "openapi: 3.1", "has no operations"),
    ("a.json", '{\n"openapi": }', "a.json:2: not valid JSON"),
    ("a.yaml", "a: b\n  c: d", "a.yaml:2: not valid YAML"),
    ("a.json", '{"a": 1, "a": 2}', "duplicate key"),
    ("a.yaml", "a: 1\n---\nb: 2", "several YAML documents"),
    ("a.json", "[" * 70 + "]" * 70, "deeper than 64"),
    ("a.json", "[" * 100_000, "deeper than 64"),
    ("a.yaml", "a: &a [*a]", "deeper than 64"),
    ("a.yaml", ALIASES, "more than 1,000,000 values"),
    ("a.yaml", f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 900}]", "over 16 MiB of text"),
    ("a.json", many(5001, {}), "more than 5,000 operations"),
    ("a.json", many(20, with_body(ref("E")), E={"enum": [0] * 40_000}), "over 500,000 values"),
    ("a.json", many(70, with_body(ref("E")), E={"enum": [0] * 60_000}), "3,000,000 values"),
]


@pytest.mark.parametrize(("name", "text", "message"), BAD_FILES, ids=[c[2] for c in BAD_FILES])
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(SetupError, match=re.escape(message)):
        import_openapi(tmp_path / name, BASE_URL)


def test_an_import_with_no_tool_is_an_error():
    with pytest.raises(SetupError, match="Imported 0 of 1"):
        load(document({}, method="head"), operations=["it"])
