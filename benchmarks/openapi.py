"""Imports each OpenAPI document in a folder, and calls every tool through a real gateway.

python -m benchmarks.openapi FOLDER

The values, and the request that should carry them, come from the document and not from the
importer. Every call goes to a mock on loopback.
"""

from __future__ import annotations

import argparse
import asyncio
import functools
import itertools
import json
import random
import re
import secrets
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

import aiohttp
from aiohttp import web
from hypothesis import Phase, find, settings, strategies

from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.policy.importers.openapi.importer import Draft, Imported, import_openapi
from maf_gateway.policy.importers.openapi.reading import read_openapi
from maf_gateway.tokens import Tokens

BASE_PATH = "/base"

_CREDENTIAL = "planted-credential-of-the-benchmark"
_DEEPEST_OPTIONAL = 3
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}
_FORMATS = {
    "date": "2026-03-20",
    "date-time": "2026-03-20T09:15:00Z",
    "email": "buyer@example.com",
    "uri": "https://example.com/a?b=c",
    "uuid": "7c1e9a52-3b4d-4e6f-8046-2125550142ab",
}
_numbers = itertools.count(1)


@dataclass
class Exchange:
    """A request, in a form that two can be compared in."""

    method: str
    path: str
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None


class Examples:
    def __init__(self, root: dict[str, Any]) -> None:
        self.root = root

    def follow(self, node: Any) -> Any:
        while "$ref" in node:
            steps = [s.replace("~1", "/").replace("~0", "~") for s in node["$ref"].split("/")[1:]]
            node = functools.reduce(dict.__getitem__, steps, self.root)
        return node

    def merged(self, schema: Any) -> dict[str, Any]:
        whole = dict(self.follow(schema))
        alternatives = whole.get("oneOf") or whole.get("anyOf") or []
        for part in map(self.merged, [*whole.get("allOf", []), *alternatives[:1]]):
            properties = whole.get("properties", {}) | part.get("properties", {})
            required = whole.get("required", []) + part.get("required", [])
            whole = part | whole | {"properties": properties, "required": required}
        return whole

    def value(self, schema: Any, depth: int = 0) -> Any:
        schema = self.merged(schema)
        kind = schema.get("type", "object" if schema.get("properties") else "string")
        kind = kind[0] if isinstance(kind, list) else kind
        if "const" in schema or "enum" in schema:
            return schema.get("const", schema.get("enum", [None])[0])
        if kind == "object":
            return {
                name: self.value(inner, depth + 1)
                for name, inner in schema.get("properties", {}).items()
                if not self.merged(inner).get("readOnly")
                and (depth < _DEEPEST_OPTIONAL or name in schema.get("required", ()))
            }
        if kind == "array":
            count = min(schema.get("maxItems", 99), max(schema.get("minItems", 0), 2))
            return [self.value(schema.get("items", {}), depth + 1) for _ in range(count)]
        if kind in ("integer", "number"):
            return min(schema.get("minimum", 0) + next(_numbers), schema.get("maximum", 2**31))
        if kind == "boolean":
            return True
        shortest, longest = schema.get("minLength", 1), schema.get("maxLength", 1000)
        if "pattern" in schema:
            return _matching(schema["pattern"], shortest, longest)
        text = f"v{next(_numbers)} a/b&c=d".ljust(shortest, "x")[:longest]
        return _FORMATS.get(schema.get("format", ""), text)


@functools.cache
def _matching(pattern: str, shortest: int, longest: int) -> str:
    return find(
        strategies.from_regex(pattern, fullmatch=True),
        lambda text: shortest <= len(text) <= longest,
        settings=settings(database=None, phases=[Phase.generate]),
        random=random.Random(0),
    )


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for v in items]


def _pairs(name: str, value: Any, styled: dict[str, Any]) -> list[tuple[str, str]]:
    style = styled.get("style", "form")
    if style == "deepObject" and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, inner in members for pair in _pairs(f"{name}[{key}]", inner, styled)]
    if styled.get("explode", style == "form"):
        return [(name, text) for text in _texts(value)]
    return [(name, _SEPARATORS.get(style, ",").join(_texts(value)))]


def plan(examples: Examples, tool: Draft) -> tuple[dict[str, Any], Exchange]:
    """Arguments that fill every parameter and field, and the request that they should make."""
    operation, arguments = tool.operation, {}
    expected = Exchange(operation.method, BASE_PATH + operation.path)
    renamed = {
        (placement["in"], placement["name"]): name
        for name, placement in tool.entry.get("arguments", {}).items()
        if isinstance(placement, dict) and "name" in placement
    }
    in_paths = (re.findall(r"\{(.+?)\}", path) for path in (operation.path, tool.entry["route"]))
    renamed |= {("path", wire): name for wire, name in zip(*in_paths, strict=True)}

    listed = operation.path_item.get("parameters", []) + operation.written.get("parameters", [])
    for parameter in {(p["in"], p["name"]): p for p in map(examples.follow, listed)}.values():
        name, location = parameter["name"], parameter["in"]
        value = examples.value(parameter.get("schema", {}))
        arguments[renamed.get((location, name), name)] = value
        if location == "path":
            placement = tool.entry.get("arguments", {}).get(renamed[location, name], {})
            safe = "/" if "slashes" in placement else ""
            segment = ",".join(quote(text, safe=safe) for text in _texts(value))
            expected.path = expected.path.replace(f"{{{name}}}", segment)
        elif location == "query":
            expected.query += _pairs(name, value, parameter)
        else:
            expected.headers[name.lower()] = ",".join(_texts(value))

    if content := examples.follow(operation.written.get("requestBody", {})).get("content"):
        media_type = "application/json" if "application/json" in content else next(iter(content))
        media = content[media_type]
        expected.headers["content-type"] = media_type
        expected.body = body = examples.value(media.get("schema", {}))
        if tool.entry.get("body") == "binary":
            expected.body = "a file"
            arguments[tool.entry["body_argument"]] = {"content_type": media_type, "text": "a file"}
        elif whole := tool.entry.get("body_argument"):
            arguments[whole] = body
        else:
            arguments |= {renamed.get(("body", name), name): v for name, v in body.items()}
        if media_type.endswith("urlencoded"):
            styles = media.get("encoding", {})
            pairs = (_pairs(name, v, styles.get(name, {})) for name, v in body.items())
            expected.body = sorted(itertools.chain(*pairs))
    _expect_credentials(examples, operation.written, expected)
    expected.query.sort()
    return arguments, expected


def _expect_credentials(examples: Examples, operation: dict[str, Any], expected: Exchange) -> None:
    alternatives = operation.get("security", examples.root.get("security", []))
    for name in next(filter(None, alternatives), ()):
        scheme = examples.follow(examples.root["components"]["securitySchemes"][name])
        if scheme["type"] != "apiKey":
            word = scheme.get("scheme", "bearer").title()
            expected.headers["authorization"] = f"{word} {_CREDENTIAL}"
        elif scheme["in"] == "query":
            expected.query.append((scheme["name"], _CREDENTIAL))
        elif scheme["in"] == "cookie":
            expected.headers["cookie"] = f"{scheme['name']}={_CREDENTIAL}"
        else:
            expected.headers[scheme["name"].lower()] = _CREDENTIAL


async def _start_mock(stack: AsyncExitStack, seen: list[Exchange]) -> str:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/token":
            return web.json_response({"access_token": _CREDENTIAL, "token_type": "Bearer"})
        body: Any = await request.text()
        if request.content_type.endswith("json"):
            body = json.loads(body)
        elif request.content_type.endswith("urlencoded"):
            body = sorted(parse_qsl(body, keep_blank_values=True))
        headers = {name.lower(): value for name, value in request.headers.items()}
        headers["content-type"] = request.content_type
        path, query = request.raw_path.partition("?")[0], sorted(request.query.items())
        seen.append(Exchange(request.method, path, query, headers, body or None))
        return web.json_response({})

    runner = web.ServerRunner(web.Server(answer))  # type: ignore[arg-type]
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def _start_gateway(stack: AsyncExitStack, imported: Imported, mock: str) -> tuple[str, str]:
    """Its URL, and the token of an agent that has every tool."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    agent = {"name": "caller", "level": 5, "tools": [t.entry["name"] for t in imported.tools]}
    policy = folder / "policy.yaml"
    policy.write_text(f"{imported.policy}\nagents: [{json.dumps(agent)}]\n", encoding="utf-8")
    secret = secrets.token_hex(32)
    env = {
        name: f"{mock}/token" if re.search(r"_URL(_\d+)?$", name) else _CREDENTIAL
        for name in imported.variables()
    } | {"MAF_POLICY": str(policy), "MAF_STATE": str(folder / "state"), "MAF_SECRET": secret}
    gateway = await GatewayProcess.start(folder / "gateway.log", env)
    stack.push_async_callback(gateway.stop)
    return gateway.url, Tokens(Keyring(secret)).for_agent("caller", 3600, None)


async def measure(file: Path) -> tuple[Imported, float, list[str]]:
    """The import, its CPU seconds, and each call that did not arrive as the document says."""
    seen: list[Exchange] = []
    wrong = []
    async with AsyncExitStack() as stack:
        mock = await _start_mock(stack, seen)
        started = time.process_time()
        imported = import_openapi(file, mock + BASE_PATH)
        seconds = time.process_time() - started
        url, token = await _start_gateway(stack, imported, mock)
        http = aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"})
        await stack.enter_async_context(http)
        examples = Examples(read_openapi(file))
        for tool in imported.tools:
            seen.clear()
            name, (arguments, expected) = tool.entry["name"], plan(examples, tool)
            async with http.post(f"/v1/tools/{name}", json=arguments) as reply:
                answer = await reply.text()
            for request in seen:
                request.headers = {key: request.headers.get(key, "") for key in expected.headers}
            expected.body = expected.body or None
            if reply.status != 200 or seen != [expected]:
                wrong.append(f"{name}: {reply.status} {answer}; expected {expected}, saw {seen}")
    return imported, seconds, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    files = sorted(f for f in folder.glob("*") if f.suffix in (".json", ".yaml", ".yml"))
    if not files:
        parser.error(f"{folder} has no .json, .yaml or .yml file")
    print(
        "| Document | Operations | Tools | Arrived in shape | Import, CPU s |",
        "|---" * 5 + "|",
        sep="\n",
    )
    operations = tools = 0
    remarks, failures = [], []
    for file in files:
        imported, seconds, wrong = asyncio.run(measure(file))
        made = len(imported.tools)
        offered = made + len(imported.skipped)
        print(f"| {file.name} | {offered} | {made} | {made - len(wrong)} | {seconds:.1f} |")
        operations, tools = operations + offered, tools + made
        remarks += [f"Skipped {operation}: {reason}" for operation, reason in imported.skipped]
        failures += wrong
    print(f"\n{tools} of {operations} operations became tools: {tools / operations:.1%}")
    print(*remarks, *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
