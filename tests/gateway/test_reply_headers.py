import base64
import json
import random
import re
from urllib.parse import quote

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from multidict import CIMultiDict

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.upstreams.link_header import relations, split_links
from tests.support.mock_tool import MockTool

KEY = "planted-key-of-the-shop"
EMAIL = "ines@example.com"
POLICY = f"""
tools:
  - &shop
    name: find
    service: shop
    endpoint: $TOOL/v2/items
    route: /items
    method: GET
    permission_level: 1
    query: {{api_key: {KEY}}}
    input_schema: {{page: optional_integer, q: optional_string, cursor: optional_string}}
  - &item
    <<: *shop
    name: get
    endpoint: $TOOL/v2/items/{{id}}
    route: /items/{{id}}
    input_schema: {{id: integer}}
  - {{<<: *item, name: save, method: PUT, permission_level: 4}}
  - {{<<: *shop, name: make, method: POST, permission_level: 2}}
  - {{<<: *shop, name: run, method: POST, permission_level: 4, endpoint: $TOOL/v2/runs,
     route: /runs, after_approval: run}}
  - {{<<: *item, name: secret, endpoint: "$TOOL/v2/vault/{{id}}", route: "/vault/{{id}}"}}
  - {{<<: *shop, name: wide, endpoint: $TOOL/v2/wide, route: /wide, reply_headers: [default, X-*]}}
  - {{<<: *shop, name: narrow, endpoint: $TOOL/v2/narrow, route: /narrow, reply_headers: ETag}}
  - {{name: job, endpoint: "$TOOL/jobs/{{id}}", method: GET, permission_level: 1}}
agents:
  - {{name: bot, level: 2, tools: [find, get, save, make, run, wide, narrow, job]}}
  - {{name: free, level: 5, tools: [find, get, save, make]}}
policy:
  - {{rule: blind, action: deny,
     condition: {{tool: save, when: "!('If-Match' in args) || args['If-Match'] == '*'"}}}}
  - {{rule: cards, action: deny, stage: tool_result,
     condition: {{tool: wide, data_contains: credit_card}}}}
"""


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


def answer(headers, status=200, body=None):
    text = None if status in (204, 304) else json.dumps({"ok": True} if body is None else body)
    return lambda _: web.Response(
        text=text, status=status, headers=headers, content_type=text and "application/json"
    )


def proxy(gateway, method, target, agent="bot", headers=None, follow=False):
    url = target if target.startswith("http") else f"{gateway.url}/proxy/shop{target}"
    return gateway.send(method, url, gateway.token(agent), None, headers, allow_redirects=follow)


async def enveloped(gateway, name, arguments=None, **options):
    return (await gateway.call(name, arguments, headers={"Prefer": "envelope"}, **options)).json


async def rpc(gateway, method, agent="bot", **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return (await gateway.post("/mcp", message, agent=agent)).json["result"]


async def by_model(gateway, name, arguments, agent="bot"):
    return await rpc(gateway, "tools/call", agent, name=name, arguments=arguments)


def next_url(reply):
    return re.search(r'<([^>]*)>; rel="next"', reply.headers["Link"])[1]


async def test_the_allowlist_passes_paging_headers_and_never_a_cookie(gateway, tool):
    usual = {"ETag": 'W/"17712345678"', "X-Total-Count": "9", "X-RateLimit-Reset": "1767028735"}
    never = {"Set-Cookie": "a=b", "X-Auth-Token": "t", "X-Accel-Redirect": "/a", "X-Hop": "1"}
    sent = usual | never | {"X-Shard": f"7 {KEY}", "Connection": "X-Hop"}
    for name in ("items", "wide", "narrow"):
        tool.answers[f"/v2/{name}"] = answer(sent)

    def passed(reply):
        return {name: reply.headers[name] for name in sent if name in reply.headers}

    assert passed(await proxy(gateway, "GET", "/items")) == usual
    assert passed(await proxy(gateway, "GET", "/wide")) == usual | {"X-Shard": "7 <SECRET>"}
    assert passed(await proxy(gateway, "GET", "/narrow")) == {"ETag": usual["ETag"]}
    reply = await gateway.call("find")
    assert (reply.json, passed(reply)) == ({"ok": True}, usual)
    assert (await gateway.record(reply))["reply_headers"] == usual

    tool.answers["/v2/items"] = answer(usual | {"Retry-After": "7"}, 429)
    limited = await proxy(gateway, "GET", "/items")
    assert (limited.status, passed(limited), limited.headers["Retry-After"]) == (429, usual, "7")
    tool.answers["/v2/wide"] = answer(usual | {"X-Card": "4111 1111 1111 1111"})
    denied = await proxy(gateway, "GET", "/wide")
    assert (denied.code, passed(denied)) == ("ERR703", {})


@pytest.mark.parametrize("setting", ["reply_headers: [Set-Cookie]", "redirect_hosts: ['*']"])
def test_policy_cannot_pass_a_cookie_or_follow_to_any_host(tmp_path, setting):
    entry = "name: a, endpoint: 'http://localhost/a', method: GET, permission_level: 1"
    (tmp_path / "main.yaml").write_text(f"tools: [{{{entry}, {setting}}}]")
    with pytest.raises(PolicyError, match=r"never passed on|write a host"):
        load_policy(tmp_path)


async def test_urls_lead_to_the_gateway_or_stay_as_they_are(gateway, tool):
    shop, public = f"{gateway.url}/proxy/shop", "https://shop.example"
    pages = {
        f"{tool.url}/v2/items?api_key={KEY}&page=2&k={KEY}": f"{shop}/items?page=2",
        "?page=2&nextToken=Xk7mQz9vT2pL%3D": f"{shop}/items?page=2&nextToken=Xk7mQz9vT2pL%3D",
        f"{tool.url}/v2/shops/17/items?page=2": f"{shop}/items?page=2",
        f"{public}/sub/v2/items?page=2&ids=1,2": f"{shop}/items?page=2&ids=1,2",
        f"{public}/help?k={KEY}": f"{public}/help?k=%3CSECRET%3E",
    }
    for written, shown in pages.items():
        links = [("link", f'<{written}>; rel="next"'), ("Link", '<items/1>; title="a, b"; rel=up')]
        tool.answers["/v2/items"] = answer(CIMultiDict(links))
        header = (await proxy(gateway, "GET", "/items")).headers["Link"]
        assert header == f'<{shown}>; rel="next", <{shop}/items/1>; title="a, b"; rel=up'
    locations = {
        "items/7#top": f"{shop}/items/7#top",
        f"{public}/v2/items/7": f"{shop}/items/7",
        f"{tool.url}/v2/other/7": f"{shop}/other/7",
        f"{tool.url}/v2/%2e%2e/%2e%2e/v1/tools": f"{tool.url}/v2/%2e%2e/%2e%2e/v1/tools",
        "/web/7": "/web/7",
        "http://[bad": "http://[bad",
    }
    for written, shown in locations.items():
        tool.answers["/v2/items"] = answer({"Location": written})
        assert (await proxy(gateway, "GET", "/items")).headers["Location"] == shown
    tool.answers["/v2/items"] = answer({"Location": "items/7", "Link": "nonsense"})
    reply = await proxy(gateway, "GET", "/items", headers={"X-Forwarded-Proto": "https"})
    assert reply.headers["Location"] == f"{shop.replace('http', 'https')}/items/7"
    assert reply.headers["MAF-Omitted-Headers"] == "Link"
    assert KEY not in json.dumps(await gateway.audit())


async def test_a_masked_link_leads_to_the_real_next_page_at_every_api(gateway, tool):
    cursor = base64.b64encode(json.dumps({"after": EMAIL}).encode()).decode()
    query = f"page=2&q={quote(EMAIL)}&cursor={quote(cursor)}&after=abc"
    tool.answers["/v2/items"] = answer({"Link": f'<?{query}>; rel="next"'}, body=[1])
    real = {"page": "2", "q": EMAIL, "cursor": cursor, "after": "abc", "api_key": KEY}

    first = await proxy(gateway, "GET", "/items")
    assert "EMAIL_" in first.headers["Link"]
    assert not re.search(f"ines|{cursor[:24]}", first.headers["Link"])
    assert (await proxy(gateway, "GET", next_url(first))).status == 200
    assert dict(tool.seen[-1].request.query) == real

    [link] = (await enveloped(gateway, "find"))["http"]["links"]
    page, note = (await by_model(gateway, "find", {}))["content"]
    assert (page["text"], json.loads(note["text"])["maf_http"]["links"]) == ("[1]", [link])
    assert (link["rel"], link["tool"], link["arguments"]["page"]) == ("next", "find", 2)
    assert not (await by_model(gateway, link["tool"], link["arguments"]))["isError"]
    assert dict(tool.seen[-1].request.query) == real

    assert (await gateway.call("find", {"after": "abd"})).code == "ERR722"
    assert (await gateway.call("find", {"after": "abc"}, agent="free")).code == "ERR722"
    await gateway.call("make", {"q": link["arguments"]["q"]})
    assert "ines" not in tool.seen[-1].body.decode()
    assert next_url(await proxy(gateway, "GET", "/items", "free")).endswith(query)
    assert not re.search(f"ines|{cursor[:24]}", json.dumps(await gateway.audit()))
    assert "headers.Link" in (await gateway.record(first))["in_result"][0]["field"]


async def test_a_link_repeats_what_its_url_cannot_hold(embedded_lab, tool):
    gateway = await embedded_lab.start("""
    tools:
      - name: search
        service: shop
        endpoint: $TOOL/search?beta=true
        route: /search?beta=true
        permission_level: 1
        arguments: {page: query, tenant: {in: header, name: X-Tenant}}
    agents: [{name: bot, level: 2, tools: [search]}]
    """)
    tool.answers["/search"] = answer({"Link": "<?page=2>; rel=next"})
    first = {"text": "lamp", "tenant": "north", "page": "1"}
    [link] = (await enveloped(gateway, "search", first | {"If-Match": "*"}))["http"]["links"]
    assert link["url"] == "/proxy/shop/search?beta=true&page=2"
    assert link["arguments"] == first | {"page": "2"}


async def test_a_cursor_in_a_header_of_its_own_can_be_sent_back(gateway, tool):
    headers = {"X-Next-Cursor": f"7:{EMAIL}", "Content-Disposition": 'inline; filename="Zyx Okon"'}
    tool.answers["/v2/items"] = answer(headers, body={"customer_name": "Zyx Okon"})
    shown = (await gateway.call("find", task="t")).headers
    assert not re.search("ines|Zyx", str(shown))
    await gateway.call("find", {"cursor": shown["X-Next-Cursor"]}, task="t")
    assert tool.seen[-1].request.query["cursor"] == f"7:{EMAIL}"


async def test_a_location_is_replayed_and_names_a_granted_tool(gateway, tool):
    tool.answers["/v2/items"] = answer({"Location": f"{tool.url}/v2/items/7"}, 201)
    first, again = [await gateway.call("make", key="k") for _ in range(2)]
    assert (again.replayed, len(tool.seen), again.headers["MAF-Tool-Status"]) == (True, 1, "201")
    assert again.headers["Location"] == first.headers["Location"]

    tool.answers["/v2/items"] = answer({"Location": "/v2/vault/7"}, 201)
    links = (await enveloped(gateway, "make", key="l"))["http"]["links"]
    assert links == [{"rel": "location", "url": "/proxy/shop/vault/7"}]

    polled = {"Operation-Location": f"{tool.url}/jobs/a%20b", "Retry-After": "2"}
    tool.answers["/v2/items"] = tool.answers["/v2/runs"] = answer(polled, 202)
    link = {"rel": "operation-location", "url": "/jobs/a%20b", "tool": "job"}
    links = [link | {"arguments": {"id": "a b"}}]
    http = {"status": 202, "headers": {"Retry-After": "2"}, "links": links}
    result = await by_model(gateway, "make", {"page": 1})
    assert result["structuredContent"] == {"ok": True, "maf_http": http}

    held = await gateway.call("run")
    await gateway.decide(held)
    path = f"/v1/approvals/{held.json['approval_id']}"
    assert (await gateway.get(path, headers={"Prefer": "wait=10"})).json["http"] == http


async def test_a_result_with_nothing_to_follow_keeps_its_shape_at_mcp(gateway, tool):
    tool.answers["/v2/items"] = answer({"X-RateLimit-Remaining": "5"}, body={})
    result = await by_model(gateway, "find", {})
    assert (len(result["content"]), result["structuredContent"]) == (1, {})
    tool.answers["/v2/items"] = answer({}, 202, {})
    result = await by_model(gateway, "find", {})
    assert result["structuredContent"] == {"maf_http": {"status": 202}}


async def test_conditional_requests_work_with_no_declaration(gateway, tool):
    etag = f'"{EMAIL}:1"'

    def item(seen):
        if seen.headers.get("If-Match", etag) != etag:
            return answer({"ETag": etag}, 412)(seen)
        return answer({"ETag": etag}, 304 if seen.headers.get("If-None-Match") == etag else 200)(
            seen
        )

    tool.answers["/v2/items/1"] = item
    listed = {t["name"]: t["inputSchema"] for t in (await rpc(gateway, "tools/list"))["tools"]}
    assert list(listed["get"]["properties"]) == ["id", "If-None-Match"]
    assert list(listed["save"]["properties"]) == ["id", "If-Match"]

    masked = (await proxy(gateway, "GET", "/items/1")).headers["ETag"]
    same = await proxy(gateway, "GET", "/items/1", headers={"If-None-Match": masked})
    assert (same.status, same.body, same.headers["ETag"], "ines" in masked) == (304, b"", masked, 0)
    same = await gateway.call("get", {"id": 1}, headers={"If-None-Match": masked})
    assert (same.json, same.headers["MAF-Tool-Status"]) == (None, "304")
    result = await by_model(gateway, "get", {"id": 1, "If-None-Match": masked})
    assert json.loads(result["content"][1]["text"])["maf_http"]["status"] == 304
    assert (await gateway.call("get", {"id": 1, "If-None-Match": ""})).json == {"ok": True}
    assert "If-None-Match" not in tool.seen[-1].headers

    held = await gateway.call("save", {"id": 1, "If-Match": masked})
    assert "If-Match" in (await gateway.pending())[0]["arguments"]
    await gateway.decide(held)
    assert (await gateway.call("save", {"id": 1, "If-Match": '"2"'})).code == "ERR751"
    assert (await gateway.call("save", {"id": 1}, headers={"If-Match": masked})).code == "ok"
    assert (tool.seen[-1].headers["If-Match"], tool.seen[-1].json) == (etag, {})

    def put(tag, **headers):
        return proxy(gateway, "PUT", "/items/1", "free", {"If-Match": tag} | headers)

    stale = await put('"0"', **{"Idempotency-Key": "k"})
    assert (stale.status, stale.headers["ETag"]) == (412, etag)
    assert (await put(etag, **{"Idempotency-Key": "k"})).code == "ERR732"
    assert (await put("*")).code == "ERR703"
    result = await by_model(gateway, "save", {"id": 1, "If-Match": '"9"'}, "free")
    assert result["structuredContent"]["http"] == {"status": 412, "headers": {"ETag": etag}}
    for wrong in (7, "a\r\nX: y"):
        assert (await gateway.call("get", {"id": 1, "If-None-Match": wrong})).code == "ERR722"


async def test_a_redirect_reaches_the_agent_only_where_it_leads_to_a_tool(gateway, tool):
    tool.answers["/v2/items/1"] = answer({"Location": "/v2/items/2"}, 301)
    tool.answers["/v2/items/2"] = {"id": 2}
    assert (await proxy(gateway, "GET", "/items/1", follow=True)).json == {"id": 2}
    assert await gateway.codes(6, "get", {"id": 1}) == ["ERR762"] * 6
    moved = (await gateway.call("get", {"id": 1})).json
    assert (moved["disposition"], moved["http"]["links"][0]["arguments"]) == ("correct", {"id": 2})

    tool.answers["/v2/items/1"] = answer({"Location": "/v2/vault/1"}, 302)
    assert (await proxy(gateway, "GET", "/items/1", follow=True)).code == "ERR702"
    for elsewhere in ("/v2/unknown", "https://cdn.example/v2/items/2"):
        tool.answers["/v2/items/1"] = answer({"Location": elsewhere}, 303)
        reply = await proxy(gateway, "GET", "/items/1")
        assert ("redirect_hosts" in reply.json["detail"], reply.json["http"]) == (
            1,
            {"status": 303},
        )
        assert "Location" not in reply.headers

    tool.answers["/v2/items"] = answer({"Location": "items/2"}, 303)
    assert (await proxy(gateway, "POST", "/items", follow=True)).json == {"id": 2}
    done = await enveloped(gateway, "make", key="a")
    assert (done["result"], done["http"]["links"][0]["tool"]) == (None, "get")
    tool.answers["/v2/items"] = answer({"Location": "https://pay.example/7"}, 303)
    done = await proxy(gateway, "POST", "/items", headers={"Idempotency-Key": "b"})
    assert (done.status, done.headers["Location"]) == (200, "https://pay.example/7")


async def test_listed_hosts_are_followed_and_get_no_credential(embedded_lab, tool):
    async with MockTool().serving() as store:
        hosts = [f"localhost:{tool.port}", f"localhost:{store.port}"]
        gateway = await embedded_lab.start(f"""
        tools:
          - {{name: get, endpoint: "$TOOL/{{name}}", method: GET, permission_level: 1,
             headers: {{X-Key: {KEY}}}, query: {{key: {KEY}}}, redirect_hosts: {hosts}}}
        agents: [{{name: bot, level: 2, tools: [get]}}]
        """)
        tool.answers["/old"] = answer({"Location": "/new"}, 301)
        tool.answers["/new"] = answer({"Location": f"{store.url}/blob?sig=a%2Fb%7E"}, 302)
        store.answers["/blob"] = answer({"ETag": '"1"'}, body={"owner": EMAIL})
        reply = await gateway.call("get", {"name": "old"})
        assert (reply.json["owner"][:7], reply.headers["ETag"]) == ("<EMAIL_", '"1"')
        assert (tool.seen[1].target, tool.seen[1].headers["X-Key"]) == (f"/new?key={KEY}", KEY)
        assert (store.seen[0].target, store.seen[0].headers.get("X-Key")) == (
            "/blob?sig=a%2Fb%7E",
            None,
        )

        store.answers["/blob"] = answer({"Location": f"{tool.url}/back"}, 307)
        await gateway.call("get", {"name": "new"})
        assert (tool.seen[-1].target, tool.seen[-1].headers.get("X-Key")) == ("/back", None)
        tool.answers["/loop"] = answer({"Location": "/loop"}, 302)
        tool.answers["/far"] = answer({"Location": f"http://127.0.0.1:{store.port}/far"}, 302)
        codes = [(await gateway.call("get", {"name": name})).code for name in ("loop", "far")]
        assert (codes, len(tool.at("/loop")), store.at("/far")) == (["ERR762"] * 2, 6, [])


async def test_long_headers_pass_or_are_named(gateway, tool):
    long = "c" * 9000
    tool.answers["/v2/items"] = answer({"X-Next-Cursor": long, "X-Cursor": "d" * 40_000}, 201)
    reply = await gateway.call("make", headers={"Prefer": "envelope"})
    assert reply.headers["MAF-Omitted-Headers"] == "X-Cursor, X-Next-Cursor"
    assert reply.json["http"]["headers"] == {"X-Next-Cursor": long}
    tool.answers["/v2/items"] = answer({"X-Any": "e" * 70_000})
    for name, code in (("find", "ERR762"), ("make", "ERR734")):
        reply = await gateway.call(name, {"page": 1})
        assert (reply.code, "over 65536 bytes" in reply.json["detail"]) == (code, True)


async def test_no_header_breaks_a_reply_or_leaks_from_it(gateway, tool):
    pieces = [tool.url, "http://", "//", "/v2/", "items", "/7", "..", "%2e", "%ff", "%", "?", "#"]
    pieces += ["&", "=", "q=", "page=", "a[b]=", "[", "@", ":", "\\", " ", '"', ",", "<", "é", "\t"]
    pieces += [f"/{KEY}/", f"?q={EMAIL}&"]
    seeded = random.Random(17)
    for _ in range(150):
        text = "".join(seeded.choices(pieces, k=seeded.randrange(8)))
        headers = {"Location": text, "Link": f"<{text}>; rel=next", "ETag": text}
        status = seeded.choice((200, 201, 302, 404))
        tool.answers["/v2/items"] = answer(headers, status)
        reply = await proxy(gateway, "GET", "/items")
        assert reply.status == status or (status, reply.code) == (302, "ERR762"), text
        assert not re.search(f"{KEY}|{EMAIL}", f"{reply.headers}{reply.text}"), text


@given(
    st.lists(
        st.tuples(
            st.text("a/,;=\"'", max_size=8),
            st.text('<>,;= \\"r', max_size=8),
            st.sampled_from(["next", '"next"', '"Prev next"']),
        ),
        max_size=4,
    )
)
def test_any_list_of_links_is_split_where_it_was_joined(written):
    links = [(url, f"; title={json.dumps(title)} ; REL={rel}") for url, title, rel in written]
    assert split_links(" , ".join(f"<{url}>{parameters}" for url, parameters in links)) == links
    assert all(relations(parameters)[-1] == "next" for _, parameters in links)
