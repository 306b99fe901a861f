"""Sets the demo up, and shows each real call with its real reply."""

from __future__ import annotations

import json
import secrets
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import aiohttp
from rich.console import Console
from rich.text import Text

from maf_gateway.demo.process import GatewayProcess, run_command
from maf_gateway.demo.shop import Shop
from maf_gateway.errors import SetupError
from maf_gateway.keys import load_keyring
from maf_gateway.tokens import Role, Tokens

_MODELS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"}
_DAY_S = 86400

console = Console(highlight=False, markup=False, soft_wrap=True)


@dataclass(frozen=True)
class Demo:
    folder: Path
    shop: Shop
    gateway: GatewayProcess
    tokens: Tokens
    http: aiohttp.ClientSession

    def agent_token(self, agent: str) -> str:
        return self.tokens.for_agent(agent, _DAY_S)

    def operator_token(self, role: Role) -> str:
        return self.tokens.for_operator(f"demo-{role}", role, _DAY_S)

    def heading(self, title: str) -> None:
        console.print(f"\n{title}", style="bold")

    def note(self, text: str) -> None:
        console.print(f"  {text}", style="dim")

    async def call(
        self, agent: str, tool: str, arguments: Any, expect: str = "ok", **headers: str
    ) -> Any:
        """The demo fails if the gateway does anything but what `expect` says."""
        sent = {name.replace("_", "-"): value for name, value in headers.items()}
        sent = {"MAF-Task-Id": "demo", "Authorization": f"Bearer {self.agent_token(agent)}"} | sent
        url = f"{self.gateway.url}/v1/tools/{tool}"
        async with self.http.post(url, json=arguments, headers=sent) as response:
            body = await response.json()
        console.print(f"  {agent} → {tool} {_compact(arguments)}")
        if response.ok:
            got = "replayed" if "Idempotent-Replayed" in response.headers else "ok"
            console.print(Text.assemble((f"    200 {got} ", "green"), _compact(body)))
        else:
            got = body["code"]
            label = f"    {response.status} {got} ({body['disposition']}) "
            console.print(Text.assemble((label, "yellow"), body["detail"]))
        if got != expect:
            raise SetupError(f"The demo expected {expect}, and got {got}.")
        return body

    async def command(self, *arguments: str) -> None:
        console.print(f"  $ maf-gateway {' '.join(arguments)}")
        env = {
            "MAF_STATE": str(self.folder / "state"),
            "MAF_ADMIN_URL": self.gateway.admin_url,
            "MAF_OPERATOR_TOKEN": self.operator_token(Role.ADMIN),
        }
        status, output = await run_command(*arguments, env=env)
        for line in output.splitlines():
            console.print(f"    {line}")
        if status:
            raise SetupError("The command failed.")


@asynccontextmanager
async def set_up() -> AsyncIterator[Demo]:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="maf-demo-")))
        _write_policy(folder / "policy.yaml")
        shop_token = secrets.token_hex(16)
        shop = Shop(shop_token)
        env = {
            "MAF_POLICY": str(folder / "policy.yaml"),
            "MAF_STATE": str(folder / "state"),
            "SHOP_URL": await stack.enter_async_context(shop.serving()),
            "SHOP_TOKEN": shop_token,
        }
        gateway = await GatewayProcess.start(folder / "gateway.log", env)
        stack.push_async_callback(gateway.stop)
        console.print(f"Sample tools on {env['SHOP_URL']}, the gateway on {gateway.url}")
        http = await stack.enter_async_context(aiohttp.ClientSession())
        keyring = load_keyring(folder / "state", create=False, environment={})
        yield Demo(folder, shop, gateway, Tokens(keyring), http)


def _write_policy(path: Path) -> None:
    policy = resources.files(__package__).joinpath("policy.yaml").read_text(encoding="utf-8")
    models = {k: name for k, name in _MODELS.items() if find_spec("spacy") and find_spec(name)}
    if models:
        console.print(f"Loading the name models: {', '.join(models.values())}")
        policy += f"\npii:\n  ner: {json.dumps(models)}\n"
    else:
        console.print("spaCy's models are not installed, so rules alone find personal data.")
    path.write_text(policy, encoding="utf-8")


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
