"""Values in base64, URL and form encoding, HTML entities and quoted-printable."""

import base64
import email.message
import html
import json
import quopri
import random
import textwrap
from email.header import decode_header, make_header
from urllib.parse import parse_qs, quote, quote_plus, unquote, unquote_plus

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from maf_pii import PLACEHOLDER, Fields, Known, ScanError
from maf_pii.encodings import decoded_texts
from maf_pii.encodings.layers import MAX_DEPTH

seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def b64(text):
    return base64.b64encode(text.encode()).decode()


def unb64(text):
    return base64.b64decode("".join(text.split()), validate=True).decode()


def types(text):
    return PLACEHOLDER.sub(r"<\1>", text)


ENCODINGS = {
    "base64": (b64, unb64),
    "wrapped": (lambda text: base64.encodebytes(text.encode()).decode(), unb64),
    "percent": (lambda text: quote(text, safe=""), unquote),
    "form": (lambda text: "q=" + quote_plus(text), lambda text: unquote_plus(text[2:])),
    "entities": (lambda text: html.escape(text).replace("@", "&#64;"), html.unescape),
    "quoted-printable": (
        lambda text: quopri.encodestring(text.encode()).decode().replace("@", "=40"),
        lambda text: quopri.decodestring(text.encode()).decode(),
    ),
    "JSON": (lambda text: json.dumps({"body": text}), lambda text: json.loads(text)["body"]),
}
VALUES = {
    "lin.wei@example.com": "<EMAIL>",
    "4111 1111 1111 1111": "<CREDIT_CARD>",
    "+44 20 7946 0958": "<PHONE>",
    "ghp_" + "Fake0" * 8: "<SECRET>",
}
words = st.lists(st.sampled_from(["The", "parcel", "is", "très", "late,", "&", "已发货", "\n"]))
layers = st.lists(st.sampled_from(list(ENCODINGS)), min_size=1, max_size=3)


def encoded(text, names):
    for name in names:
        text, inner = ENCODINGS[name][0](text), text
        # A layer that changes nothing cannot be seen, so it is not written back.
        assume(text != inner)
    return text


def decoded(text, names):
    for name in reversed(names):
        text = ENCODINGS[name][1](text)
    return text


@seeded
@given(words, st.sampled_from(list(VALUES)), words, layers)
def test_a_value_is_masked_through_each_layer_and_the_rest_is_kept(mask, head, value, tail, names):
    text = " ".join(["See", *head, value, *tail, "now"])
    masked = mask(encoded(text, names))
    assert types(decoded(masked, names)) == text.replace(value, VALUES[value])
    assert mask(masked) == masked
    assert any(map(PLACEHOLDER.search, decoded_texts(masked)))


@seeded
@given(words, layers)
def test_encoded_text_without_findings_is_unchanged(mask, text, names):
    written = encoded(" ".join(text), names)
    assert mask(written) == written


@seeded
@given(words, layers)
def test_the_quick_check_admits_a_known_value_that_a_scan_finds(scanner, text, names):
    known = Known([("person", "Zyx Qwérty")])
    written = encoded(" ".join(["Ask", *text, "zyx qwérty", "now"]), names)
    assert len(scanner.scan(written, known=known).findings) == 1
    assert known.may_be_in(["other", written])


def test_a_file_apis_content_is_masked_and_keeps_its_lines(mask):
    compose = (
        "services:\n  db:\n    environment:\n      POSTGRES_PASSWORD: Xk7mQ2z9\n    ports: [1]\n"
    )
    reply = {"encoding": "base64", "content": "\n".join(textwrap.wrap(b64(compose), 60)) + "\n"}
    content = mask(reply)["content"]
    assert types(unb64(content)) == compose.replace("Xk7mQ2z9", "<SECRET>")
    assert {len(line) for line in content.split("\n")[:-2]} == {60}
    assert content.endswith("\n")


SECRET_DATA = {
    "password": b64("hunter2"),
    "dsn": b64("plain words"),
    "x": b64("a"),
    "keystore": base64.b64encode(random.Random(2).randbytes(48)).decode(),
}
SECRET = {"apiVersion": "v1", "data": SECRET_DATA, "kind": "Secret", "metadata": {"name": "db"}}


def assert_only_data_is_masked(masked, original):
    assert {key: types(unb64(value)) for key, value in masked["data"].items()} == dict.fromkeys(
        original["data"], "<SECRET>"
    )
    assert masked | {"data": None} == original | {"data": None}


def test_each_value_of_a_kubernetes_secret_is_masked_in_base64(mask):
    masked = mask(SECRET)
    assert_only_data_is_masked(masked, SECRET)
    assert mask(masked) == masked
    item = {"metadata": {"name": "db"}, "data": SECRET_DATA, "type": "Opaque"}
    assert_only_data_is_masked(mask({"kind": "SecretList", "items": [item]})["items"][0], item)


def test_a_config_map_and_a_secrets_namespace_are_ordinary_data(mask):
    for value in (
        {"kind": "ConfigMap", "data": {"level": "info", "x": b64("plain words")}},
        {"kind": "Secret", "data": {"namespace": b64("production")}},
    ):
        assert mask(value) == value


MANIFESTS = f"""\
apiVersion: v1
items:
- apiVersion: v1
  data:
    password: {b64("hunter22")}
    user: "{b64("app")}"  # the owner
    config: |
      {b64("level = debug; " * 3 + "abc")}
      {b64("retries = 3")}
  kind: Secret
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {{"apiVersion":"v1","data":{{"user":"{b64("app")}"}},"kind":"Secret"}}
- data:
    level: info
  kind: ConfigMap
---
kind: Secret
data: {{a: {b64("b")}}}
stringData:
  dsn: plain words # a note
  templated: {{{{ .Values.dsn }}}}
"""


def test_a_kubernetes_secret_in_yaml_is_masked_and_still_parses(mask):
    masked = mask(MANIFESTS)
    listing, single = YAML(typ="safe").load_all(masked.partition("  templated")[0])
    secret, config_map = listing["items"]
    [applied] = secret["metadata"]["annotations"].values()
    values = [*secret["data"].values(), single["data"]["a"], json.loads(applied)["data"]["user"]]
    assert [types(unb64(value)) for value in values] == ["<SECRET>"] * 5
    assert config_map["data"] == {"level": "info"}
    assert types(masked).endswith("<SECRET> # a note\n  templated: {{ .Values.dsn }}\n")
    assert mask(masked) == masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("card=4111+1111+1111+1111", "card=%3CCREDIT_CARD%3E"),
        ("POST /pay card=4111+1111+1111+1111 200", "POST /pay card=%3CCREDIT_CARD%3E 200"),
        ("postgres://svc:Xk7mQ%20z9@db/x", "postgres://svc:<SECRET>@db/x"),
        ("name=Zyx+Qwerty&phone=555+0142&n=1", "name=%3CPERSON%3E&phone=%3CPHONE%3E&n=1"),
        ("/a?first_name=Zyx&owner=zyx&page=2", "/a?first_name=<PERSON>&owner=zyx&page=2"),
        ("user%5Bpassword%5D=a%26b+c&n=1", "user%5Bpassword%5D=%3CSECRET%3E&n=1"),
        ("/a?to=lin+news@example.com&n=1", "/a?to=<EMAIL>&n=1"),
        ("/a?q=from+lin%40example.com+is%3Aopen", "/a?q=from+%3CEMAIL%3E+is%3Aopen"),
        ("/people/lin%40example.com/orders", "/people/%3CEMAIL%3E/orders"),
        ("WHERE n LIKE '%4111111111111111%'", "WHERE n LIKE '%<CREDIT_CARD>%'"),
        ("Mail lin&#64;example&period;com &amp; go", "Mail &lt;EMAIL&gt; &amp; go"),
        ("Q&amp;A: lin@example.com", "Q&amp;A: <EMAIL>"),
        ("Write to lin=40example.com", "Write to <EMAIL>"),
        ("Write to lin@exam=\r\nple.com now", "Write to <EMAIL> now"),
        ("PORT=80\nCARD=4012888888881881\n", "PORT=80\nCARD=<CREDIT_CARD>\n"),
    ],
)
def test_what_is_written_in_place_of_an_encoded_value(scanner, text, expected):
    masked = scanner.scan(text).mask(lambda finding: f"<{finding.type.upper()}>")
    assert json.loads(masked) == expected
    assert scanner.scan(expected).findings == []


def test_an_encoded_value_has_the_placeholder_of_the_plain_one(mask):
    plain, form, blob = mask(["lin@example.com", "to=lin%40example.com", b64("lin@example.com")])
    assert parse_qs(form)["to"] == [plain] == [unb64(blob)]


def test_each_part_of_an_email_is_masked_in_its_own_encoding(mask):
    message = email.message.EmailMessage()
    body = "Très bien. " * 6 + "Pay with 4111 1111 1111 1111 or call +44 20 7946 0958.\n"
    picture = random.Random(3).randbytes(500)
    message.set_content(body, cte="quoted-printable")
    message.add_attachment("id,customer_name\n" + "7,Zyx Qwerty\n" * 9, cte="base64")
    message.add_attachment(picture, maintype="image", subtype="png")
    message.set_boundary("b1")
    text, table, image = (
        part.get_payload(decode=True)
        for part in email.message_from_string(mask(message.as_string())).get_payload()
    )
    assert types(text.decode()) == "Très bien. " * 6 + "Pay with <CREDIT_CARD> or call <PHONE>.\n"
    assert types(table.decode()) == "id,customer_name\n" + "7,<PERSON>\n" * 9
    assert image == picture


def test_the_encoded_words_of_a_header_are_masked(mask):
    headers = (
        "From: =?UTF-8?Q?In=C3=AAs_Dr=C3=A1vik?= <ines@example.com>\n"
        "Subject: =?utf-8?q?Tr=C3=A8s_bien=2C_lin=40example=2Ecom?=\n"
    )
    masked = mask(headers)
    message = email.message_from_string(masked)
    shown = [types(str(make_header(decode_header(value)))) for value in message.values()]
    assert shown == ["<PERSON> <<EMAIL>>", "Très bien, <EMAIL>"]
    assert mask(masked) == masked


@pytest.mark.parametrize("write", [b64, ENCODINGS["wrapped"][0]], ids=["one line", "wrapped"])
def test_base64_that_was_cut_short_is_masked_as_far_as_it_goes(scanner, write):
    whole = write("Mail lin@example.com about " + "已发货 and more " * 9)
    for length in range(60, len(whole)):
        scan = scanner.scan(whole[:length] + "… (truncated)")
        assert [finding.text for finding in scan.findings] == ["lin@example.com"], length


def test_a_file_in_an_older_charset_keeps_its_bytes(mask):
    data = "# Réglages du café\nPASSWORD=Xk7mQ2z9\nPORT=80\n".encode("cp1252")
    masked = base64.b64decode(mask(base64.b64encode(data).decode()))
    assert types(masked.decode("cp1252")).encode("cp1252") == data.replace(b"Xk7mQ2z9", b"<SECRET>")


def test_a_basic_credential_is_a_secret_without_its_header(mask):
    masked = mask(f"retried with Basic {b64('app:plainword')}")
    assert types(unb64(masked.split()[-1])) == "<SECRET>"


@pytest.mark.parametrize("seed", range(5))
def test_binary_data_hashes_and_ids_are_unchanged(scanner, seed):
    data = random.Random(seed).randbytes(30_000)
    value = {
        "content": base64.encodebytes(data).decode(),
        "url": "data:image/png;base64," + base64.b64encode(data).decode(),
        "archive": base64.encodebytes(b"Mail lin@example.com. " * 20 + data[:300]).decode(),
        "integrity": "sha512-" + base64.b64encode(data[:64]).decode(),
        "digest": data[:32].hex(),
        "node_id": b64("010:Repository13294916953"),
        "cursor": b64("cursor:2125550142"),
        "code": "total=price+tax; connect(address=host+port); printf('%20s %2d', a, b)",
    }
    assert scanner.scan(value).findings == []


def test_a_long_secret_in_base64_is_masked_whole_and_so_is_its_repeat(mask):
    token = base64.b64encode(random.Random(4).randbytes(600)).decode()
    masked = mask([f"SESSION_TOKEN={token} lin@example.com", f"saw {token}."])
    assert list(map(types, masked)) == ["SESSION_TOKEN=<SECRET> <EMAIL>", "saw <SECRET>."]


def test_a_clean_string_does_not_hide_base64_that_differs_in_its_digits(scanner):
    text = b64("to lin@example.com")
    assert scanner.scan({"a": text.replace("9", "1").replace("8", "7")}).findings == []
    assert [finding.text for finding in scanner.scan({"a": text}).findings] == ["lin@example.com"]


def test_a_token_in_a_kept_parameter_is_not_decoded(scanner):
    token = f"{b64('{ }')}.{b64('lin@example.com')}.c2ln"
    link = f"https://example.com/a?token={token}&state={b64('lin@example.com')}"
    fields = Fields(keep_url_parameters=["token", "state"])
    assert scanner.scan(link, fields=fields).findings == []


def test_layers_past_the_limit_are_refused(scanner):
    text = "lin@example.com"
    for _ in range(MAX_DEPTH):
        text = b64(text)
    assert [finding.text for finding in scanner.scan(text).findings] == ["lin@example.com"]
    assert "lin@example.com" in decoded_texts(text)
    with pytest.raises(ScanError, match="layers of encoding"):
        scanner.scan(b64(text))


def test_a_character_that_was_escaped_again_and_again_is_one_layer(mask):
    assert types(unquote(mask(f"/in?to=lin%{'25' * 30}40example.com"))) == "/in?to=<EMAIL>"
    assert types(mask(f"R&{'amp;' * 30}D: lin@example.com")) == f"R&{'amp;' * 30}D: <EMAIL>"
