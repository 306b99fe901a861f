"""The model route's CPU per call beside LiteLLM's, and a turn's cost as a conversation grows."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import random
import statistics
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks.gateway import launch, peers, tables, traffic, usage
from benchmarks.gateway.subject import ratios
from benchmarks.models.provider import CHUNKS, WORD
from maf_gateway.demo.process import GatewayProcess

_POLICY = """
models:
  - name: gpt-4o
    base_url: ${env:PROVIDER_URL}/v1
    api_key: key-of-the-mock-provider
    price: {input: 2.5, output: 10}
agents:
  - {name: analyst, level: L2, models: [gpt-4o], max_cost_per_day: 1000000}
"""
_NER = "pii: {ner: {en: en_core_web_sm}}\n"
_CONNECTIONS = 16
_STREAMED_SHARE = 0.2
_TURNS = 100
_TURNS_AVERAGED = 10
_SENTENCES = (
    "{name} asked why order {number} had not left the warehouse by {day}.",
    "On {day} the courier told {name} that {number} boxes were still waiting at the depot.",
    "We promised {name} a reply before {day}, and gave the case the number {number}.",
)
_NAMES = ("Maria Jensen", "Tom Okafor", "Priya Raman", "Lucas Ferreira", "Hannah Weiss")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday")

_Messages = list[dict[str, str]]


class Server(NamedTuple):
    url: str
    process: psutil.Process
    headers: dict[str, str]


def _message(rng: random.Random, names: int = 1) -> dict[str, str]:
    """Twelve sentences that no earlier message had, some with a name, and an email address."""
    sentences = (
        rng.choice(_SENTENCES).format(
            name=rng.choice(_NAMES) if at < names else "the customer",
            number=rng.randrange(99_999),
            day=rng.choice(_DAYS),
        )
        for at in range(12)
    )
    text = f"{' '.join(sentences)} Write to buyer{rng.randrange(10**9)}@example.com."
    return {"role": "user", "content": text}


async def _start_gateway(stack: AsyncExitStack, provider: str, more: str = "") -> Server:
    folder = launch.new_folder(stack)
    (folder / "policy.yaml").write_text(_POLICY + more)
    env = {"MAF_POLICY": str(folder / "policy.yaml"), "MAF_STATE": str(folder / "state")}
    env |= {"MAF_SECRET": traffic.SECRET, "PROVIDER_URL": provider}
    gateway = await GatewayProcess.start(folder / "log", env)
    stack.push_async_callback(gateway.stop)
    return Server(gateway.url, psutil.Process(gateway.process.pid), traffic.credentials())


async def _cpu_ms(
    server: Server, prompts: Iterator[_Messages], *, stream: bool, connections: int = _CONNECTIONS
) -> float:
    calls = 0

    async def client(session: aiohttp.ClientSession) -> None:
        nonlocal calls
        for messages in prompts:
            body = {"model": "gpt-4o", "messages": messages, "stream": stream}
            async with session.post(f"{server.url}/v1/chat/completions", json=body) as reply:
                if (text := await reply.text()).count(WORD) != CHUNKS:
                    raise RuntimeError(f"A wrong reply: {reply.status} {text[:300]}")
            calls += 1

    before = usage.cpu_s(server.process)
    async with aiohttp.ClientSession(headers=server.headers) as session:
        await asyncio.gather(*(client(session) for _ in range(connections)))
    await asyncio.sleep(0.15)  # Work that a server puts off is part of the call.
    return (usage.cpu_s(server.process) - before) / calls * 1000


async def _beside_litellm(provider: str, rounds: int, calls: int) -> None:
    rng, rows = random.Random(1), []
    async with AsyncExitStack() as stack:
        servers = [
            await _start_gateway(stack, provider),
            Server(*await peers.start_litellm_for_models(stack, provider)),
        ]
        for stream, names in ((False, 1), (False, 12), (True, 1)):
            count = max(int(calls * _STREAMED_SHARE), 1) if stream else calls
            used: list[list[float]] = [[], []]
            # The first round warms up, and the order alternates.
            for number, side in itertools.product(range(rounds + 1), (0, 1)):
                prompts = iter([[_message(rng, names)] for _ in range(count)])
                at = side ^ (number % 2)
                used[at].append(await _cpu_ms(servers[at], prompts, stream=stream))
            own, other = (figures[1:] for figures in used)
            shares = ratios(own, other)
            rows.append(
                {
                    "Personal values in the prompt": names + 1,
                    "Reply": f"{CHUNKS} chunks" if stream else "whole",
                    "MAF, CPU ms": f"{statistics.median(own):.2f}",
                    "LiteLLM, CPU ms": f"{statistics.median(other):.2f}",
                    "MAF × LiteLLM (range)": f"{statistics.median(shares):.2f} "
                    f"({min(shares):.2f} to {max(shares):.2f})",
                }
            )
    tables.show("The model route", rows)


async def _growing_conversation(provider: str) -> None:
    rng = random.Random(2)
    history = [_message(rng) for _ in range(_TURNS)]
    rows = []
    for title, more in (("Rules", ""), ("Rules and spaCy", _NER)):
        async with AsyncExitStack() as stack:
            server = await _start_gateway(stack, provider, more)
            await _cpu_ms(server, iter([[_message(rng)] for _ in range(20)]), stream=False)
            used = []
            for first in range(0, _TURNS, _TURNS_AVERAGED):
                turns = (history[: first + n + 1] for n in range(_TURNS_AVERAGED))
                used.append(await _cpu_ms(server, turns, stream=False, connections=1))
            unseen = iter([[_message(rng) for _ in range(_TURNS)]])
            cold = await _cpu_ms(server, unseen, stream=False)
            rows.append(
                {
                    "Detection": title,
                    f"Turns 1 to {_TURNS_AVERAGED}, CPU ms": f"{used[0]:.1f}",
                    f"Turns {_TURNS - _TURNS_AVERAGED + 1} to {_TURNS}": f"{used[-1]:.1f}",
                    f"{_TURNS} new messages at once": f"{cold:.1f}",
                }
            )
    tables.show("A conversation that grows by 1 KB a turn", rows)


async def _run(rounds: int, calls: int, *, with_peer: bool) -> None:
    async with AsyncExitStack() as stack:
        provider, _ = await launch.start_mock_server(stack, module="benchmarks.models.provider")
        if with_peer:
            await _beside_litellm(provider, rounds, calls)
        await _growing_conversation(provider)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=320, help="a round; a fifth if streamed")
    parser.add_argument("--no-peers", action="store_true", help="skip LiteLLM")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")
    if not (options.no_peers or (peers.HOME / "litellm" / ".ready").exists()):
        parser.error("LiteLLM is not installed. Run scripts/install-peers, or pass --no-peers.")
    asyncio.run(_run(options.rounds, options.calls, with_peer=not options.no_peers))


if __name__ == "__main__":
    main()
