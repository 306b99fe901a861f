"""Random documents, read and saved through a real gateway at every level."""

import base64
import html
import json
import quopri
import random
from urllib.parse import quote

import pytest

# The write is declared a read, so that an L1 agent may have it too.
POLICY = """
tools:
  - name: get
    endpoint: $TOOL/doc/{id}
    method: GET
    permission_level: 1
    pii_fields: {n: person}
  - {name: put, endpoint: '$TOOL/doc/{id}', method: PUT, permission_level: 1, effect: read}
agents:
""" + "".join(f"  - {{name: l{n}, level: {n}, tools: [get, put]}}\n" for n in range(1, 6))
STYLES = ["", "pii: {masks: {email: partial, phone: redact, person: partial, secret: redact}}"]

KEY = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2 + "\nAbCd0123==\n"
LINES = [
    *(f"password: {value}" for value in ("Xk7mQz9vT2pLw4", "hunter2-Hunter2!", "postgres")),
    *(f"  mail: {value}" for value in ("ana@example.com", "Ana@Example.com", "al@example.com")),
    *(f"call {value} today" for value in ("+86 138 0013 8000", "13800138000", "13900139000")),
    "export API_KEY=sk-planted0123456789abcdefghijklmnop",
    "url = postgres://svc:Xk7mQ%20z9@db/x",
    "card=4111+1111+1111+1111&to=ana%40example.com",
    "客户 张伟 的电话是 13800138000",
    "full_name,city",
    "Zephyrine Quillfeather,Porto",
    "<a title='ana@example.com'>ana&#64;example.com</a>",
    KEY + "-----END PRIVATE KEY-----",
    *("image: postgres", "", "\t", "}", "é ☃", "<EMAIL_3f9a1c07be>", "<PHONE>", "a***@example.com"),
]
NAMES = ["text", "password", "email", "full_name", "phone", "n", "items", "bo@example.com", "data"]
ENCODINGS = [
    *[str] * 4,
    lambda text: base64.b64encode(text.encode()).decode(),
    lambda text: base64.encodebytes(text.encode()).decode(),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    lambda text: quopri.encodestring(text.encode()).decode(),
    html.escape,
    quote,
]


def text(rng):
    end = rng.choice(["\n", "\n", "\r\n", " "])
    return end.join(rng.choices(LINES, k=rng.randint(1, 8))) + rng.choice(["", end])


def value(rng, depth):
    match rng.randrange(7 if depth else 3):
        case 0:
            return rng.choice([13800138000, 1.5, True, None, "Zephyrine Quillfeather", " pad "])
        case 1 | 2:
            return rng.choice(ENCODINGS)(text(rng))
        case 3:
            return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
        case 4:
            style = {"indent": rng.choice([None, 2]), "ensure_ascii": rng.random() < 0.5}
            return rng.choice(ENCODINGS[:5])(json.dumps(record(rng, depth - 1), **style))
        case _:
            return record(rng, depth - 1)


def record(rng, depth):
    return {name: value(rng, depth) for name in rng.sample(NAMES, rng.randint(1, 4))}


@pytest.mark.parametrize("styles", STYLES)
async def test_saving_what_was_read_changes_no_byte(embedded_lab, tool, styles):
    gateway, rng, masked = await embedded_lab.start(POLICY + styles), random.Random(1), 0
    for number in range(150):
        document, agent = record(rng, 3), f"l{number % 5 + 1}"
        tool.answers[f"/doc/{number}"] = document
        options = {"agent": agent, "task": rng.choice([None, "t"])}
        read = (await gateway.call("get", {"id": number}, **options)).json
        masked += read != document
        saved = await gateway.call("put", read | {"id": number}, **options)
        assert saved.code == "ok", (saved.text, document, read)
        assert json.dumps(tool.seen[-1].json) == json.dumps(document)
    assert masked > 100


@pytest.mark.parametrize("styles", STYLES)
async def test_an_edit_is_saved_exactly_or_refused(embedded_lab, tool, styles):
    """The agent removes and adds whole lines, whose real text the test knows."""
    gateway, rng, saved = await embedded_lab.start(POLICY + styles), random.Random(2), 0
    simple = [line for line in LINES if "\n" not in line]
    for number in range(150):
        lines = [f"{line} #{n}" for n, line in enumerate(rng.choices(simple, k=8))]
        tool.answers[f"/doc/{number}"] = {"text": "\n".join(lines)}
        agent = f"l{number % 5 + 1}"
        seen = (await gateway.call("get", {"id": number}, agent=agent)).json["text"].split("\n")
        pairs = [*zip(seen, lines, strict=True), ("port: 80", "port: 80")]
        sent, wanted = map("\n".join, zip(*rng.sample(pairs, 7), strict=True))
        reply = await gateway.call("put", {"id": number, "text": sent}, agent=agent)
        if reply.code != "ERR725":
            saved += 1
            assert (reply.code, tool.seen[-1].json) == ("ok", {"text": wanted})
    assert saved > 100
