"""Path arguments that hold slashes."""

from urllib.parse import unquote

import pytest

from tests.gateway.openapi.documents import tool_of, with_parameter
from tests.support.calls import by_every_api

POLICY = """
tools:
  - {name: read, service: s, endpoint: "$TOOL/files/{path}", method: GET, permission_level: 1,
     arguments: {path: {in: path, slashes: true}}}
  - {name: history, service: s, endpoint: "$TOOL/files/{path}/history", method: GET,
     permission_level: 1, arguments: {path: {in: path, slashes: true}}}
  - {name: purge, endpoint: "$TOOL/files/{id}/purge/", method: GET, permission_level: 5}
  - {name: keys, service: s, endpoint: $TOOL/files/admin/keys, method: GET, permission_level: 5}
  - {name: anything, endpoint: "$TOOL/{a}/{b}/{c}", method: GET, permission_level: 5}
  - {name: diff, service: s, endpoint: "$TOOL/diff/{ref}.patch", method: GET, permission_level: 1,
     arguments: {ref: {in: path, slashes: true}}}
  - {name: pair, endpoint: "$TOOL/diff/{old}/{new}.patch", method: GET, permission_level: 5}
  - {name: page, service: s, endpoint: "$TOOL/wiki/{title}", method: GET, permission_level: 1}
  - {name: wipe, endpoint: "$TOOL/wiki/{title}/wipe", method: GET, permission_level: 5}
  - {name: repo, service: s, endpoint: "$TOOL/r/{owner}/{repo}", method: GET, permission_level: 1}
  - {name: tags, service: s, endpoint: "$TOOL/r/{owner}/{repo}/tags", permission_level: 1}
agents: [{name: bot, level: 2, tools: [read, history, diff, page]}]
policy:
  - {rule: private, action: deny, condition: {tool: read, when: args.path.startsWith("hr/")}}
"""


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


async def test_every_api_sends_the_same_path_and_meets_the_same_rule(gateway, tool):
    for name, arguments, path in [
        ("read", {"path": "docs/a b?.md"}, "/files/docs/a%20b%3F.md"),
        ("read", {"path": "a"}, "/files/a"),
        ("history", {"path": "docs/a.md"}, "/files/docs/a.md/history"),
        ("diff", {"ref": "a/b/c"}, "/diff/a/b/c.patch"),
        ("page", {"title": "a/b"}, "/wiki/a%2Fb"),
    ]:
        tool.seen.clear()
        replies = await by_every_api(gateway, name, arguments, "GET", path)
        assert [seen.target for seen in tool.seen] == [path] * 3
        assert [(r["tool"], r["arguments"]) for r in replies] == [(name, arguments)] * 3
    for path in ("/files/hr/pay.csv", "/files/hr%2Fpay.csv"):
        records = await by_every_api(gateway, "read", {"path": "hr/pay.csv"}, "GET", path)
        assert [record["code"] for record in records] == ["ERR703"] * 3


async def test_dot_and_empty_segments_are_refused_and_the_task_stays_open(gateway, tool):
    headers = {"MAF-Task-Id": "t"}
    for path in ("a/../b", "a/%2e%2E/b", "a/%252e%252e/b", "a/..%5Cb", "./a", "a/..;x/b", "a//b",
                 "a/", "", "a%2F%2Fb", "a%252F/b", "/a"):  # fmt: skip
        assert (await gateway.get(f"/proxy/s/files/{path}", headers=headers)).code == "ERR722", path
        assert (await gateway.call("read", {"path": unquote(path)}, task="t")).code == "ERR722", (
            path
        )
    assert tool.seen == []


async def test_a_slash_cannot_reach_the_path_of_another_tool(gateway, tool):
    for name, arguments in [
        ("read", {"path": "7/purge"}),
        ("read", {"path": "7/PURGE"}),
        ("read", {"path": "admin/keys"}),
        ("read", {"path": "a/b/history"}),
        ("diff", {"ref": "a/b"}),
        ("page", {"title": "a/wipe"}),
    ]:
        reply = await gateway.call(name, arguments)
        assert (reply.code, "another tool" in reply.text) == ("ERR722", True), arguments
    assert (await gateway.get("/proxy/s/files/7/purge")).code == "ERR722"
    assert (await gateway.get("/proxy/s/files/admin%2Fkeys")).code == "ERR722"
    assert (await gateway.get("/proxy/s/files/admin/keys")).code == "ERR702"
    assert tool.seen == []


async def test_a_path_that_would_match_but_for_a_slash_is_explained(gateway, tool):
    headers = {"MAF-Task-Id": "t"}
    reply = await gateway.get("/proxy/s/wiki/a/b", headers=headers)
    assert (reply.code, "slashes: true" in reply.text, tool.seen) == ("ERR722", True, [])
    assert (await gateway.get("/proxy/s/wiki/a%2Fb", headers=headers)).code == "ok"
    assert (await gateway.get("/proxy/s/r/a/b/invented", headers=headers)).code == "ERR711"


@pytest.mark.parametrize(
    ("path", "name", "more", "takes_slashes"),
    [
        ("/a/{v}/b", "v", {"x-multi-segment": True}, True),
        ("/a/{v}", "v", {"allowReserved": True}, True),
        ("/a/{+v}:go", "v", {}, True),
        ("/a/{v*}", "v*", {}, True),
        ("/a/{v}", "v", {"schema": {"type": "string", "pattern": "^b/[^/]+$"}}, True),
        ("/a/{v}", "v", {"schema": {"type": "string", "pattern": "^[^/]+$"}}, False),
        ("/a/{filepath}", "filepath", {}, True),
        ("/a/{branch}", "branch", {}, True),
        ("/a/{branch}/b", "branch", {}, False),
        ("/a/{file_path}", "file_path", {"description": "The URL-encoded path"}, False),
        ("/a/{id}", "id", {}, False),
    ],
)
def test_the_importer_finds_the_arguments_with_slashes(path, name, more, takes_slashes):
    tool = tool_of(with_parameter(name, "path", **more), path=path)
    assert tool.runs.with_slashes == ({name.strip("*")} if takes_slashes else set())
