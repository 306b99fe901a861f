"""Real gateways and kernels, started from what the chart renders."""

import asyncio
import json
import ssl
import time
from contextlib import AsyncExitStack
from pathlib import Path

import aiohttp
import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric import ec

from tests.deploy.chart import CLUSTER, POLICY, SANDBOX, SIDECAR, TLS, render
from tests.deploy.node import Node
from tests.support.lab import Reply, eventually
from tests.support.mock_tool import MockTool

ISSUER = "https://kubernetes.default.svc.cluster.local"
KEY = ec.generate_private_key(ec.SECP256R1())
AUTHORITY = trustme.CA()
LEAF = AUTHORITY.issue_cert("localhost", "127.0.0.1")


def issue_token(account, audience):
    claims = {"sub": f"system:serviceaccount:shop:{account}", "aud": [audience or ISSUER]}
    return jwt.encode(claims | {"iss": ISSUER, "exp": time.time() + 600}, KEY, "ES256")


async def send(url, token=None, body=None, **headers):
    trust = ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode())
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        aiohttp.ClientSession(headers=headers) as http,
        http.request("GET" if body is None else "POST", url, json=body, ssl=trust) as response,
    ):
        return Reply(response.status, response.headers, await response.read())


@pytest.fixture
async def install(tmp_path, tool):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    LEAF.configure_cert(tls)
    async with MockTool().serving(tls) as api, AsyncExitStack() as stack:
        public = jwt.get_algorithm_by_name("ES256").to_jwk(KEY.public_key(), as_dict=True)
        api.answers["/openid/v1/jwks"] = {"keys": [public]}
        addresses = {
            "http://crm.internal": tool.url,
            "https://kubernetes.default.svc/": f"{api.url}/",
        }

        def installed(*values):
            node = Node(tmp_path, stack, render(*values), issue_token, addresses)
            authority = {"ca.crt": AUTHORITY.cert_pem.bytes().decode()}
            pair = dict.fromkeys(
                ["tls.crt", "tls.key"], LEAF.private_key_and_cert_chain_pem.bytes().decode()
            )
            node.add("ConfigMap", "kube-root-ca.crt", **authority)
            node.add("Secret", "certificate", **authority, **pair)
            node.add("Secret", "crm", token="the-first-credential")
            return node

        yield installed


def token_of(agent):
    return Path(agent.env["MAF_TOKEN_FILE"]).read_text()


def call(agent, tool, arguments, **headers):
    url = f"{agent.env['MAF_GATEWAY_URL']}/v1/tools/{tool}"
    return send(url, token_of(agent), arguments, **headers)


async def test_a_sidecar_reloads_drains_and_keeps_a_write_once_in_the_next_pod(install, tool):
    node = install(SIDECAR)
    gateway, agent = (await node.run("analyst")).values()
    tool.answers["/customers/7"] = {"email": "ines@example.com"}
    assert (await call(agent, "get_customer", {"id": 7})).json["email"].startswith("<EMAIL_")
    assert tool.seen[-1].headers["Authorization"] == "Bearer the-first-credential"

    secrets = [*node.read("Secret", "maf").values(), "the-first-credential"]
    files = [file.read_text() for file in agent.root.rglob("*") if file.is_file()]
    assert not [secret for secret in secrets if secret in json.dumps([agent.env, files])]
    admin, scraping = gateway.url(18081), node.read("Secret", "maf")["MAF_METRICS_TOKEN"]
    for path, body in [
        ("/metrics", None),
        ("/admin/audit", None),
        ("/admin/approvals", None),
        ("/admin/agents/analyst/restore", {}),
    ]:
        for token in (None, token_of(agent)):
            assert (await send(admin + path, token, body)).code == "ERR701", path
    async with aiohttp.ClientSession() as http:
        signing_in = await http.post(f"{admin}/console/sign-in", data={"token": token_of(agent)})
        assert (signing_in.status, signing_in.cookies) == (401, {})
    assert "maf_calls_total" in (await send(f"{admin}/metrics", scraping)).text
    assert (await send(f"{admin}/admin/audit", scraping)).code == "ERR701"

    rule = "policy: [{rule: r, action: deny, condition: {tool: get_customer}}]"
    upgraded = render(SIDECAR, {"policy": {"text": POLICY + rule}})
    assert upgraded["Deployment", "analyst"] == node.objects["Deployment", "analyst"]
    node.objects["ConfigMap", "maf-policy"] = upgraded["ConfigMap", "maf-policy"]
    node.add("Secret", "crm", token="the-second-credential")
    node.sync()

    async def is_denied():
        return (await call(agent, "get_customer", {"id": 7})).status == 403

    await eventually(is_denied)

    tool.answers["/notes"] = tool.hang
    note = ("add_note", {"text": "hello"})
    writing = asyncio.create_task(call(agent, *note, **{"Idempotency-Key": "k"}))
    (seen,) = await eventually(lambda: tool.at("/notes"))
    assert seen.headers["Authorization"] == "Bearer the-second-credential"
    gateway.process.terminate()
    await eventually(lambda: "draining" in (gateway.root / "log").read_text())
    assert not await gateway.passes("readinessProbe")
    assert await gateway.passes("livenessProbe")
    tool.release.set()
    assert ((await writing).code, await gateway.process.wait()) == ("ok", 0)

    _, agent = (await node.run("analyst")).values()
    assert (await call(agent, *note, **{"Idempotency-Key": "k"})).replayed
    assert len(tool.at("/notes")) == 1


async def test_replicas_a_service_and_a_worker_carry_a_task_over_tls(install, tool, shared_stores):
    node = install(CLUSTER, TLS)
    node.add("Secret", "maf-stores", redis=shared_stores.redis, postgres=shared_stores.postgres)
    node.add("Secret", "kernel-stores", redis=f"{shared_stores.redis}/1")
    pods = await asyncio.gather(node.run("maf"), node.run("maf"))
    first, second = (pod["maf-gateway"] for pod in pods)
    node.addresses["https://maf-gateway.shop.svc:8080"] = first.url(8080, "https")
    service, _ = await asyncio.gather(node.run("maf-kernel"), node.run("maf-worker"))

    token = node.read("Secret", "maf-kernel")["MAF_SERVICE_TOKENS"].removeprefix("admin=")
    tasks = f"{service['kernel'].url(8090)}/v1/tasks"
    await send(tasks, token, {"workflow": "analyst", "id": "t"})

    async def ended():
        task = (await send(f"{tasks}/t", token)).json
        return task["status"] in ("COMPLETED", "FAILED") and task

    assert (await eventually(ended))["summary"] == "Noted"
    assert [seen.json for seen in tool.seen] == [{"text": "hello"}]
    auditor = await second.execute("maf-gateway", "token", "--operator", "a", "--role", "auditor")
    audit = await send(f"{second.url(8081, 'https')}/admin/audit?tool=add_note", auditor)
    assert {record["agent"] for record in audit.json["records"]} == {"analyst"}


@pytest.mark.usefixtures("bubblewrap")
async def test_functions_come_from_their_own_config_map(install):
    policy = POLICY.replace("add_note", "twice").replace("name: twice", "name: other")
    policy += "---\ntools: [{name: twice, permission_level: 1}]"
    node = install(SANDBOX, {"policy": {"text": policy}})
    node.add("ConfigMap", "functions", **{"sums.py": "def twice(n: int) -> int: return 2 * n"})
    url = (await node.run("maf"))["maf-gateway"].url(8080)
    assert (await send(f"{url}/v1/tools/twice", issue_token("analyst", "maf"), {"n": 4})).json == 8
