"""An agent edits a file and an issue in a real Gitea, and nothing that was masked is lost."""

import base64

from compat.gitea import b64

POLICY = """
tools:
  - &file
    name: get_file
    endpoint: $GITEA/repos/ana/shop/contents/{path}
    method: GET
    permission_level: 1
    headers: {Authorization: token $TOKEN}
  - {<<: *file, name: put_file, method: PUT, permission_level: 4}
  - {<<: *file, name: get_issue, endpoint: '$GITEA/repos/ana/shop/issues/{index}'}
  - <<: *file
    name: edit_issue
    endpoint: $GITEA/repos/ana/shop/issues/{index}
    method: PATCH
    permission_level: 4
agents:
  - {name: bot, level: 2, tools: [get_file, put_file, get_issue, edit_issue]}
"""
PASSWORD = "Xk7mQz9vT2pLw4"
COMPOSE = f"""services:
  db:
    image: postgres:16
    ports:
      - "5432:5432"
    environment:
      POSTGRES_PASSWORD: {PASSWORD}
"""
REPORT = "The export fails. Reach me at ines.duarte@example.com"


async def test_edits_keep_a_secret_and_an_address(gitea, embedded_lab):
    async def approved(tool, arguments):
        await gateway.decide(await gateway.call(tool, arguments))
        return await gateway.call(tool, arguments)

    await gitea.api("POST", "/user/repos", name="shop", auto_init=True)
    await gitea.api("POST", "/repos/ana/shop/contents/compose.yaml", content=b64(COMPOSE))
    await gitea.api("POST", "/repos/ana/shop/issues", title="Export", body=REPORT)
    policy = POLICY.replace("$GITEA", gitea.url).replace("$TOKEN", gitea.token)
    gateway = await embedded_lab.start(policy)

    file = (await gateway.call("get_file", {"path": "compose.yaml"})).json
    text = base64.b64decode(file["content"]).decode()
    assert "POSTGRES_PASSWORD: <SECRET_" in text
    assert "/ana/shop/" in file["html_url"]
    edit = {
        "path": "compose.yaml",
        "sha": file["sha"],
        "content": b64(text.replace('"5432', '"5433')),
    }
    assert (await gateway.call("put_file", edit | {"message": text})).code == "ERR725"
    saved = await approved("put_file", edit)
    assert PASSWORD not in base64.b64decode(saved.json["content"]["content"]).decode()
    stored = await gitea.api("GET", "/repos/ana/shop/contents/compose.yaml")
    assert stored["content"] == b64(COMPOSE.replace('"5432', '"5433'))

    body = (await gateway.call("get_issue", {"index": 1})).json["body"]
    assert "ines" not in body
    assert (await approved("edit_issue", {"index": 1, "body": body + " please"})).code == "ok"
    assert (await gitea.api("GET", "/repos/ana/shop/issues/1"))["body"] == REPORT + " please"
