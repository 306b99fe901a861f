import json

from benchmarks.openapi import measure
from maf_gateway.policy.importers.openapi.importer import import_openapi
from tests.gateway.openapi.documents import BASE_URL, SHOP, document, with_body


async def test_every_tool_sends_the_request_that_the_document_describes():
    imported, _, wrong = await measure(SHOP)
    assert wrong == []
    assert len(imported.tools) == 7


async def test_a_cyclic_schema_and_a_parameter_of_the_path_list_and_validate(
    embedded_lab, tool, monkeypatch
):
    monkeypatch.setenv("UPSTREAM_CORNER_SHOP_API_KEY", "planted-key-of-the-shop")
    policy = import_openapi(SHOP, f"{tool.url}/v1", tags=["items"]).policy
    gateway = await embedded_lab.start(policy + "agents: [{name: bot, level: 5, tools: addItem}]")
    [listed] = (await gateway.get("/v1/tools")).json["tools"]
    assert list(listed["input_schema"]["$defs"]) == ["Category"]

    category = {"title": None, "parent": {"title": "Food"}}
    item = {"shelf_id": "a/b", "name": "q", "body_name": "Tea", "price": 2, "category": category}
    assert (await gateway.call("addItem", item)).code == "ok"
    for change in ({"category": {"title": "a", "parent": {}}}, {"price": 0}, {"id": 1}):
        assert (await gateway.call("addItem", item | change)).code == "ERR722"
    assert (await gateway.call("items_list", {"shelf_id": "a"})).code == "ERR702"
    [seen] = tool.seen
    assert seen.target == "/v1/shelves/a%2Fb/items?name=q"
    assert seen.json == {"name": "Tea", "price": 2, "category": category}
    assert seen.headers["X-Key"] == "planted-key-of-the-shop"


async def test_a_remote_reference_is_never_fetched(embedded_lab, tool, tmp_path):
    file = tmp_path / "api.json"
    file.write_text(json.dumps(document(with_body({"$ref": f"{tool.url}/thing.json"}))))
    status, output = await embedded_lab.command(
        "import", "openapi", str(file), "--base-url", tool.url
    )
    assert status == 0
    assert "\n  POST /things (it): the $ref" in output
    assert "\n#   POST /things (it): the $ref" in output
    assert tool.seen == []


async def test_the_command_exits_with_1_on_a_file_that_it_cannot_read(embedded_lab, tmp_path):
    absent = tmp_path / "absent.json"
    outcome = await embedded_lab.command("import", "openapi", str(absent), "--base-url", BASE_URL)
    assert outcome == (1, f"{absent}: cannot read it: No such file or directory")
