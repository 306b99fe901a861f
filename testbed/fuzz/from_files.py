"""Targets for policy files, and for what is imported into them. No policy here is resolved."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from maf_gateway import jsondata
from maf_gateway import mcp_protocol as mcp
from maf_gateway.api.mcp.tools import listing
from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from maf_gateway.policy.importers.mcp import import_server, write_policy
from maf_gateway.policy.importers.openapi.importer import import_openapi
from maf_gateway.policy.tooling.cases import read_cases
from maf_gateway.policy.tooling.risks import risks
from maf_gateway.policy.tooling.source_map import SourceMap
from maf_gateway.policy.tooling.testing import run_cases
from testbed.fuzz import samples
from testbed.fuzz.choices import TEXTS, Choices, raw
from testbed.fuzz.harness import Harness, OracleError, http_reply, id_in, require

_ROOT = Path(__file__).parents[2]
_POLICIES = (
    *(f"policies/{name}/*.yaml" for name in ("operations", "payments", "starter")),
    "testbed/fuzz/sections.yaml",
    "testbed/fuzz/sections.yaml",
)
_YAML = (
    *TEXTS,
    *("&a ", "*a", "&a [*a]", "<<: ", "? ", "- ", ": ", "\n---\n", "\n  ", "%YAML 1.1\n---\n"),
    *(f"!!{tag} " for tag in ("set", "omap", "pairs", "binary", "int", "float", "bool", "merge")),
    *("0x" + "f" * 4000, ".inf", ".nan", "2001-02-30", "0o9", "1_", "{[a]: b}", "{1: 2}", ">\n"),
    *('"\\ud800"', '"\\U00110000"', '"\\UFFFFFFFF"', "{~: a}", "{{a: b}: c}", "%YAML 1.3\n---\n"),
)


@cache
def _read(pattern: str) -> tuple[str, dict[str, Any]]:
    text = "\n".join(file.read_text() for file in sorted(_ROOT.glob(pattern)))
    return text, json.loads(json.dumps(YAML(typ="safe", pure=True).load(text)))


def _changed(choose: Choices, pattern: str) -> tuple[bytes, bool]:
    """A file's bytes, and whether they are JSON, which YAML reads too."""
    text, document = _read(pattern)
    if choose.one_in(3):
        lines = text.split("\n")
        at = choose.below(len(lines))
        key, colon, _ = lines[at].partition(": ")
        lines[at] = choose.of(
            (choose.mutate_text(lines[at], words=_YAML), key + colon + choose.of(_YAML))
        )
        return raw("\n".join(lines)), False
    if tests := document.get("tests"):
        document = document | {"tests": [choose.of(tests)]}
    return raw(choose.as_json(choose.mutate_json(document, extras=samples.SCHEMA_PARTS))), True


async def policy(harness: Harness, choose: Choices) -> None:
    """What `check` and `test` do. The tests' tools are stubs, so nothing is called."""
    (file := harness.folder / "policy.yaml").write_bytes(_changed(choose, choose.of(_POLICIES))[0])
    try:
        written = SourceMap(file)
        cases = read_cases(written)
        risks(written)
        jsondata.encode([listing(tool) for tool in written.policy.tools.values()])
        written.policy.routes.find(
            "shop", "GET", ["items", "pdf", choose.mutate_text("x1", words=["."])]
        )
        if cases and choose.one_in(2):
            await run_cases(written, [choose.of(cases)])
    except SetupError as error:
        require(str(error).strip(), "a refusal names no cause")
    finally:
        harness.require_no_traceback()


async def openapi(harness: Harness, choose: Choices) -> None:
    data, is_json = _changed(choose, "tests/gateway/openapi/shop.yaml")
    (file := harness.folder / ("api.json" if is_json else "api.yaml")).write_bytes(data)
    with suppress(SetupError):
        _require_harmless(harness, import_openapi(file, harness.url).policy)


async def mcp_import(harness: Harness, choose: Choices) -> None:
    schema = {"type": "object", "properties": {"a": {"type": "number", "x-mcp-header": "A"}}}
    tool = {"name": "a.b", "description": "Reads", "inputSchema": schema, "annotations": {}}
    results = {
        "server/discover": {"supportedVersions": [choose.of((mcp.STATELESS, "1"))]},
        "initialize": {"protocolVersion": choose.of(mcp.HANDSHAKES)},
        "tools/list": {"tools": [tool, tool | {"name": "a_b"}], "nextCursor": None},
    }
    mutated = {
        method: choose.mutate_json(
            result, most=3 if "/l" in method else 1, extras=samples.SCHEMA_PARTS
        )
        for method, result in results.items()
    }
    kind = f"application/json\r\nMcp-Session-Id: {choose.mutate_text('session', one_in=3)}"

    def answer(request: bytes) -> bytes:
        result = mutated.get(json.loads(request)["method"])
        return http_reply(json.dumps({"id": id_in(request), "result": result}), kind)

    harness.answer = answer
    with suppress(SetupError):
        text = write_policy([await import_server({"name": "crm", "url": f"{harness.url}/import"})])
        _require_harmless(harness, text)


def _require_harmless(harness: Harness, imported: str) -> None:
    (file := harness.folder / "imported.yaml").write_text(imported, encoding="utf-8")
    try:
        loaded = load_policy(file, resolve=False)
    except PolicyError:
        raise OracleError("an imported policy does not load") from None
    require(not (loaded.agents or loaded.rules), "an import grants something")
    for tool in loaded.tools.values():
        endpoint = tool.spec.endpoint or f"{harness.url}/"
        require(endpoint.startswith(f"{harness.url}/"), "a document chose a tool's host")
        require("${" not in endpoint, "a document put a reference in an endpoint")
