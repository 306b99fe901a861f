"""Token exchange at a real identity server, and assertions verified by the `jose` library."""

import asyncio

import jwt

EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"
APP, CRM = "https://app.example", "https://crm.example"
POLICY = """
identity:
  - {{issuer: "{url}", users: {{audience: "{app}"}}}}
tools:
  - name: by_token
    endpoint: $TOOL/crm
    permission_level: 1
    oauth: {{{client}}}
  - name: by_assertion
    endpoint: $TOOL/crm
    permission_level: 1
    user_assertion: {{audience: "{url}"}}
    oauth: {{{client}, subject_token: assertion}}
agents:
  - {{name: bot, level: 3, tools: [by_token, by_assertion]}}
"""


async def test_a_tool_gets_the_issuers_token_for_each_user(identity_server, embedded_lab):
    server, tool = identity_server, embedded_lab.tool
    embedded_lab.write("agents: [{name: bot, level: 3}]")
    first = await embedded_lab.start()
    keys = (await first.get("/.well-known/jwks.json")).json
    await first.stop()
    # This server trusts the assertions that a client signs with the keys that it registered.
    own = await server.register(
        grant_types=[EXCHANGE], response_types=[], redirect_uris=[], jwks=keys
    )
    client = (
        f'grant: token_exchange, token_url: "{server.url}/token", audience: "{CRM}", '
        f'client_id: "{own["client_id"]}", client_secret: "{own["client_secret"]}"'
    )
    gateway = await embedded_lab.start(POLICY.format(url=server.url, app=APP, client=client))
    application, issuers_keys = await server.register(), jwt.PyJWKClient(f"{server.url}/jwks")
    tool.answers["/crm"] = lambda seen: {"got": seen.headers["Authorization"]}

    async def user_seen():
        token = tool.seen[-1].headers["Authorization"].removeprefix("Bearer ")
        key = await asyncio.to_thread(issuers_keys.get_signing_key_from_jwt, token)
        return jwt.decode(token, key, ["RS256"], audience=CRM, issuer=server.url)["sub"]

    for login in ("ana", "li"):
        token = (await server.tokens(application, login, APP))["access_token"]
        for _ in range(2):
            reply = await gateway.call("by_token", headers={"MAF-User-Token": token})
            assert (reply.json, await user_seen()) == ({"got": "Bearer <SECRET>"}, login)
    assert len({seen.headers["Authorization"] for seen in tool.seen}) == 2

    task = {"agents": ["bot"], "user": {"id": "mia"}}
    opened = await gateway.post("/v1/tasks", task, token=gateway.operator("orchestrator"))
    assert (await gateway.call("by_assertion", token=opened.json["tokens"]["bot"])).code == "ok"
    assert await user_seen() == "mia"
