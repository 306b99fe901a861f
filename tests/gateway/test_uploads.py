"""Files in multipart and raw bodies."""

import base64
import email
import email.policy
import hashlib
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway.upstreams import multipart, uploads
from tests.gateway.openapi.documents import document, load, with_body
from tests.support.calls import by_every_api
from tests.support.lab import eventually

EMAIL = "ines@example.com"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + random.Random(0).randbytes(600)
POLICY = """
tools:
  - {name: attach, service: s, endpoint: $TOOL/attach, body: multipart, permission_level: 1,
     binary_types: image/*}
  - {name: held, service: s, endpoint: $TOOL/held, body: multipart, permission_level: 2,
     approval: always, binary_types: image/png}
  - {name: later, service: s, endpoint: $TOOL/later, body: multipart, permission_level: 2,
     approval: always, after_approval: run, binary_types: image/png}
  - {name: keyed, endpoint: $TOOL/keyed, body: binary, permission_level: 2, binary_types: image/png,
     input_schema: {body: string}, content_type: image/png}
  - {name: hidden, endpoint: $TOOL/hidden, body: multipart, permission_level: 1}
  - {name: skill, permission_level: 1, steps: [{tool: attach, arguments: {file: args.file}}]}
agents: [{name: bot, level: 2, tools: [attach, held, later, keyed, skill]}]
policy:
  - {rule: no-mail, action: deny, condition: {tool: attach, data_contains: [email]}}
  - {rule: force, action: deny, condition: {tool: attach, when: has(args.f) && args.f == true}}
  - {rule: small, action: deny, condition: {tool: attach, when: has(args.big) && args.big.size > 3}}
"""


def b64(data):
    return base64.b64encode(data).decode()


def file_of(data, filename="a.png", **more):
    return {"filename": filename, "base64": b64(data)} | more


def form_of(*parts):
    """Each part is the rest of its headers, and its content."""
    head = b"--b\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    body = b"".join(head % (headers.encode(), data) for headers, data in parts) + b"--b--\r\n"
    return body, "multipart/form-data; boundary=b"


def parts_of(body, content_type):
    """As the standard library reads them."""
    head = f"Content-Type: {content_type}\r\n\r\n".encode()
    message = email.message_from_bytes(head + body, policy=email.policy.HTTP)
    return [
        (
            part["Content-Disposition"].params["name"],
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


def received(seen):
    return parts_of(seen.body, seen.headers["Content-Type"])


async def post(gateway, path, body, content_type):
    return await gateway.post(f"/proxy/s{path}", body, headers={"Content-Type": content_type})


@pytest.fixture
async def gateway(embedded_lab):
    return await embedded_lab.start(POLICY)


async def test_every_api_sends_the_same_parts_and_records_no_binary_content(gateway, tool):
    text = "\ufeffa,你\r\n"
    arguments = {"note": "x", "files": [file_of(PNG), {"filename": "a.csv", "text": text}]}
    body = form_of(
        ('name="note"', b"x"),
        ('name="files"; filename="a.png"\r\nContent-Type: image/png', PNG),
        ('name="files"; filename="a.csv"', text.encode()),
    )
    records = await by_every_api(gateway, "attach", arguments, "POST", "/attach", *body)
    parts = [
        ("note", None, None, b"x"),
        ("files", "a.png", "image/png", PNG),
        ("files", "a.csv", "text/csv", text.encode()),
    ]
    assert [received(seen) for seen in tool.seen] == [parts] * 3
    shown = [
        {"filename": "a.png", "content_type": "image/png", "size": len(PNG)}
        | {"sha256": hashlib.sha256(PNG).hexdigest()},
        {"filename": "a.csv", "content_type": "text/csv", "size": 10, "text": text},
    ]
    assert [record["arguments"] for record in records] == [{"note": "x", "files": shown}] * 3

    assert (await gateway.call("hidden", {"file": file_of(PNG)})).code == "ERR702"
    assert (await gateway.call("skill", {"file": file_of(PNG)})).code == "ok"
    assert (await gateway.call("keyed", {"body": b64(PNG), "other": 1})).code == "ERR722"
    assert (await gateway.call("attach", {"big": file_of(PNG)})).code == "ERR703"
    nameless = {"f": {"filename": "", "text": "true"}}
    assert (await gateway.call("attach", nameless)).code == "ERR703"
    assert b64(PNG)[:40] not in json.dumps(await gateway.audit())


async def test_a_skill_records_a_text_file_masked(gateway):
    assert (await gateway.call("skill", {"file": file_of(EMAIL.encode())})).code == "ERR703"
    records = [record for record in await gateway.audit() if record.get("tool") == "skill"]
    assert base64.b64decode(records[-1]["arguments"]["file"]["base64"]).startswith(b"<EMAIL_")


async def test_text_is_scanned_whatever_type_it_claims(gateway, tool):
    text = f"Please write to {EMAIL} about the café"
    for data in (
        *(text.encode(charset) for charset in ("utf-8", "latin-1", "utf-16", "utf-16-be")),
        b"\x89PNG\r\n\x1a\n" + text.encode() * 2,
        b"%PDF-" + text.encode(),
        b"\xff\xfe" + text.encode() + b"\0" * 99,
    ):
        arguments = {"file": file_of(data, content_type="image/png")}
        body = form_of(('name="file"; filename="a.png"\r\nContent-Type: image/png', data))
        records = await by_every_api(gateway, "attach", arguments, "POST", "/attach", *body)
        assert [record["code"] for record in records] == ["ERR703"] * 3, data
        assert EMAIL not in json.dumps(records)
    assert tool.seen == []


async def test_what_cannot_be_sent_is_refused_with_its_cause(gateway, tool):
    for file, cause in [
        (file_of(PNG, "a.zip"), "binary_types lacks application/zip"),
        (file_of(b"%PDF-1.4 plain", "a.pdf"), "binary_types lacks application/pdf"),
        (file_of(PNG, text="both"), "text or base64"),
        ({"filename": "a", "base64": "not base64!"}, "base64 is not valid"),
        ({"filename": "a", "size": 1, "sha256": "00"}, "text or base64"),
        (file_of(PNG, content_type="image/png\r\nX-A: b"), "must be a media type"),
        (file_of(PNG, "a\r\nX-A: b.png"), "no control character"),
    ]:
        assert cause in (await gateway.call("attach", {"file": file})).json["detail"]
    body, content_type = form_of(('name="a"', b"1"))
    for sent, code in [
        ((body[:-8], content_type), "ERR721"),
        ((body, "multipart/form-data"), "ERR721"),
        ((b"junk", content_type), "ERR721"),
        (form_of(('filename="a"', b"1")), "ERR721"),
        (form_of(('name="a"', b"\xff")), "ERR721"),
        (form_of(('name="a"\r\nContent-Transfer-Encoding: base64', b"MQ==")), "ERR721"),
        (form_of(('name="a"', b"1"), ('name="a"; filename="a"', b"2")), "ERR722"),
        (form_of(*[('name="a"', b"1")] * (multipart.MAX_PARTS + 1)), "ERR723"),
    ]:
        assert (await post(gateway, "/attach", *sent)).code == code, sent[0][:80]
    assert tool.seen == []


async def test_an_approval_and_a_key_cover_the_content(gateway, tool):
    held = await gateway.call("held", {"file": file_of(PNG)})
    [shown] = [approval["arguments"]["file"] for approval in await gateway.pending()]
    assert shown.keys() == {"filename", "content_type", "size", "sha256"}
    await gateway.decide(held)
    assert (await gateway.call("held", {"file": file_of(PNG[:-1] + b"x")})).code == "ERR751"
    body = form_of(('name="file"; filename="a.png"', PNG))
    assert (await post(gateway, "/held", *body)).code == "ok"

    queued = await post(gateway, "/later", *body)
    await gateway.decide(queued)
    await eventually(lambda: tool.at("/later"))
    assert [received(seen) for seen in tool.seen] == [[("file", "a.png", "image/png", PNG)]] * 2

    assert await gateway.codes(2, "keyed", {"body": b64(PNG)}, key="k") == ["ok", "ok"]
    assert (await gateway.call("keyed", {"body": b64(PNG + b"x")}, key="k")).code == "ERR732"
    assert [(s.body, s.headers["Content-Type"]) for s in tool.at("/keyed")] == [(PNG, "image/png")]


async def test_imported_uploads_work_at_every_api(embedded_lab, tool):
    binary = {"type": "string", "format": "binary"}
    fields = {"n": {"type": "integer"}, "meta": {"type": "object"}, "file": binary}
    written = document(with_body({"properties": fields}, "multipart/form-data"))
    raw = with_body(binary, "application/octet-stream")
    written["paths"]["/raw"] = {"post": {"operationId": "raw", **raw}}
    policy = load(written, tool.url, service="s")[0].policy
    policy = policy.replace("permission_level: 4", "permission_level: 1")
    policy = policy.replace("body: binary", "body: binary\n    binary_types: image/png")
    gateway = await embedded_lab.start(policy + "agents: [{name: bot, level: 2, tools: [it, raw]}]")

    arguments = {"n": 7.0, "meta": {"a": 1}, "file": {"filename": "a", "text": "hi"}}
    body = form_of(
        ('name="n"', b"7"), ('name="meta"', b'{"a": 1}'), ("name=file; filename=a", b"hi")
    )
    await by_every_api(gateway, "it", arguments, "POST", "/things", *body)
    parts = [
        ("n", None, None, b"7"),
        ("meta", None, "application/json", b'{"a":1}'),
        ("file", "a", "text/plain", b"hi"),
    ]
    assert [received(seen) for seen in tool.seen] == [parts] * 3

    arguments = {"body": {"content_type": "image/png", "base64": b64(PNG)}}
    records = await by_every_api(gateway, "raw", arguments, "POST", "/raw", PNG, "image/png")
    assert [(s.body, s.headers["Content-Type"]) for s in tool.at("/raw")] == [
        (PNG, "image/png")
    ] * 3
    assert records[0]["arguments"] == records[2]["arguments"]
    assert "binary_types" in (await post(gateway, "/raw", PNG, "application/zip")).text


NAMES = st.text(
    st.characters(min_codepoint=32, exclude_characters="\x7f", codec="utf-8"), min_size=1
)


@settings(max_examples=60)
@given(st.lists(st.tuples(NAMES | st.sampled_from(['a"; name="b', "a\\", 'a\\"']), st.binary())))
def test_parts_come_back_as_they_were_written(named):
    parts = [multipart.Part(name, f"x{name}", "a/b", data) for name, data in named]
    escaped = [(name.replace('"', "%22"), data) for name, data in named]
    read = multipart.decode(*multipart.encode(parts))
    assert read == [(name, f"x{name}", "a/b", data) for name, data in escaped]


@settings(max_examples=150)
@given(
    st.binary()
    | st.builds(str.encode, st.text(), st.sampled_from(["utf-8", "utf-16", "utf-32", "gb18030"])),
    st.sampled_from(["", "utf-16", "gb18030", "shift_jis", "iso2022_jp", "utf-7", "unknown"]),
)
def test_a_file_keeps_its_bytes(data, charset):
    given = file_of(data, content_type=f"text/plain; charset={charset}")
    shown = json.loads(json.dumps(uploads.read_file("file", given).shown))
    assert uploads.content_of("file", shown, {hashlib.sha256(data).hexdigest(): data}) == data


@pytest.mark.slow
async def test_simulate_replays_an_upload(embedded_lab, gateway):
    text = {"filename": "a.txt", "text": "hi"}
    assert (await gateway.call("attach", {"a": file_of(PNG), "b": text})).code == "ok"
    assert (await gateway.call("keyed", {"body": b64(PNG)})).code == "ok"
    candidate, reports = embedded_lab.folder / "candidate.yaml", []
    for policy in (POLICY, POLICY.replace("image/*", "audio/*")):
        embedded_lab.write(policy, candidate)
        _, output = await embedded_lab.command("simulate", str(candidate), "--json")
        reports.append(json.loads(output))
    assert [(r["unchanged"], len(r["newly_denied"])) for r in reports] == [(2, 0), (1, 1)]
