"""An agent works in a real Gitea, through a policy imported from Gitea's own description."""

import base64
import json
import os
import urllib.request
from contextlib import asynccontextmanager
from typing import NamedTuple

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from compat import programs
from compat.gitea import b64
from maf_gateway.demo.process import COMMAND
from maf_gateway.policy.compile.compiler import load_policy

# The description has no operation that downloads an attachment.
BY_HAND = """
tools:
  - name: download_attachment
    service: gitea
    endpoint: http://127.0.0.1:PORT/attachments/{uuid}
    method: GET
    permission_level: L3
    headers: {Authorization: "token ${env:GITEA_TOKEN}"}
    input_schema: {uuid: string}
    binary_types: [image/png]
agents:
  - name: bot
    level: L2
    tools: [issueListIssues, issueCreateIssue, issueCreateIssueAttachment, download_attachment,
            repoGet, repoGetContents, repoGetRawFile]
"""
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
EMAIL = "ines.duarte@example.com"
GUIDE = f"# Setup\n\nAsk {EMAIL} for access.\n"
TITLES = [f"Issue {number}" for number in range(1, 6)]


@pytest.fixture(scope="module")
def description(gitea, tmp_path_factory):
    file = tmp_path_factory.mktemp("gitea") / "swagger.v1.json"
    with urllib.request.urlopen(f"http://127.0.0.1:{gitea.port}/swagger.v1.json") as reply:
        file.write_bytes(reply.read())
    return file


@pytest.fixture
async def imported(gitea, description):
    """The path of the policy, which is imported once."""
    policy = description.with_name("gitea.yaml")
    if not policy.exists():
        done = await programs.run(
            *COMMAND,
            *("import", "openapi", str(description), "--base-url", gitea.url, "--service", "gitea"),
            *("--header", "Authorization: token ${env:GITEA_TOKEN}"),
            *("--binary-type", "image/png"),
            folder=policy.parent,
            PYTHONPATH=os.environ.get("PYTHONPATH", ""),
        )
        assert done.status == 0, done.errors
        policy.write_text(done.output)
    return policy


@pytest.fixture
async def gateway(gitea, imported, embedded_lab, monkeypatch):
    monkeypatch.setenv("GITEA_TOKEN", gitea.token)
    embedded_lab.policy.with_name("gitea.yaml").write_text(imported.read_text())
    return await embedded_lab.start(BY_HAND.replace("PORT", str(gitea.port)))


@pytest.fixture
async def repo(gitea, tmp_path):
    """The name of a new private repository, with five issues and a nested file."""
    name = tmp_path.name
    await gitea.api("POST", "/user/repos", name=name, auto_init=True, private=True)
    await gitea.api("POST", f"/repos/ana/{name}/contents/docs/guides/setup.md", content=b64(GUIDE))
    for title in TITLES:
        await gitea.api("POST", f"/repos/ana/{name}/issues", title=title, body=f"From {EMAIL}")
    return name


async def approve(gateway):
    [waiting] = await gateway.pending()
    await gateway.admin("POST", f"/admin/approvals/{waiting['id']}/approve")


def is_masked_guide(text):
    return text.startswith("# Setup\n\nAsk <EMAIL_") and text.endswith("> for access.\n")


def are_all_masked(issues):
    titles = sorted(issue["title"] for issue in issues)
    return titles == TITLES and all(issue["body"].startswith("From <EMAIL_") for issue in issues)


async def titles_in(gitea, repo):
    return sorted(issue["title"] for issue in await gitea.api("GET", f"/repos/ana/{repo}/issues"))


async def test_at_least_99_percent_of_the_operations_import(description, imported):
    paths = json.loads(description.read_text())["paths"].values()
    operations = sum("operationId" in entry for path in paths for entry in path.values())
    assert len(load_policy(imported, resolve=False).tools) >= 0.99 * operations > 400


async def test_an_http_client_works_through_the_proxy(gateway, gitea, repo):
    options = {"headers": {"Authorization": f"token {gateway.token('bot')}"}}
    base = f"{gateway.url}/proxy/gitea"
    async with httpx2.AsyncClient(base_url=f"{base}/repos/ana/{repo}", **options) as client:
        pages = [await client.get("/issues", params={"limit": 2})]
        while "next" in pages[-1].links:
            assert pages[-1].links["next"]["url"].startswith(base)
            pages.append(await client.get(pages[-1].links["next"]["url"]))
        assert [page.headers["X-Total-Count"] for page in pages] == ["5"] * 3
        assert are_all_masked([issue for page in pages for issue in page.json()])

        assert (await client.post("/issues", json={"title": "New"})).json()["code"] == "ERR751"
        assert await titles_in(gitea, repo) == TITLES
        await approve(gateway)
        created = await client.post("/issues", json={"title": "New"})
        assert (created.status_code, await titles_in(gitea, repo)) == (201, [*TITLES, "New"])

        files = {"attachment": ("dot.png", PNG, "image/png")}
        assert (await client.post("/issues/6/assets", files=files)).json()["code"] == "ERR751"
        await approve(gateway)
        uuid = (await client.post("/issues/6/assets", files=files)).json()["uuid"]
        download = await client.get(f"{base}/attachments/{uuid}")
        assert (download.content, download.headers["Content-Type"]) == (PNG, "image/png")
        assert "dot.png" in download.headers["Content-Disposition"]

        raw = await client.get("/raw/docs/guides/setup.md")
        assert is_masked_guide(raw.text)
        unchanged = {"If-None-Match": raw.headers["ETag"]}
        assert (await client.get("/raw/docs/guides/setup.md", headers=unchanged)).status_code == 304

        await gitea.api("PATCH", f"/repos/ana/{repo}", name=f"{repo}-new")
        moved = await client.get(f"{base}/repos/ana/{repo}", follow_redirects=True)
        assert (len(moved.history), moved.json()["name"]) == (1, f"{repo}-new")


class Said(NamedTuple):
    code: str
    result: object
    http: dict


@asynccontextmanager
async def by_rest(gateway):
    async def call(name, arguments):
        reply = await gateway.call(name, arguments, headers={"Prefer": "envelope"})
        return Said(reply.code, reply.json.get("result"), reply.json.get("http"))

    yield call


@asynccontextmanager
async def by_mcp(gateway):
    """Reads the content alone, as a model does."""

    async def call(name, arguments):
        reply = await client.call_tool(name, arguments)
        if reply.is_error:
            return Said(
                reply.structured_content["code"], None, reply.structured_content.get("http")
            )
        first, *notes = reply.content
        http = json.loads(notes[0].text)["maf_http"] if notes else None
        if first.type == "image":
            return Said("ok", {"content_type": first.mime_type, "base64": first.data}, http)
        return Said("ok", first.text if first.text[0] == "#" else json.loads(first.text), http)

    headers = {"Authorization": f"Bearer {gateway.token('bot')}"}
    async with (
        httpx2.AsyncClient(headers=headers) as http,
        Client(streamable_http_client(f"{gateway.url}/mcp", http_client=http)) as client,
    ):
        yield call


@pytest.mark.parametrize("api", [by_rest, by_mcp])
async def test_an_agent_works_by_calling_tools(api, gateway, gitea, repo):
    here = {"owner": "ana", "repo": repo}

    async def approved(name, arguments):
        assert (await call(name, arguments)).code == "ERR751"
        await approve(gateway)
        return await call(name, arguments)

    async with api(gateway) as call:
        issues, link = [], {"tool": "issueListIssues", "arguments": here | {"limit": 2}}
        while link:
            page = await call(link["tool"], link["arguments"])
            issues += page.result
            link = next((link for link in page.http["links"] if link["rel"] == "next"), None)
        assert are_all_masked(issues)

        number = (await approved("issueCreateIssue", here | {"title": "New"})).result["number"]
        assert await titles_in(gitea, repo) == [*TITLES, "New"]

        picture = {"content_type": "image/png", "base64": base64.b64encode(PNG).decode()}
        upload = here | {"index": number, "attachment": picture | {"filename": "dot.png"}}
        uuid = (await approved("issueCreateIssueAttachment", upload)).result["uuid"]
        assert (await call("download_attachment", {"uuid": uuid})).result == picture

        file = here | {"filepath": "docs/guides/setup.md"}
        content = (await call("repoGetContents", file)).result["content"]
        assert is_masked_guide(base64.b64decode(content).decode())
        raw = await call("repoGetRawFile", file)
        assert is_masked_guide(raw.result)
        again = await call("repoGetRawFile", file | {"If-None-Match": raw.http["headers"]["ETag"]})
        assert (again.result, again.http["status"]) == (None, 304)

        await gitea.api("PATCH", f"/repos/ana/{repo}", name=f"{repo}-new")
        [link] = (await call("repoGet", here)).http["links"]
        assert (await call(link["tool"], link["arguments"])).result["name"] == f"{repo}-new"
