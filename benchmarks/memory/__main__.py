"""How often a fact that a user once stated reaches the model when they ask in other words.

python -m benchmarks.memory [--model NAME]

It needs the `transformer` extra, and downloads the model from Hugging Face.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import os
import secrets
import tempfile
from contextlib import AsyncExitStack
from functools import cache
from pathlib import Path

from aiohttp import web
from ruamel.yaml import YAML

from benchmarks.memory.encoder import Encoder
from maf import Agent
from maf.testing import ScriptedModel
from maf_gateway.demo.process import GatewayProcess
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Tokens

SETTINGS: dict[str, dict[str, object]] = {
    "Embeddings, `top_k: 5`": {"embeddings": "embedder", "top_k": 5},
    "Embeddings, `top_k: 1`": {"embeddings": "embedder", "top_k": 1},
    "Full-text search, `top_k: 5`": {"top_k": 5},
    "The default, which fills the budget": {},
}


async def serve_embeddings(stack: AsyncExitStack, model: str) -> str:
    embed = cache(Encoder(model).embed)

    async def answer(request: web.Request) -> web.Response:
        texts = (await request.json())["input"]
        return web.json_response({"data": [{"embedding": embed(text)} for text in texts]})

    app = web.Application()
    app.router.add_post("/embeddings", answer)
    await (runner := web.AppRunner(app)).setup()
    stack.push_async_callback(runner.cleanup)
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


async def start_gateway(stack: AsyncExitStack, folder: Path, provider: str) -> None:
    policy = {
        "models": [{"name": "embedder", "base_url": provider}],
        "agents": [{"name": "assistant", "level": 2, "models": "embedder"}],
    }
    (file := folder / "policy.yaml").write_text(json.dumps(policy))
    secret = secrets.token_hex(32)
    env = {"MAF_POLICY": str(file), "MAF_STATE": str(folder / "gateway"), "MAF_SECRET": secret}
    gateway = await GatewayProcess.start(folder / "log", env)
    stack.push_async_callback(gateway.stop)
    token = Tokens(Keyring(secret)).for_agent("assistant", 3600)
    os.environ.update(MAF_GATEWAY_URL=gateway.url, MAF_TOKEN=token, MAF_STATE=str(folder))


async def recalled(memory: dict[str, object], questions: dict[str, str]) -> int:
    """Each message is a session of its own. The model repeats its prompt, so rules extract."""
    echo, user = ScriptedModel(lambda asked: asked.messages[-1]["content"]), secrets.token_hex()
    async with Agent("assistant", echo, memory=memory) as agent:
        for statement in questions:
            await agent.run(statement, user=user)
    async with Agent("assistant", echo, memory=memory | {"consolidate": None}) as agent:
        prompts = [(await agent.run(asked, user=user)).summary for asked in questions.values()]
    return sum(fact in prompt for fact, prompt in zip(questions, prompts, strict=True))


async def main(model: str) -> None:
    languages = YAML(typ="safe").load(Path(__file__).with_name("questions.yaml"))
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        await start_gateway(stack, folder, await serve_embeddings(stack, model))
        print("| Memory | English | Chinese |\n|---|---|---|")
        for title, memory in SETTINGS.items():
            cells = [f"{await recalled(memory, one)} of {len(one)}" for one in languages.values()]
            print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    default = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    parser.add_argument("--model", default=default)
    asyncio.run(main(parser.parse_args().model))
