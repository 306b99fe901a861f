"""Runs LiteLLM and ContextForge in front of the tool, tuned as their production guides advise."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import secrets
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from importlib.metadata import distributions
from pathlib import Path

import aiohttp
import jwt
import psutil

from benchmarks import load
from benchmarks.gateway import traffic
from benchmarks.gateway.launch import Running, new_folder
from benchmarks.gateway.setups import Setup
from testbed import servers

HOME = Path(__file__).parents[2] / ".tools" / "peers"

_START_S = 300
_PACKAGES = {"litellm": "litellm", "contextforge": "mcp-contextforge-gateway"}
_SWITCHED_ON = {
    "litellm": "a master key, and nothing else: no database, guardrail, callback or access log; "
    "one worker, production mode, log level ERROR",
    "contextforge": "a JWT, role checks and the input schema, with its caches in memory and its "
    "registry in SQLite; no plugin, audit, rate limit, metrics or access log; one worker, "
    "log level ERROR",
}

_LITELLM = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}
_CONTEXTFORGE = {
    "LOG_LEVEL": "ERROR",
    "CACHE_TYPE": "memory",
    "SSRF_ALLOW_LOCALHOST": "true",
    "AUTH_CACHE_USER_TTL": "300",
    "AUTH_CACHE_TEAM_TTL": "300",
    "AUTH_CACHE_ROLE_TTL": "300",
    "AUTH_CACHE_REVOCATION_TTL": "120",
    **{
        f"{feature}_ENABLED": "false"
        for feature in (
            "COMPRESSION",
            "CORRELATION_ID",
            "DB_METRICS_RECORDING",
            "LLMCHAT",
            "MCPGATEWAY_A2A",
            "MCPGATEWAY_CATALOG",
            "MCPGATEWAY_PERFORMANCE_NET_CONNECTIONS",
            "MCPGATEWAY_TOOL_CANCELLATION",
            "METRICS_AGGREGATION",
            "METRICS_ROLLUP",
            "OBSERVABILITY",
            "PERFORMANCE_TRACKING",
            "PLUGINS",
            "RATE_LIMITING",
            "TOKEN_USAGE_LOGGING",
        )
    },
}


def is_installed(setup: Setup) -> bool:
    return (HOME / setup.name / ".ready").exists()


def describe(setup: Setup) -> tuple[str, str]:
    """Its versions, and what it has switched on."""
    packages = next((HOME / setup.name).glob("lib/python3.??/site-packages"))
    versions = {found.name: found.version for found in distributions(path=[str(packages)])}
    python = packages.parent.name.replace("python", "Python ")
    server = ", ".join(f"{name} {versions[name]}" for name in ("uvicorn", "uvloop"))
    return f"{versions[_PACKAGES[setup.name]]}, {python}, {server}", _SWITCHED_ON[setup.name]


async def start(stack: AsyncExitStack, setup: Setup, tool_url: str) -> Running:
    starter = {"litellm": _litellm, "contextforge": _contextforge}[setup.name]
    return await starter(stack, HOME / setup.name / "bin", f"{tool_url}/shops/north/orders")


async def start_litellm_for_models(
    stack: AsyncExitStack, provider: str
) -> tuple[str, psutil.Process, dict[str, str]]:
    """Returns its URL, its process, and a client's headers."""
    model = {"model": "openai/gpt-4o", "api_base": f"{provider}/v1", "api_key": "none"}
    models = [{"model_name": "gpt-4o", "litellm_params": model}]
    (url, process, _), headers = await _serve_litellm(stack, {}, model_list=models)
    return url, process, headers


async def _litellm(stack: AsyncExitStack, _: Path, endpoint: str) -> Running:
    route = {"path": "/orders", "target": endpoint, "auth": True}
    served, headers = await _serve_litellm(stack, {"pass_through_endpoints": [route]})
    request = load.post("/orders", headers, traffic.arguments())
    return Running(*served, itertools.repeat(request), traffic.is_clear)


async def _serve_litellm(
    stack: AsyncExitStack, general: Mapping[str, object], **sections: object
) -> tuple[tuple[str, psutil.Process, float], dict[str, str]]:
    folder, key = new_folder(stack), f"sk-{secrets.token_hex(24)}"
    settings = {"general_settings": {"master_key": key, **general}, **sections}
    (folder / "config.yaml").write_text(json.dumps(settings))
    command = [str(HOME / "litellm" / "bin" / "litellm"), "--config", "config.yaml"]
    served = await _serve(stack, folder, command, _LITELLM, "/health/liveliness")
    return served, {"Authorization": f"Bearer {key}"}


async def _contextforge(stack: AsyncExitStack, programs: Path, endpoint: str) -> Running:
    folder, user = new_folder(stack), "admin@example.com"
    env = _CONTEXTFORGE | {"DATABASE_URL": f"sqlite:///{folder}/registry.db"}
    for name in ("JWT_SECRET_KEY", "AUTH_ENCRYPTION_SECRET"):
        env[name] = secrets.token_urlsafe(48)
    for name in ("PLATFORM_ADMIN", "BASIC_AUTH", "DEFAULT_USER"):
        env[f"{name}_PASSWORD"] = secrets.token_urlsafe(48)
    command = [str(programs / "uvicorn"), "mcpgateway.main:app", "--no-access-log"]
    url, process, ready_s = await _serve(stack, folder, command, env, "/health")

    claims = {"sub": user, "iss": "mcpgateway", "aud": "mcpgateway-api", "teams": None}
    claims_of_token = {"jti": secrets.token_hex(16), "exp": int(time.time()) + 86400}
    token = jwt.encode(claims | claims_of_token | {"is_admin": True}, env["JWT_SECRET_KEY"])
    headers = {"Authorization": f"Bearer {token}"}
    fields = {name: {"type": "string"} for name in ("shop", "date_range", "category")}
    tool = {
        "name": "orders",
        "url": endpoint,
        "integration_type": "REST",
        "request_type": "POST",
        "input_schema": {"type": "object", "properties": fields, "required": list(fields)[:2]},
    }
    async with aiohttp.request("POST", f"{url}/tools", json={"tool": tool}, headers=headers) as got:
        if not got.ok:
            raise RuntimeError(f"ContextForge refused the tool: {await got.text()}")
    call = (
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"orders","arguments":%s}}'
    )
    request = load.post("/rpc", headers, call % traffic.arguments())
    return Running(url, process, ready_s, itertools.repeat(request), traffic.is_clear)


async def _serve(
    stack: AsyncExitStack, folder: Path, command: Sequence[str], env: Mapping[str, str], health: str
) -> tuple[str, psutil.Process, float]:
    """The peer gets none of the user's environment, which may hold keys or name real services."""
    port, started = servers.free_port(), time.perf_counter()
    url, log = f"http://127.0.0.1:{port}", folder / "log"
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            *("--host", "127.0.0.1", "--port", str(port)),
            cwd=folder,
            env={"PATH": os.defpath, "HOME": str(folder), **env},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    stack.push_async_callback(process.wait)
    stack.callback(_end_group, process.pid)
    while process.returncode is None and time.perf_counter() < started + _START_S:
        with suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", url + health, raise_for_status=True):
                return url, psutil.Process(process.pid), time.perf_counter() - started
        await asyncio.sleep(0.1)
    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")


def _end_group(leader: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)
