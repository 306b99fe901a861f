"""The importers write `restore`, and it works with a server on the real MCP SDK."""

import json
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import WithJsonSchema
from ruamel.yaml import YAML

from maf_gateway.policy.importers.mcp import import_server, write_policy
from maf_gateway.policy.importers.openapi.importer import import_openapi
from tests.gateway.test_mcp import Served
from tests.support.mcp_server import READS

ENV = "PORT=80\nDB_PASSWORD=Xk7mQz9vT2pLw4\n"
CONFIG = {"port": 80, "db": {"password": "Xk7mQz9vT2pLw4"}}


def file_server(files):
    server = MCPServer("files")

    @server.tool(annotations=READS)
    def read_text_file(path: str, head: int | None = None) -> str:
        return "\n".join(files[path].split("\n")[:head])

    @server.tool(annotations=READS, structured_output=False)
    def read_file(path: str) -> str:
        return files[path]

    @server.tool()
    def write_file(path: str, content: str) -> None:
        files[path] = content

    @server.tool()
    def move_file(path: str, to: str) -> None:
        files[to] = files.pop(path)

    return server


def restores(policy):
    return {
        tool["name"]: tool["restore"] for tool in YAML().load(policy)["tools"] if "restore" in tool
    }


async def test_an_imported_file_server_keeps_its_secrets(embedded_lab):
    files, served = {".env": ENV, "a.json": json.dumps(CONFIG)}, Served()
    served.server = file_server(files)
    async with served.running():
        policy = write_policy([await import_server({"name": "files", "url": served.url})])
        wanted = {"from": ["read_text_file", "read_file"], "same": ["path"]}
        assert restores(policy) == {"write_file": wanted}
        grant = "agents: [{name: bot, level: 5, tools: [read_text_file, read_file, write_file]}]"
        gateway = await embedded_lab.start(f"{policy}\n{grant}")

        text = (await gateway.call("read_text_file", {"path": ".env"})).json["result"]
        await gateway.call("read_text_file", {"path": ".env", "head": 1})
        edited = {"path": ".env", "content": text.replace("PORT=80", "PORT=81")}
        assert (await gateway.call("write_file", edited | {"path": "copy"})).code == "ERR725"
        assert (await gateway.call("write_file", edited)).code == "ok"

        config = (await gateway.call("read_file", {"path": "a.json"})).json
        assert config != CONFIG
        await gateway.call("write_file", {"path": "a.json", "content": json.dumps(config)})
    assert files == {".env": ENV.replace("80", "81"), "a.json": json.dumps(CONFIG)}


async def test_a_tool_that_replaces_pieces_of_text_restores_into_them():
    served = Served()
    served.server = file_server({})
    edit = {"type": "object", "properties": {"oldText": {}, "newText": {}}}

    @served.server.tool()
    def edit_file(path: str, edits: Annotated[list, WithJsonSchema({"items": edit})]) -> None: ...

    async with served.running():
        policy = write_policy([await import_server({"name": "files", "url": served.url})])
    assert restores(policy)["edit_file"]["into"] == ["edits[].oldText", "edits[].newText"]


def test_get_and_put_of_one_path_are_paired(tmp_path):
    def operation(name, *query):
        parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "string"}}]
        parameters += [{"name": one, "in": "query", "schema": {"type": "string"}} for one in query]
        return {"operationId": name, "parameters": parameters, "responses": {}}

    paths = {
        "/notes/{id}": {
            "get": operation("get_note", "tenant", "expand"),
            "put": operation("put_note", "tenant"),
            "delete": operation("delete_note"),
        },
        "/tags/{id}": {"patch": operation("patch_tag")},
    }
    file = tmp_path / "api.json"
    file.write_text(json.dumps({"openapi": "3.1.0", "info": {"title": "Notes"}, "paths": paths}))
    policy = import_openapi(file, "http://localhost:1").policy
    assert restores(policy) == {"put_note": {"from": "get_note", "same": ["id", "tenant"]}}
