"""Small OpenAPI documents, and what the loader makes of their import."""

import json
import tempfile
from pathlib import Path

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.importers.openapi.importer import import_openapi

SHOP = Path(__file__).with_name("shop.yaml")
BASE_URL = "http://127.0.0.1:9"


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def with_body(schema, media_type="application/json", **media):
    return {"requestBody": {"content": {media_type: {"schema": schema, **media}}}}


def with_parameter(name, location, **more):
    return {"parameters": [{"name": name, "in": location, "schema": {"type": "string"}, **more}]}


def document(operation, *, path="/things", method="post", version="3.0.3", **components):
    """Its other operation keeps the import from being empty."""
    paths = {path: {method: {"operationId": "it", **operation}}, "/ping": {"get": {}}}
    return {"openapi": version, "info": {"title": "T"}, "paths": paths, "components": components}


def load(written, base_url=BASE_URL, **options):
    """The import, and the tools that the loader finds in its text."""
    with tempfile.TemporaryDirectory() as folder:
        source, policy = Path(folder, "api.json"), Path(folder, "policy.yaml")
        source.write_text(json.dumps(written))
        imported = import_openapi(source, base_url, **options)
        policy.write_text(imported.policy, encoding="utf-8")
        loaded = load_policy(policy, resolve=False)
    assert not loaded.agents
    return imported, loaded.tools


def tool_of(operation, **more):
    imported, tools = load(document(operation, **more))
    assert not imported.skipped
    return tools["it"]


def reason_for(operation, **more):
    imported, tools = load(document(operation, **more))
    [(_, reason)] = imported.skipped
    assert list(tools) == ["get_ping"]
    assert reason in imported.policy.partition("\ntools:")[0]
    return reason
