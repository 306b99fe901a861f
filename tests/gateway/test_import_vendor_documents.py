"""Credentials, paths and answers as vendors describe them."""

import pytest

from maf_gateway.errors import SetupError
from tests.gateway.openapi.documents import (
    BASE_URL,
    document,
    load,
    tool_of,
    with_body,
    with_parameter,
)

SECRET = "planted-key-4f9a1c"
SCHEMES = {
    "basic": {"type": "http", "scheme": "basic"},
    "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "query": {"type": "apiKey", "in": "query", "name": "key"},
    "digest": {"type": "http", "scheme": "digest"},
    "implicit": {"type": "oauth2", "flows": {"implicit": {}}},
    "code": {"type": "oauth2", "flows": {"authorizationCode": {}}},
}


def secured(*alternatives, **operation):
    security = [{name: [] for name in names.split()} for names in alternatives]
    return document({"security": security, **operation}, securitySchemes=SCHEMES)


def answering(*media_types, schema=None, **more):
    content = {name: {"schema": schema or {}} for name in media_types}
    return document({"responses": {"200": {"content": content}}, **more}, method="get")


@pytest.mark.parametrize(
    ("option", "written"),
    [
        (f"Authorization: token {SECRET}", "token ${env:UPSTREAM_T_AUTHORIZATION_HEADER}"),
        (f"X-Shop:{SECRET} x", "${env:UPSTREAM_T_X_SHOP_HEADER}"),
        ("Authorization: token ${env:MINE}", "token ${env:MINE}"),
        ("Notion-Version: 2022-06-28", "2022-06-28"),
    ],
)
def test_a_given_credential_becomes_a_reference(option, written):
    imported, tools = load(document({}), headers=[option])
    assert tools["it"].spec.headers == {option.partition(":")[0]: written}
    assert SECRET not in imported.policy
    assert all(f"${{env:{name}}}" in written for name in imported.variables())
    assert len(imported.variables()) == written.count("$")
    assert ("send no credential" in imported.policy) == ("$" not in written)


@pytest.mark.parametrize(
    ("alternatives", "header", "variables"),
    [
        (["query", "basic"], "Authorization", ["MINE"]),
        (["basic", "key query", "key"], "x-key", ["MINE"]),
        (["digest"], "Authorization", ["MINE"]),
        (["query"], "X-Other", ["UPSTREAM_T_API_KEY_2", "MINE"]),
    ],
)
def test_a_given_header_takes_the_place_of_its_scheme(alternatives, header, variables):
    written = secured(*alternatives, **with_parameter(header, "header", required=True))
    imported, tools = load(written, headers=[f"{header}: ${{env:MINE}}"])
    assert list(imported.variables()) == variables
    assert tools["it"].spec.headers == {header: "${env:MINE}"}
    assert not tools["it"].input_schema.document["properties"]


@pytest.mark.parametrize(
    "headers",
    [[SECRET], ["A:"], [f"A: {SECRET}\nB: 1"], [f"Via: {SECRET}"], ["A: ${B}"], ["A: 1", "a: 2"]],
)
def test_a_bad_header_is_refused_without_being_quoted(headers):
    with pytest.raises(SetupError, match="--header") as raised:
        load(document({}), headers=headers)
    assert SECRET not in str(raised.value)


def test_another_header_for_a_key_is_pointed_out():
    assert "a key in a header: 'X-Key'" in load(secured("basic", "key"))[0].policy


def test_one_token_meets_two_oauth_flows_and_is_no_argument():
    token = with_parameter("token", "query", required=True, description="Authentication token.")
    tool = load(secured("implicit code", **token))[1]["it"]
    assert list(tool.spec.headers) == ["Authorization"]
    assert not tool.input_schema.document["properties"]


def test_a_base_url_without_the_documents_path_is_pointed_out():
    written = document({}) | {"servers": [{"url": "https://shop.example/v2/"}]}
    assert "paths follow '/v2'" in load(written)[0].policy
    assert "paths follow" not in load(written, BASE_URL + "/v3")[0].policy


@pytest.mark.parametrize(
    ("declared", "allowed", "written", "warned"),
    [
        (["image/png"], [], [], True),
        (["image/png", "application/pdf"], ["Image/*"], ["image/png"], False),
        (["image/png"], ["application/pdf"], [], True),
        (["application/octet-stream"], ["image/*"], ["image/*"], False),
        (["application/json"], ["*/*"], [], False),
        (["application/json", "application/x-protobuf"], [], [], False),
    ],
)
def test_binary_types_are_those_both_declared_and_allowed(declared, allowed, written, warned):
    imported, tools = load(answering(*declared), binary_types=allowed)
    assert tools["it"].spec.binary_types == written
    assert ("refuse them: it." in imported.policy) == warned


def test_a_bad_binary_type_is_explained():
    with pytest.raises(SetupError, match="--binary-type takes"):
        load(document({}), binary_types=["png"])


def test_a_faulty_response_does_not_skip_its_operation():
    assert tool_of({"responses": {"200": {"$ref": "other.yaml#/Found"}}}).name == "it"


def test_a_pairing_that_cannot_be_written_stays_inferred():
    item = {"get": with_parameter("page", "query"), "put": {}}
    assert load({"openapi": "3.0.0", "paths": {"/a": item}})[1]["put_a"].restore.is_inferred


def test_accept_is_an_argument_where_it_changes_the_answer():
    def arguments(written):
        return list(load(written)[1]["it"].spec.arguments)

    assert arguments(answering("application/json", "application/vnd.x.diff")) == ["Accept"]
    assert arguments(answering("application/json", description="application/vnd.x.raw")) == [
        "Accept"
    ]
    assert arguments(answering("application/json", "application/xml")) == []


def test_declared_reply_headers_pass_and_a_redirect_is_pointed_out():
    headers = {name: {} for name in ("X-Job", "ETag", "Set-Cookie")}
    spec = tool_of({"responses": {"201": {"headers": headers}}}).spec
    assert [name.lower() for name in spec.reply_headers] == ["default", "x-job"]
    assert "redirect_hosts" in load(document({"responses": {"302": {}}}, method="get"))[0].policy


def test_a_body_takes_what_its_examples_show():
    text = {"type": "string"}
    fields = {
        "files": {"additionalProperties": text},
        "title": dict(text),
        "id": {"readOnly": True},
    }
    examples = {
        "delete": {"value": {"files": {"a.txt": None}, "beep": True, "id": 1}},
        "unrelated": {"value": {"request_body": "a"}},
    }
    schema = tool_of(with_body({"properties": fields}, examples=examples)).input_schema
    assert not schema.breaches({"files": {"b.txt": None}, "beep": False})
    for wrong in ({"title": None}, {"files": {"b": 1}}, {"request_body": "a"}, {"id": 1}):
        assert schema.breaches(wrong)
