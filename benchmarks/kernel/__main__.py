"""CPU per step for the kernel, openai-agents and LangGraph, in interleaved rounds of one run.

python -m benchmarks.kernel [--rounds N] [--runs N] [--level L2|L3] [--peers PYTHON]

A run is three tool calls and an answer, so four steps. It exits 1 if any answer is wrong.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import secrets
import statistics
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.gateway import start_mock_server
from benchmarks.kernel import model, work
from maf_gateway.demo.process import GatewayProcess, environment
from maf_gateway.keys import Keyring
from maf_gateway.tokens import Tokens

WARM_UP_RUNS = 20
MODELS = ("http", "in-process")
LEVELS = {"L2": "the gateway masks results", "L3": "results hold personal values in clear"}
KERNEL = "maf"
TITLES = {KERNEL: "kernel", "openai_agents": "openai-agents", "langgraph": "LangGraph"}

_TOKEN_S = 86400
_NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@dataclass
class Contender:
    name: str
    model: str
    process: asyncio.subprocess.Process
    cpu_ms: list[float] = field(default_factory=list)

    async def read(self) -> Any:
        assert self.process.stdout
        if not (line := await self.process.stdout.readline()):
            raise RuntimeError(f"The process of {TITLES[self.name]} ended.")
        return json.loads(line)

    async def cpu_ms_a_step(self, runs: int) -> float:
        assert self.process.stdin
        self.process.stdin.write(b"%d\n" % runs)
        outcome = await self.read()
        if wrong := outcome["wrong"]:
            raise RuntimeError(f"{TITLES[self.name]} got {len(wrong)} wrong, such as: {wrong[0]}")
        return float(outcome["cpu_s"]) * 1000 / (runs * work.STEPS_A_RUN)

    async def stop(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        await self.process.communicate()


async def start_gateway(stack: AsyncExitStack, folder: Path, level: str) -> dict[str, str]:
    """Returns the settings that a contender needs to reach it."""
    secret = secrets.token_hex(32)
    policy = folder / "policy.yaml"
    text = Path(__file__).with_name("policy.yaml").read_text()
    policy.write_text(text.replace("level: L2", f"level: {level}"))
    env = {
        "MAF_POLICY": str(policy),
        "MAF_STATE": str(folder / "gateway"),
        "MAF_SECRET": secret,
        "TOOL_URL": (await start_mock_server(stack, "tool"))[0],
        "MODEL_URL": await stack.enter_async_context(model.serve()),
    }
    gateway = await GatewayProcess.start(folder / "log", env)
    stack.push_async_callback(gateway.stop)
    token = Tokens(Keyring(secret)).for_agent(work.AGENT, _TOKEN_S)
    return {"MAF_GATEWAY_URL": gateway.url, "MAF_TOKEN": token}


async def start_contender(python: str, name: str, kind: str, env: Mapping[str, str]) -> Contender:
    pipe, command = asyncio.subprocess.PIPE, (python, "-m", "benchmarks.kernel.worker", name, kind)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, env=environment({**env, **_NO_TELEMETRY})
    )
    return Contender(name, kind, process)


def report(contenders: list[Contender], versions: Mapping[str, Mapping[str, str]]) -> None:
    kernels = {c.model: c for c in contenders if c.name == KERNEL}
    print("| Model | Contender | CPU ms a step | × kernel (range) |")
    print("|---|---|---|---|")
    for c in contenders:
        ratios = [a / b for a, b in zip(c.cpu_ms, kernels[c.model].cpu_ms, strict=True)]
        print(
            f"| {c.model} | {TITLES[c.name]} | {statistics.median(c.cpu_ms):.2f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )
    print()
    for name, packages in versions.items():
        print(f"{TITLES[name]}: {', '.join(map(' '.join, packages.items()))}")


async def compare(peers: str, level: str, rounds: int, runs: int) -> None:
    async with AsyncExitStack() as stack:
        # Beside the project, since a temporary folder may be in memory, where a sync costs nothing.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".bench-", dir=".")))
        access = await start_gateway(stack, folder, level)
        contenders, versions = [], {}
        for kind in MODELS:
            env = access | {"MAF_STATE": str(folder / kind)}
            for name in TITLES:
                python = sys.executable if name == KERNEL else peers
                contender = await start_contender(python, name, kind, env)
                stack.push_async_callback(contender.stop)
                versions[name] = await contender.read()
                await contender.cpu_ms_a_step(WARM_UP_RUNS)
                contenders.append(contender)
        for _ in range(rounds):
            for contender in contenders:
                contender.cpu_ms.append(await contender.cpu_ms_a_step(runs))
        report(contenders, versions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=40, help="for each contender, in each round")
    parser.add_argument("--peers", default=".tools/compat/bin/python", help="the peers' Python")
    parser.add_argument("--level", choices=LEVELS, help="the agent's; both unless given")
    options = parser.parse_args()
    if min(options.rounds, options.runs) < 1:
        parser.error("--rounds and --runs are at least 1")
    if not Path(options.peers).exists():
        parser.error(f"there is no {options.peers}; `make compat` installs the peers")
    for level in [options.level] if options.level else LEVELS:
        print(f"\nAn {level} agent: {LEVELS[level]}.\n", flush=True)
        asyncio.run(compare(options.peers, level, options.rounds, options.runs))


if __name__ == "__main__":
    main()
