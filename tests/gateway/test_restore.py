"""Saving what was read: values come back in their places, and nowhere else."""

import base64
import json
import re

import pytest
from aiohttp import web

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.tooling.simulation.comparison import compare
from maf_gateway.policy.tooling.simulation.traffic import from_export
from maf_pii import PLACEHOLDER

POLICY = """
tools:
  - {name: read_file, endpoint: $TOOL/read, permission_level: 1}
  - name: write_file
    endpoint: $TOOL/write
    permission_level: 2
    restore: {from: read_file, same: [path]}
  - name: edit_file
    endpoint: $TOOL/edit
    permission_level: 2
    restore: {from: read_file, same: path, into: ['edits[].old', 'edits[].new']}
  - name: get_record
    endpoint: $TOOL/records/{id}
    method: GET
    service: crm
    permission_level: 1
    pii_fields: {nick: person}
  - name: put_record
    endpoint: $TOOL/records/{number}
    method: PUT
    service: crm
    permission_level: 2
    effect: stateful
  - {name: set_note, endpoint: $TOOL/note, method: PATCH, permission_level: 2, effect: stateful}
  - {name: mail, endpoint: $TOOL/mail, permission_level: 2}
  - {name: put_elsewhere, endpoint: $OTHER/put, method: PUT, permission_level: 2, effect: stateful}
agents:
  - {name: bot, level: 2, tools: &all [read_file, write_file, edit_file, get_record, put_record,
                                        set_note, mail, put_elsewhere]}
  - {name: other, level: 2, tools: *all}
  - {name: free, level: 5, tools: *all}
"""
PASSWORD = "Xk7mQz9vT2pLw4"
EMAIL = "ines.duarte@example.com"
COMPOSE = f"""services:
  db:
    image: postgres:16
    ports: ["5432:5432"]
    environment:
      POSTGRES_PASSWORD: {PASSWORD}
      DATABASE_URL: postgres://svc:{PASSWORD}@db:5432/shop
# Ask {EMAIL} before a change.
"""
RECORD = {
    "id": 7,
    "nick": "zq-the-great",
    "phone": 13800138000,
    "body": f"Reported by {EMAIL} today",
    "env": [{"name": "LOG", "value": "debug"}, {"name": "DB", "password": PASSWORD}],
}


def b64(text):
    return base64.b64encode(text.encode()).decode()


class Shop:
    """Files and one record, behind a gateway."""

    def __init__(self, tool):
        self.files = {"compose.yaml": COMPOSE, "notes.txt": "Nothing here.\n"}
        self.record = RECORD
        self.tool = tool
        tool.answers["/read"] = lambda seen: {"content": self.files[seen.json["path"]]}
        tool.answers["/write"] = self._write
        tool.answers["/records/7"] = tool.answers["/records/8"] = self._record

    async def start(self, lab, more="", old="", new=""):
        other = self.tool.url.replace("localhost", "127.0.0.1")
        policy = POLICY.replace("$OTHER", other).replace(old, new)
        self.gateway = await lab.start(policy + more)
        return self

    def _write(self, seen):
        self.files[seen.json["path"]] = seen.json["content"]
        return {"saved": True}

    def _record(self, seen):
        if seen.method == "PUT":
            self.record = seen.json
        return self.record

    async def read(self, path="compose.yaml", **options):
        return (await self.gateway.call("read_file", {"path": path}, **options)).json["content"]

    async def write(self, content, path="compose.yaml", **options):
        return await self.gateway.call("write_file", {"path": path, "content": content}, **options)

    async def get(self, **options):
        return (await self.gateway.call("get_record", {"id": 7}, **options)).json

    async def put(self, record, number=7, **options):
        return await self.gateway.call("put_record", {"number": number, **record}, **options)


@pytest.fixture
async def shop(embedded_lab, tool):
    return await Shop(tool).start(embedded_lab)


def secret_in(text):
    return re.search("<SECRET_[0-9a-f]{10}>", text)[0]


@pytest.mark.parametrize("task", [None, "t"])
@pytest.mark.parametrize("agent", ["bot", "free"])
async def test_an_edit_keeps_every_value(lab, tool, agent, task):
    shop = await Shop(tool).start(lab)
    text = await shop.read(agent=agent, task=task)
    assert PASSWORD not in text
    reply = await shop.write(text.replace('"5432:', '"5433:'), agent=agent, task=task)
    assert (reply.code, shop.files["compose.yaml"]) == ("ok", COMPOSE.replace('"5432:', '"5433:'))
    assert PASSWORD not in json.dumps(await shop.gateway.audit())


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("      ", "        "),
        lambda text: "\n".join(reversed(text.split("\n"))),
        lambda text: re.sub(r"(PASSWORD: \S+)", r"\1  # rotated in May", text),
        lambda text: text.replace("before a change", "first"),
        lambda text: re.sub(r" +DATABASE_URL.*\n", "", text),
    ],
)
async def test_a_line_may_move_and_gain_a_comment(shop, edit):
    assert (await shop.write(edit(await shop.read()))).code == "ok"
    assert shop.files["compose.yaml"] == edit(COMPOSE)


@pytest.mark.parametrize(("read_as", "saved_as"), [(b64, b64), (b64, str), (str, b64)])
async def test_an_edit_inside_base64(shop, read_as, saved_as):
    shop.files["compose.yaml"] = read_as(COMPOSE)
    text = await shop.read()
    text = base64.b64decode(text).decode() if read_as is b64 else text
    assert PASSWORD not in text
    assert (await shop.write(saved_as(text.replace(":16", ":17")))).code == "ok"
    assert shop.files["compose.yaml"] == saved_as(COMPOSE.replace(":16", ":17"))


@pytest.mark.parametrize("encode", [str, b64])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + f"# {secret_in(text)}\n",
        lambda text: text.replace("POSTGRES_PASSWORD", "GREETING"),
        lambda text: text.replace("@db:", "@evil.example:"),
        lambda text: text + f"POSTGRES_PASSWORD: {secret_in(text)}\n",
        lambda text: text.replace(secret_in(text), "<SECRET_0123456789>"),
    ],
)
async def test_a_secret_that_has_left_its_line_is_refused(shop, edit, encode):
    reply = await shop.write(encode(edit(await shop.read())))
    assert (reply.status, reply.code, reply.json["disposition"]) == (422, "ERR725", "correct")
    assert "Call read_file for the same path" in reply.json["detail"]
    assert reply.json["errors"][0]["field"] == "content"
    assert not shop.tool.at("/write")


async def test_nothing_is_restored_into_another_resource_field_agent_or_task(shop):
    text = await shop.read(task="t")
    in_message = {"path": "compose.yaml", "content": "x", "message": text}
    replies = [
        await shop.write(text, "notes.txt", task="t"),
        await shop.write(text, task="t", agent="other"),
        await shop.write(text, task="u"),
        await shop.write(text),
        await shop.gateway.call("write_file", in_message, task="t"),
    ]
    assert [reply.code for reply in replies] == ["ERR725"] * 5
    assert not shop.tool.at("/write")


async def test_an_edit_that_would_unmask_a_value_on_the_next_read_is_refused(shop):
    shop.files["people.csv"] = "full_name,city\nZyx Qwertyu,Porto\nVbn Asdfgh,Braga\n"
    text = await shop.read("people.csv")
    assert "Zyx" not in text
    reply = await shop.write(text.replace("full_name", "thing"), "people.csv")
    assert (reply.code, "no longer be recognised" in reply.text) == ("ERR725", True)
    assert (await shop.write(text.replace("Porto", "Faro"), "people.csv")).code == "ok"
    assert "Zyx Qwertyu,Faro" in shop.files["people.csv"]


async def test_json_text_may_be_laid_out_anew(shop):
    shop.files["a.json"] = json.dumps({"port": 1, "db": {"password": PASSWORD}, "tel": 13800138000})
    value = json.loads(await shop.read("a.json")) | {"port": 2}
    assert (await shop.write(json.dumps(value, indent=2), "a.json")).code == "ok"
    wanted = {"port": 2, "db": {"password": PASSWORD}, "tel": 13800138000}
    assert shop.files["a.json"] == json.dumps(wanted, indent=2)


async def test_fragments_of_an_edit_are_restored(shop):
    line = next(line for line in (await shop.read()).split("\n") if "POSTGRES_PASS" in line)
    edits = [{"old": line, "new": f"{line}\n      TZ: UTC"}]
    reply = await shop.gateway.call("edit_file", {"path": "compose.yaml", "edits": edits})
    real = f"      POSTGRES_PASSWORD: {PASSWORD}"
    assert reply.code == "ok"
    assert shop.tool.at("/edit")[0].json["edits"] == [
        {"old": real, "new": f"{real}\n      TZ: UTC"}
    ]


async def test_get_and_put_of_one_url_need_no_policy(shop):
    record = await shop.get()
    edited = record | {"body": record["body"] + " again", "env": record["env"][::-1]}
    reply = await shop.put(edited, "7")
    assert shop.record == RECORD | {"body": RECORD["body"] + " again", "env": RECORD["env"][::-1]}
    assert not re.search(f"{PASSWORD}|{EMAIL}|zq-the|13800138000", reply.text)


async def test_the_proxy_restores_too(shop):
    gateway, url = shop.gateway, f"{shop.gateway.url}/proxy/crm/records/7"
    record = (await gateway.get("/proxy/crm/records/7")).json
    headers = {"Content-Type": "application/json"}
    assert (await gateway.send("PUT", url, gateway.token("bot"), record, headers)).status == 200
    assert shop.tool.seen[-1].json == RECORD


async def test_a_value_stays_in_its_field_and_its_record(shop):
    record = await shop.get()
    secret = record["env"][1]["password"]
    replies = [
        await shop.put(record, 8),
        await shop.put(record | {"body": secret}),
        await shop.put(record | {"body": record["nick"]}),
        await shop.put({"body": json.dumps({"env": record["env"]})}),
        await shop.put(record | {"env": [{"name": "LOG", "value": secret}]}),
        await shop.put(record | {"env": [record["env"][1]] * 2}),
    ]
    assert [reply.code for reply in replies] == ["ERR725"] * 6
    assert shop.record is RECORD


@pytest.mark.parametrize(
    "wrap", [lambda r: {"data": r, "meta": {}}, lambda r: {"ok": 1, "user": r}]
)
async def test_a_wrapper_around_the_record_makes_no_difference(shop, wrap):
    shop.record = wrap({"email": EMAIL, "plan": "gold"})
    masked = PLACEHOLDER.search(json.dumps(await shop.get()))[0]
    assert (await shop.put({"email": masked, "plan": "free"})).code == "ok"
    assert shop.record == {"email": EMAIL, "plan": "free"}


async def test_any_argument_may_name_the_resource_where_the_policy_does_not_say(shop):
    record = (await shop.gateway.call("get_record", {"id": 7, "tenant": "a"})).json
    assert (await shop.put(record | {"tenant": "b"})).code == "ERR725"
    assert (await shop.put(record | {"tenant": "a"})).code == "ok"


async def test_what_is_refused_by_default_and_what_is_flagged(lab, tool):
    shop = await Shop(tool).start(lab)
    gateway, record = shop.gateway, await shop.get()
    email, secret = {"text": record["body"]}, {"text": record["env"][1]["password"]}
    replies = [
        await gateway.call(name, arguments)
        for name in ("set_note", "mail", "put_elsewhere")
        for arguments in (email, secret)
    ]
    assert [reply.code for reply in replies] == ["ERR725", "ERR725", "ok", "ERR725", "ok", "ok"]
    assert tool.at("/mail")[0].json == email
    flagged = (await gateway.record(replies[2]))["placeholders"]
    assert flagged == [PLACEHOLDER.search(record["body"])[0]]
    unknown = await gateway.call("put_elsewhere", {"text": "<EMAIL_0123456789>"})
    not_ours = await gateway.call("set_note", {"text": "<BUILD_0123456789> <EMAIL> a***"})
    assert (unknown.code, not_ours.code) == ("ERR725", "ok")


@pytest.mark.parametrize(
    ("name", "setting", "code"), [("mail", "Refuse", "ERR725"), ("set_note", "pass", "ok")]
)
async def test_the_policy_overrides_the_default(embedded_lab, tool, name, setting, code):
    entry = f"{{name: {name},"
    shop = await Shop(tool).start(embedded_lab, "", entry, f"{entry} placeholders: {setting},")
    assert (await shop.gateway.call(name, {"text": (await shop.get())["body"]})).code == code


async def test_text_that_only_looks_like_a_placeholder_can_be_saved(shop):
    for text in ("See <EMAIL_3f9a1c07be> and <SECRET>.\n", b64("key: <SECRET_3f9a1c07be>\n")):
        shop.files["notes.txt"] = text
        assert (await shop.write(await shop.read("notes.txt"), "notes.txt")).code == "ok"


async def test_a_removed_credential_is_not_saved_over(embedded_lab, tool):
    entry = "{name: mail,"
    with_key = f"{entry} headers: {{X-Api-Key: planted-key-of-the-tool}},"
    shop = await Shop(tool).start(embedded_lab, "", entry, with_key)
    shop.files["notes.txt"] = "Use planted-key-of-the-tool here.\n"
    text = await shop.read("notes.txt")
    assert (text, (await shop.write(text, "notes.txt")).code) == ("Use <SECRET> here.\n", "ERR725")


async def test_redactions_come_back_unless_they_could_be_mixed_up(embedded_lab, tool):
    shop = await Shop(tool).start(embedded_lab, "pii: {masks: {email: redact}}")
    one, two = "- role: ops\n  mail: a@example.com\n", "- role: dev\n  mail: b@example.com\n"
    shop.files["team"] = one + two
    text = await shop.read("team")
    first, second = text[: len(text) // 2], text[len(text) // 2 :]
    assert [(await shop.write(t, "team")).code for t in (second, second + first)] == ["ERR725"] * 2
    assert (await shop.write(text.replace("dev", "qa"), "team")).code == "ok"
    assert shop.files["team"] == one + two.replace("dev", "qa")


async def test_the_approver_sees_the_text_and_what_will_be_restored(lab, tool):
    shop = await Shop(tool).start(
        lab, "", "name: write_file", "name: write_file\n    approval: always"
    )
    gateway = shop.gateway
    edited = (await shop.read(task="t")).replace(":16", ":17")
    held = await shop.write(b64(edited), task="t")
    [shown], [audited] = await gateway.pending(), await gateway.pending("auditor")
    assert shown["decoded"] == [{"field": "content", "text": edited}]
    listed = {(value["field"], value["type"], value["value"]) for value in shown["restored"]}
    assert listed == {("content", "secret", None), ("content", "email", EMAIL)}
    assert [value["value"] for value in audited["restored"]] == [None, None]
    assert PASSWORD not in base64.b64decode(shown["arguments"]["content"]).decode()

    await gateway.decide(held)
    assert (await shop.write(b64(edited), task="t")).code == "ok"
    assert shop.files["compose.yaml"] == b64(COMPOSE.replace(":16", ":17"))
    for value in (PASSWORD, EMAIL):
        last = (await gateway.admin("POST", "/admin/lineage", {"value": value})).json["steps"][-1]
        assert (last["target"], last["how"], last["restored"]) == ("write_file", "clear", True)


async def test_the_approver_is_told_of_a_placeholder_that_passes(embedded_lab, tool):
    shop = await Shop(tool).start(
        embedded_lab, "", "{name: mail,", "{name: mail, approval: always,"
    )
    body = (await shop.get())["body"]
    await shop.gateway.call("mail", {"text": body})
    flag = {"field": "text", "placeholder": PLACEHOLDER.search(body)[0]}
    assert (await shop.gateway.pending())[0]["placeholders"] == [flag]


async def test_a_rule_against_sending_data_lets_it_go_back(embedded_lab, tool):
    rule = "policy: [{rule: r, action: deny, condition: {data_contains: [secret, email]}}]"
    shop = await Shop(tool).start(embedded_lab, rule)
    text = await shop.read()
    assert (await shop.write(text)).code == "ok"
    assert (await shop.write(text + "# or ana@example.org\n")).code == "ERR703"


async def test_a_tool_that_quotes_a_restored_secret_does_not_show_it(shop):
    text = await shop.read()
    shop.tool.answers["/write"] = lambda _: web.json_response(f"bad {PASSWORD}", status=400)
    reply = await shop.write(text)
    assert reply.json["tool_body"] == f"bad {secret_in(text)}"


async def test_another_replica_restores_and_a_closed_task_keeps_nothing(shared_lab, tool, redis):
    def kept():
        return set(redis.cli("keys", "*{read:*").split())

    earlier, shop = kept(), await Shop(tool).start(shared_lab)
    text = await shop.read(task="t")
    await shop.start(shared_lab)
    assert (await shop.write(text + "\n", task="t")).code == "ok"
    assert (shop.files["compose.yaml"], len(kept() - earlier)) == (COMPOSE + "\n", 1)
    await shop.gateway.post("/v1/tasks/t/close", {})
    assert not kept() - earlier


async def test_copies_of_a_value_cannot_inflate_a_request(embedded_lab, tool):
    shop = await Shop(tool).start(embedded_lab, "limits: {max_request_bytes: 4000}")
    shop.files["a"] = "Ask " + "x" * 60 + "@example.com\n"
    mask = PLACEHOLDER.search(await shop.read("a"))[0]
    assert (await shop.write(f"{mask} " * 150, "a")).code == "ERR723"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{from: read_fil, same: path}", "did you mean 'read_file'"),
        ("{from: read_file}", "add 'same'"),
        ("{from: write_file, same: path}", "name another tool"),
        ("{from: read_file, same: path, into: path}", "names the resource"),
    ],
)
async def test_a_mistake_in_restore_is_named(embedded_lab, tool, written, message):
    with pytest.raises(PolicyError, match=message):
        await Shop(tool).start(embedded_lab, "", "{from: read_file, same: [path]}", written)


async def test_simulate_tells_passed_placeholders_from_what_the_audit_masked(embedded_lab, tool):
    shop = await Shop(tool).start(embedded_lab)
    record, lab = await shop.get(), embedded_lab
    await shop.put(record)
    await shop.gateway.call("mail", {"text": record["body"]})
    await shop.gateway.call("mail", {"text": "Typed by the agent: li@example.com"})
    export = lab.folder / "audit.jsonl"
    export.write_text("\n".join(map(json.dumps, await shop.gateway.audit())))
    lab.write(lab.policy.read_text().replace("{name: mail,", "{name: mail, placeholders: refuse,"))
    found = await compare(load_policy(lab.policy), from_export(export), None)
    assert ([group.calls for group in found.newly_denied], found.unchanged) == ([1], 3)


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (f"\ufeffPASSWORD={PASSWORD}\r\n", "\ufeff", ""),
        (f"\ufeffPASSWORD={PASSWORD}\r\n", "\ufeff", "\ufeff# Settings\r\n"),
        (f'// Settings\n{{\n  "password": "{PASSWORD}"\n}}', '"\n}', '",\n  "port": 1\n}'),
        (f"db = dict(\r\n  password='{PASSWORD}',\r\n  port=1\r\n)", ",\r\n  port=1", ""),
        (f'db = dict(\n  password="{PASSWORD}",\n)', ",", ",  # Rotated in May."),
    ],
)
async def test_a_byte_order_mark_or_a_last_comma_is_no_part_of_a_line(shop, text, old, new):
    shop.files["settings"] = text
    masked = await shop.read("settings")
    assert PASSWORD not in masked
    assert (await shop.write(masked.replace(old, new), "settings")).code == "ok"
    assert shop.files["settings"] == text.replace(old, new)


@pytest.mark.parametrize("ids", [[{}, {}], [{"id": 1}, {"id": 2}]])
async def test_two_people_in_a_list_may_trade_roles(shop, ids):
    def users(emails, roles):
        rows = zip(ids, emails, roles, strict=True)
        return {"users": [id_ | {"email": email} | role for id_, email, role in rows]}

    emails = [EMAIL, "bo@example.com"]
    roles = [{"role": "owner", "admin": True}, {"role": "guest", "admin": False}]
    shop.record = users(emails, roles)
    masked = [user["email"] for user in (await shop.get())["users"]]
    if ids[0]:
        assert (await shop.put(users(masked[::-1], roles))).code == "ERR725"
    assert (await shop.put(users(masked, roles[::-1]))).code == "ok"
    assert shop.record == users(emails, roles[::-1])


async def test_a_text_keeps_its_byte_order_mark(shop):
    shop.tool.answers["/read"] = lambda _: web.Response(text=f"\ufeff{COMPOSE}")
    text = (await shop.gateway.call("read_file", {"path": "compose.yaml"})).json
    assert ((await shop.write(text)).code, shop.files["compose.yaml"]) == ("ok", f"\ufeff{COMPOSE}")
