"""Against a mock issuer, which can answer as no real one would. compat/ has a real one."""

import base64
import hashlib
from urllib.parse import parse_qsl

import pytest
from yarl import URL

from tests.support.issuer import as_user, signed, write_keys
from tests.support.lab import eventually

POLICY = """
tools:
  - {name: buy, endpoint: $TOOL/buy, permission_level: 4, self_approval: confirm}
agents:
  - {name: bot, level: 2, tools: [buy]}
console: {url: "https://MAF.example/console/"}
identity:
  - issuer: $TOOL
    jwks_file: keys.json
    sign_in: {client_id: console, client_secret: planted-client-secret}
    users: {audience: app}
    user_id_claim: sub
    map: [{claims: {groups: risk}, role: approver}]
webhooks:
  - {name: chat, url: $TOOL/slack, format: slack}
"""


@pytest.fixture
def policy(embedded_lab, tool):
    write_keys(embedded_lab)
    names = ("authorization", "token", "userinfo")
    tool.answers["/.well-known/openid-configuration"] = {
        "issuer": tool.url,
        "authorization_response_iss_parameter_supported": True,
        **{f"{name}_endpoint": f"{tool.url}/{name}" for name in names},
    }
    return POLICY


@pytest.fixture
def sign_on(console_client, tool):
    async def sign_on(first, second, wanted="", *, claims=(), answer=(), info=(), cookie=None):
        """Begins at one replica, and comes back to another."""
        start = URL("sign-in/sso").with_query(next=wanted)
        away = await (await console_client(first, None)).get(str(start))
        asked = URL(away.headers["Location"]).query
        stated = {"sub": "ana", "iss": tool.url, "aud": "console", "nonce": asked["nonce"]}
        stated |= dict(claims)
        tool.answers["/token"] = {"id_token": signed(**stated), "access_token": "opaque"}
        tool.answers["/userinfo"] = {"sub": stated["sub"], "groups": ["risk"]} | dict(info)
        query = {"code": "c", "state": asked["state"], "iss": tool.url} | dict(answer)
        back = URL("sign-in/sso/callback").with_query({k: v for k, v in query.items() if v})
        browser = await console_client(second, None)
        browser.cookie = away.headers["Set-Cookie"].partition(";")[0] if cookie is None else cookie
        reply = await browser.get(str(back))
        cookies = [c for c in reply.headers.getall("Set-Cookie", []) if "maf_console=" in c]
        browser.cookie = "".join(cookies).partition(";")[0]
        reply.browser, reply.asked, reply.away, reply.cookies = browser, asked, away, cookies
        return reply

    return sign_on


async def test_a_slack_link_leads_through_sign_in_to_its_approval(lab, gateway, sign_on, tool):
    second = await lab.start() if lab.stores.postgres else gateway
    held = await gateway.call("buy", {}, headers=as_user("u7", iss=tool.url))
    page = f"/console/approvals/{held.json['approval_id']}"
    (message,) = await eventually(lambda: tool.at("/slack"))
    assert f"<https://maf.example{page}|" in message.json["blocks"][-1]["text"]["text"]

    back = await sign_on(gateway, second, page)
    assert (back.status, back.headers["Location"]) == (303, page)
    assert "For user u7" in (await back.browser.follow(back)).words
    assert back.asked["redirect_uri"] == "https://maf.example/console/sign-in/sso/callback"
    assert back.away.headers["Set-Cookie"].startswith("__Host-")
    assert all("Secure" in c for c in (back.away.headers["Set-Cookie"], *back.cookies))
    verifier = dict(parse_qsl(tool.at("/token")[0].body.decode()))["code_verifier"]
    challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())
    assert challenge.decode().rstrip("=") == back.asked["code_challenge"]

    await second.admin("POST", "/admin/tokens/revoke", {"operator": "ana"})
    assert (await back.browser.get(page)).status == 401


async def test_only_the_answer_to_this_browsers_request_signs_in(embedded, sign_on, tool):
    earlier = (await sign_on(embedded, embedded)).away.headers["Set-Cookie"].partition(";")[0]
    for change, said in [
        ({"cookie": ""}, "did not begin in this browser"),
        ({"cookie": earlier}, "did not begin in this browser"),
        ({"answer": {"state": "é"}}, "did not begin in this browser"),
        ({"answer": {"iss": "https://other.example"}}, "another issuer"),
        ({"answer": {"iss": None}}, "another issuer"),
        ({"answer": {"code": None, "error": "access_denied"}}, "access_denied"),
        ({"answer": {"code": None, "error": "call 555"}}, "with no code"),
        ({"claims": {"nonce": "another"}}, "nonce"),
        ({"claims": {"aud": "app"}}, "Audience"),
        ({"claims": {"aud": ["console", "x"], "azp": "x"}}, "azp"),
        ({"claims": {"iss": "https://other.example"}}, "Issuer"),
        ({"claims": {"exp": 1}}, "Expired"),
        ({"info": {"sub": "li"}}, "another person"),
    ]:
        back = await sign_on(embedded, embedded, **change)
        assert (back.status, back.cookies) == (401, [])
        assert said in back.words
    for address in ("https://evil.example", "//evil.example", "/console/../admin", "/\\x"):
        back = await sign_on(embedded, embedded, address)
        assert back.headers["Location"] == "/console/"
    id_token = tool.answers["/token"]["id_token"]
    assert (await back.browser.sign_in(id_token)).status == 401
    assert len([r for r in await embedded.audit(code="ERR701") if r["action"] == "sign_in"]) > 5


async def test_roles_follow_the_policy_and_a_user_sees_no_more_than_their_calls(
    embedded_lab, embedded, sign_on, tool
):
    mia = "mia@example.com"
    for user in (mia, "u8"):
        await embedded.call("buy", {}, headers=as_user(user, iss=tool.url))
    ana = (await sign_on(embedded, embedded)).browser
    user = (await sign_on(embedded, embedded, claims={"sub": mia}, info={"groups": []})).browser
    queue = await user.get("approvals")
    assert (queue.words.count("For user"), mia in queue.words) == (1, True)
    for page in ("agents", "tools", "calls", "policy", "lineage"):
        assert (await user.get(page)).status == 403
        assert page not in queue.words.lower().split()[:12]
    assert (await user.post("sign-out")).status == 403
    assert mia not in str(await embedded.audit())

    await embedded_lab.reload(embedded, POLICY.replace("confirm", "by_role").replace("risk", "x"))
    assert [(await one.get("approvals")).status for one in (ana, user)] == [401, 401]
    assert "maps it to nobody" in (await sign_on(embedded, embedded)).words
