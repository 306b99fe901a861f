"""Forms and queries with brackets, and OpenAPI's other styles."""

import json
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway import forms
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.upstreams import nested_fields
from tests.gateway.openapi.documents import document, load, tool_of, with_body
from tests.support.calls import by_every_api

FORM = "application/x-www-form-urlencoded"
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
TEXTS = {"type": "array", "items": TEXT}
DEEP = {"style": "deepObject", "explode": True}


def or_unset(schema):
    return {"anyOf": [schema, {"type": "string", "enum": [""]}]}


FIELDS = {
    "items": or_unset(
        {"type": "array", "items": {"properties": {"price": TEXT, "quantity": or_unset(INTEGER)}}}
    ),
    "metadata": or_unset({"type": "object", "additionalProperties": TEXT}),
    "expand": TEXTS,
    "extra": {"type": "object"},
}
QUERY = [
    {"name": "created", "schema": {"anyOf": [{"properties": {"gte": INTEGER}}, INTEGER]}, **DEEP},
    {"name": "ids", "schema": TEXTS, "explode": False},
    {"name": "words", "schema": TEXTS, "style": "spaceDelimited"},
    {"name": "either", "schema": TEXTS, "style": "pipeDelimited"},
    {"name": "colour", "schema": {"properties": {"r": INTEGER, "g": INTEGER}}, "explode": False},
    {"name": "link", "schema": TEXT, "allowReserved": True},
    {"name": "limit", "schema": INTEGER},
]
MORE = """\
  - {name: plain, service: s, endpoint: $TOOL/plain, permission_level: 1, body: form,
     input_schema: {type: object, properties: {meta: {type: object}}}}
  - {name: open, service: s, endpoint: $TOOL/open, permission_level: 1, body: form,
     arguments: {meta: {in: body, nested: true}}}
  - {name: cancel, service: s, endpoint: $TOOL/plain, method: DELETE, permission_level: 1,
     body: form, effect: read, arguments: {now: body, expand: {in: body, nested: true}}}
  - {name: typed, service: s, endpoint: $TOOL/typed, permission_level: 1,
     content_type: application/merge-patch+json, input_schema: {n: integer, x: float}}
agents: [{name: bot, level: 2, tools: [it, list, plain, cancel, open, typed]}]
policy:
  - rule: many
    action: deny
    condition:
      tool: it
      when: >-
        has(args.items) && args.items != ""
        && args.items.exists(i, has(i.quantity) && i.quantity == 99)
  - rule: forced
    action: deny
    condition: {tool: open, when: has(args.meta) && has(args.meta.force) && args.meta.force == true}
"""


@pytest.fixture
async def gateway(embedded_lab, tool):
    written = document(
        with_body({"properties": FIELDS}, FORM, encoding=dict.fromkeys(FIELDS, DEEP))
    )
    parameters = [parameter | {"in": "query"} for parameter in QUERY]
    written["paths"]["/things"]["get"] = {"operationId": "list", "parameters": parameters}
    imported, _ = load(written, tool.url, service="s")
    assert [note for draft in imported.tools for note in draft.notes] == []
    policy = imported.policy.replace("permission_level: 4", "permission_level: 1")
    return await embedded_lab.start(
        policy.replace("permission_level: 3", "permission_level: 1") + MORE
    )


async def post(gateway, path, body, content_type=FORM):
    return await gateway.post(
        f"/proxy/s{path}", body.encode(), headers={"Content-Type": content_type}
    )


async def test_every_api_sends_and_records_the_same_fields(gateway, tool):
    for arguments, form in [
        (
            {"items": [{"price": "p1", "quantity": 2}, {"price": "7", "quantity": ""}]},
            "items[0][price]=p1&items[0][quantity]=2&items[1][price]=7&items[1][quantity]=",
        ),
        ({"metadata": {"order": "7", "0": ""}}, "metadata[order]=7&metadata[0]="),
        ({"metadata": {"0": "a"}, "expand": ["x"]}, "metadata[0]=a&expand[0]=x"),
        ({"metadata": "", "items": ""}, "metadata=&items="),
    ]:
        tool.seen.clear()
        records = await by_every_api(
            gateway, "it", arguments, "POST", "/things", form.encode(), FORM
        )
        assert [unquote(seen.body) for seen in tool.seen] == [form] * 3
        assert [record["arguments"] for record in records] == [arguments] * 3

    for arguments, query in [
        ({"created": {"gte": 1}}, "created%5Bgte%5D=1"),
        ({"created": 5, "limit": 100.0}, "created=5&limit=100"),
        ({"ids": ["x", "y z"], "colour": {"r": 1, "g": 2}}, "ids=x,y%20z&colour=r,1,g,2"),
        ({"words": ["a", "b"], "either": ["a", "b"]}, "words=a%20b&either=a%7Cb"),
        ({"link": "a:/b?c@d,e&f=g#h+%"}, "link=a:/b?c@d,e%26f%3Dg%23h%2B%25"),
    ]:
        tool.seen.clear()
        records = await by_every_api(gateway, "list", arguments, "GET", f"/things?{query}")
        assert [seen.target for seen in tool.seen] == [f"/things?{query}"] * 3
        assert [record["arguments"] for record in records] == [arguments] * 3


async def test_the_proxy_keeps_the_brackets_that_it_was_sent(gateway, tool):
    await post(gateway, "/things", "expand[]=x&expand[]=y")
    await post(gateway, "/plain", "meta[a]=1")
    await gateway.call("plain", {"meta": {"a": "1"}})
    sent = ["expand[]=x&expand[]=y", "meta[a]=1", 'meta={"a":"1"}']
    assert [unquote(seen.body) for seen in tool.seen] == sent


async def test_a_deletes_form_may_come_in_its_query(gateway, tool):
    arguments, path = {"now": "true", "expand": ["x"]}, "/plain?now=true&expand%5B0%5D=x"
    await by_every_api(gateway, "cancel", arguments, "DELETE", path)
    sent = [(seen.target, unquote(seen.body)) for seen in tool.seen]
    assert sent == [("/plain", "now=true&expand[0]=x")] * 3


async def test_no_spelling_avoids_a_rule(gateway, tool):
    assert (await post(gateway, "/things", "items[0][quantity]=99")).code == "ERR703"
    assert (await gateway.call("it", {"items": [{"quantity": 99}]})).code == "ERR703"
    assert (await post(gateway, "/open", "meta[force]=True")).code == "ERR703"
    assert (await gateway.call("open", {"meta": {"force": "true"}})).code == "ERR703"
    for arguments in ({"meta[force]": True}, {"meta": {"a][force": True}}, {"meta": {"": 1}}):
        assert (await gateway.call("open", arguments)).code == "ERR722"
    assert tool.seen == []


async def test_what_could_be_read_in_two_ways_is_refused(gateway, tool):
    for form in (
        "metadata=&metadata[a]=1",
        "metadata[a]=1&metadata=",
        "extra[a]=1&extra[a][b]=2",
        "metadata[a]=1&metadata[a]=2",
        "expand[]=a&expand[0]=b",
        "expand[1]=a",
        "expand[00]=a",
        "expand[99999999999999999999]=a",
        "items[][price]=a",
        "metadata[a]b=1",
        "metadata[a=1",
    ):
        assert (await post(gateway, "/things", form)).code == "ERR722", form
    assert (await gateway.call("it", {"items": [{}, {"price": "a"}]})).code == "ERR722"
    too_deep = nested_fields.MAX_DEPTH + 1
    assert (await post(gateway, "/things", f"extra{'[a]' * too_deep}=1")).code == "ERR723"
    extra = json.loads('{"a":' * too_deep + "1" + "}" * too_deep)
    assert (await gateway.call("it", {"extra": extra})).code == "ERR723"
    assert tool.seen == []


async def test_a_json_body_has_integers_and_its_own_type(gateway, tool):
    body, patch = '{"n":1e2,"x":100.0}', "application/merge-patch+json"
    await by_every_api(gateway, "typed", json.loads(body), "POST", "/typed", body.encode(), patch)
    sent = [(seen.body, seen.headers["Content-Type"]) for seen in tool.seen]
    assert sent == [(b'{"n":100,"x":100.0}', patch)] * 3
    other = "application/strategic-merge-patch+json"
    assert (await post(gateway, "/typed", body, other)).code == "ERR721"


@pytest.mark.parametrize(
    "offered",
    [
        ["application/x-amz-json-1.1"],
        ["application/json-patch+json", "application/merge-patch+json"],
    ],
)
def test_a_vendors_json_type_is_imported(offered):
    content = {name: {"schema": {"properties": {"a": TEXT}}} for name in offered}
    tool = tool_of({"requestBody": {"content": content}})
    assert (tool.spec.body, tool.spec.content_type) == (None, offered[-1])


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(v) for key, v in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": schema_of(value[0])}
    return {"type": {str: "string", int: "integer", bool: "boolean"}[type(value)]}


KEYS = st.text(st.characters(exclude_characters="[]", codec="utf-8"), min_size=1, max_size=4)
VALUES = st.recursive(
    st.text() | st.integers() | st.booleans(),
    lambda inner: (
        st.dictionaries(KEYS | st.sampled_from("01"), inner, min_size=1)
        | st.builds(lambda item, times: [item] * times, inner, st.integers(1, 3))
    ),
    max_leaves=8,
)


@settings(max_examples=100)
@given(VALUES, st.booleans())
def test_a_value_comes_back_as_it_was_written(value, indexed):
    pairs = nested_fields.flattened("v", value, indexed=indexed)
    fields = forms.decode(forms.join((key, item, "") for key, item in pairs))
    given = [(key.removeprefix("v"), texts) for key, texts in fields.items()]
    read = nested_fields.gathered("v", Field([schema_of(value)], {}, {}), given)
    assert json.dumps(read) == json.dumps(value)
