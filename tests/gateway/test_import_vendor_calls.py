"""Imported tools send what a Swagger document, or a path with a suffix, describes."""

import json

import pytest

from maf_gateway.policy.importers.openapi.importer import import_openapi
from tests.gateway.openapi.documents import load, with_parameter

TEXT = {"type": "string"}
LIST = {"type": "array", "items": TEXT}


def parameter(name, location, **more):
    return {"name": name, "in": location, "type": "string", **more}


def swagger(operation, **root):
    paths = {"/things": {"post": {"operationId": "it", **operation}}, "/ping": {"get": {}}}
    return {"swagger": "2.0", "info": {"title": "T"}, "paths": paths, **root}


async def serving(lab, tool, tmp_path, written, **options):
    (file := tmp_path / "api.json").write_text(json.dumps(written))
    imported = import_openapi(file, f"{tool.url}/v1", service="s", **options)
    names = [one.entry["name"] for one in imported.tools]
    return await lab.start(f"{imported.policy}agents: [{{name: bot, level: 5, tools: {names}}}]")


async def test_each_kind_of_swagger_parameter_is_sent(embedded_lab, tool, tmp_path, monkeypatch):
    lists = [parameter("plain", "query", **LIST)] + [
        parameter(name, "query", collectionFormat=name, **LIST)
        for name in ("multi", "pipes", "ssv", "tsv")
    ]
    body = {"name": "note", "in": "body", "schema": {"$ref": "#/definitions/Note"}}
    fields = [parameter("tags", "formData", **LIST), parameter("title", "formData", required=True)]
    item = {
        "parameters": [{"$ref": "#/parameters/id"}, parameter("plain", "query")],
        "get": {"operationId": "read", "parameters": lists},
        "put": {"operationId": "save", "parameters": [body]},
        "patch": {"operationId": "tag", "parameters": fields},
        "post": {"operationId": "attach", "parameters": [parameter("f", "formData", type="file")]},
    }
    written = swagger(
        {},
        paths={"/notes/{id}": item},
        host="notes.example",
        basePath="/api",
        parameters={"id": parameter("id", "path", type="integer")},
        definitions={"Note": {"properties": {"due": TEXT | {"x-nullable": True}}}},
        securityDefinitions={"key": {"type": "apiKey", "in": "header", "name": "Authorization"}},
        security=[{"key": []}],
    )
    monkeypatch.setenv("UPSTREAM_S_API_KEY", "token planted-key-of-notes")
    gateway = await serving(embedded_lab, tool, tmp_path, written)
    for name, arguments, code in [
        ("read", {one["name"]: ["a", "b"] for one in lists}, "ok"),
        ("save", {"due": None}, "ok"),
        ("tag", {"tags": ["a", "b"], "title": "A"}, "ok"),
        ("attach", {"f": {"filename": "a.txt", "text": "Hello"}}, "ok"),
        ("read", {"id": "x"}, "ERR722"),
        ("save", {"due": 1}, "ERR722"),
        ("tag", {}, "ERR722"),
    ]:
        assert (await gateway.call(name, {"id": 7} | arguments)).code == code
    read, save, tag, attach = tool.seen
    assert read.path == "/v1/notes/7"
    assert list(read.request.query.values()) == ["a,b", "a", "b", "a|b", "a b", "a\tb"]
    assert read.headers["Authorization"] == "token planted-key-of-notes"
    assert save.json == {"due": None}
    assert tag.body == b"tags=a,b&title=A"
    assert attach.headers["Content-Type"].startswith("multipart/form-data")
    assert b'name="f"; filename="a.txt"' in attach.body


@pytest.mark.parametrize(
    ("scheme", "variable"),
    [
        ({"type": "basic"}, "BASIC"),
        ({"type": "oauth2", "flow": "accessCode"}, "TOKEN"),
        ({"type": "oauth2", "flow": "application"}, "CLIENT_SECRET"),
    ],
)
def test_a_swagger_scheme_gets_its_variable(scheme, variable):
    imported, _ = load(swagger({"security": [{"s": []}]}, securityDefinitions={"s": scheme}))
    assert f"UPSTREAM_T_{variable}" in imported.variables()


def test_an_operations_media_types_replace_the_documents():
    operation = {
        "parameters": [{"in": "body", "schema": TEXT}],
        "consumes": ["text/plain"],
        "responses": {"200": {"schema": {"type": "file"}}},
    }
    written = swagger(operation, consumes=["application/json"], produces=["image/png"])
    spec = load(written, binary_types=["*/*"])[1]["it"].spec
    assert (spec.body, spec.binary_types) == ("text", ["image/png"])


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ([{"in": "body"}, parameter("a", "formData")], "both a body and form parameters"),
        ([{"name": "a"}], "'in' is missing"),
        ([{"$ref": "#/parameters/absent"}], "points at nothing"),
    ],
)
def test_a_faulty_swagger_operation_is_skipped_alone(parameters, reason):
    imported, tools = load(swagger({"parameters": parameters}))
    assert list(tools) == ["get_ping"]
    assert reason in imported.skipped[0][1]


async def test_operations_that_differ_in_a_suffix_stay_callable(embedded_lab, tool, tmp_path):
    paths = {
        "/m?beta=true": {"operationId": "beta"} | with_parameter("beta", "query", required=True),
        "/m#links": {"operationId": "links"},
        "/m#upload": {"operationId": "part"} | with_parameter("upload", "query", required=True),
        "/m": {"operationId": "plain"},
        "/find?q={words}&acl": {"operationId": "find"} | with_parameter("words", "path"),
        "/list{?page}": {"operationId": "list"} | with_parameter("page", "query"),
    }
    written = {"openapi": "3.1.0", "paths": {path: {"get": one} for path, one in paths.items()}}
    gateway = await serving(embedded_lab, tool, tmp_path, written)
    for name, arguments, proxied, sent in [
        ("plain", {}, "/m", "/m"),
        ("beta", {}, "/m?beta=true", "/m?beta=true"),
        ("links", {}, "/m%23links", "/m"),
        ("part", {"upload": "u"}, "/m?upload=u", "/m?upload=u"),
        ("find", {"q": "a"}, "/find?q=a&acl", "/find?acl&q=a"),
        ("list", {"page": "2"}, "/list?page=2", "/list?page=2"),
    ]:
        assert (await gateway.call(name, arguments)).code == "ok"
        assert (await gateway.get(f"/proxy/s{proxied}")).status == 200
        assert [seen.target for seen in tool.seen[-2:]] == [f"/v1{sent}"] * 2
    assert (await gateway.get("/proxy/s/m?beta=false")).code == "ERR722"
