"""`MAF-User-Token` takes the tokens that a real OpenID provider gives to an application."""

POLICY = """
tools:
  - name: my_orders
    endpoint: $TOOL/orders
    permission_level: 1
    input_schema: {{customer: string}}
    fill: {{customer: user.id}}
agents:
  - {{name: bot, level: 3, tools: [my_orders], require_user: true}}
policy:
  - rule: no-customers
    action: deny
    condition: {{when: "has(user.claims.groups) && 'customers' in user.claims.groups"}}
identity:
  - issuer: {issuer}
    audience: https://maf.example
    map: [{{claims: {{groups: risk}}, role: admin}}]
    users: {{audience: [{client}, https://shop.example]}}
"""


async def test_id_tokens_and_access_tokens_name_the_user(identity_server, embedded_lab, tool):
    shop, other = await identity_server.register(), await identity_server.register()
    policy = POLICY.format(issuer=identity_server.url, client=shop["client_id"])
    gateway = await embedded_lab.start(policy)

    async def orders(token):
        return await gateway.call("my_orders", {}, headers={"MAF-User-Token": token})

    async def audit(token):
        return await gateway.send("GET", f"{gateway.admin_url}/admin/audit", token)

    ana = await identity_server.tokens(shop, "ana", "https://shop.example")
    for token in (ana["id_token"], ana["access_token"]):
        reply = await orders(token)
        assert (reply.code, (await gateway.record(reply))["user"]) == ("ok", "ana")
        assert tool.seen[-1].json == {"customer": "ana"}
        assert (await audit(token)).code == "ERR701"

    mia = await identity_server.tokens(shop, "mia", "https://shop.example")
    assert (await orders(mia["access_token"])).code == "ERR703"

    elsewhere = await identity_server.tokens(other, "ana")
    as_operator = await identity_server.tokens(other, "ana", "https://maf.example")
    assert (await audit(as_operator["access_token"])).code == "ok"
    for token in (elsewhere["id_token"], elsewhere["access_token"], as_operator["access_token"]):
        assert (await orders(token)).code == "ERR701"
