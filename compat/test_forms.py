"""Real clients send forms and files to a mock, directly and through the gateway, to compare."""

from urllib.parse import parse_qsl

import pytest

from compat import programs
from tests.gateway.openapi.documents import load, with_body
from tests.gateway.test_nested_fields import DEEP, FORM, INTEGER, TEXT, TEXTS, or_unset
from tests.gateway.test_uploads import PNG, received

BOOLEAN = {"type": "boolean"}


def object_of(**properties):
    return {"type": "object", "properties": properties}


def form_of(media_type, **fields):
    return with_body(object_of(**fields), media_type, encoding=dict.fromkeys(fields, DEEP))


QUERY = {"created": {"anyOf": [object_of(gte=INTEGER), INTEGER]}, "expand": TEXTS, "limit": INTEGER}
ITEM = object_of(price=TEXT, quantity=INTEGER, tax_rates=or_unset(TEXTS))
PATHS = {
    "/v1/subscriptions": {
        "get": {
            "parameters": [
                {"name": n, "in": "query", "schema": s, **DEEP} for n, s in QUERY.items()
            ]
        },
        "post": form_of(
            FORM,
            customer=TEXT,
            items={"type": "array", "items": ITEM},
            metadata=or_unset({"type": "object", "additionalProperties": TEXT}),
            automatic_tax=object_of(enabled=BOOLEAN),
            expand=TEXTS,
            trial_end={"anyOf": [{"type": "string", "enum": ["now"]}, INTEGER]},
        ),
    },
    "/v1/subscriptions/{id}": {"delete": form_of(FORM, prorate=BOOLEAN, expand=TEXTS)},
    "/v1/files": {
        "post": form_of(
            "multipart/form-data",
            purpose=TEXT,
            file={"type": "string", "format": "binary"},
            file_link_data=object_of(create=BOOLEAN),
            expand=TEXTS,
        )
    },
}
FILES = {
    "a.png": PNG,
    "empty": b"",
    "naïve 表.csv": "\ufeffa,b\r\n1,ü\r\n".encode(),
    "old.txt": "Une lettre envoyée hier\r\n--\r\n".encode("latin-1"),
}


def fields_of(seen):
    if seen.headers.get("Content-Type", "").startswith("multipart/"):
        return sorted((name, str(filename), data) for name, filename, _, data in received(seen))
    fields = parse_qsl(seen.body.decode(), keep_blank_values=True)
    return sorted([*seen.request.query.items(), *fields])


@pytest.mark.parametrize(("client", "requests"), [("stripe", 6), ("http_clients", 3 * len(FILES))])
async def test_the_tool_gets_what_the_client_sent(embedded_lab, tool, client, requests):
    imported, tools = load(
        {"openapi": "3.0.0", "paths": PATHS}, tool.url, service="s", binary_types=["*/*"]
    )
    agents = f"agents: [{{name: bot, level: 5, tools: [{', '.join(tools)}]}}]"
    gateway = await embedded_lab.start(imported.policy + agents)
    folder, program = embedded_lab.folder, programs.ROOT / f"compat/clients/with_{client}.py"
    (folder / "files").mkdir()
    for name, data in FILES.items():
        (folder / "files" / name).write_bytes(data)
    for path in ("/v1/subscriptions", "/v1/subscriptions/sub_1", "/v1/files"):
        tool.answers[path] = {"id": "x", "object": "list", "data": []}

    for url in (tool.url, f"{gateway.url}/proxy/s"):
        finished = await programs.run(
            programs.PYTHON, program, folder=folder, BASE_URL=url, TOKEN=gateway.token("bot")
        )
        assert finished.status == 0, finished
    sent = [(seen.method, seen.path, fields_of(seen)) for seen in tool.seen]
    assert (len(sent), sent[requests:]) == (2 * requests, sent[:requests])
