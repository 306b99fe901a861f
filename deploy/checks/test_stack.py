"""The Compose file's own commands and environment, run as plain processes on loopback."""

import asyncio
import json
import re
import shlex
import subprocess
from contextlib import AsyncExitStack
from pathlib import Path

from testbed import servers
from tests.deploy.chart import ROOT
from tests.deploy.node import search_path, start_process
from tests.deploy.test_compose import services
from tests.deploy.test_pods import send
from tests.support.lab import eventually
from tests.support.mock_model import completion

__all__ = ["services"]


def image_of(service):
    """The environment, entrypoint, command and health check that a Dockerfile sets."""
    if "build" not in service:
        return {}, [], [], []
    text = (ROOT / service["build"]["dockerfile"]).read_text().replace("\\\n", "")
    last = {line.split()[0]: line for line in text.splitlines() if line}
    env = dict(pair.split("=") for pair in shlex.split(last["ENV"]) if pair.startswith("MAF_"))
    lists = (last[word][last[word].index("[") :] for word in ("ENTRYPOINT", "CMD", "HEALTHCHECK"))
    return env, *map(json.loads, lists)


class Stack:
    def __init__(self, folder, services, postgres):
        self.folder, self.services, self.postgres = folder, services, postgres
        self.ports = {name: servers.free_port() for name in (*services, "admin")}

    def moved(self, name, text):
        text = re.sub(
            r"(?<=[@/])([a-z-]+):(?:8080|8090|6379)", self._address, text.replace("$$", "$")
        )
        text = text.replace("@postgres:5432", f"@127.0.0.1:{self.postgres.port}")
        text = text.replace("/opt/maf", str(ROOT / "deploy")).replace("0.0.0.0", "127.0.0.1")
        for volume in self.services[name].get("volumes", ()):
            (source := self.folder / volume["source"]).mkdir(exist_ok=True)
            text = re.sub(rf"(?<![\w/]){volume['target']}\b", str(source), text)
        return text.replace(
            "redis-server", f"redis-server --bind 127.0.0.1 --port {self.ports[name]}"
        )

    def _address(self, found):
        return f"127.0.0.1:{self.ports[found[1]]}"

    async def up(self, stack, name):
        service, port = self.services[name], str(self.ports[name])
        env, entrypoint, command, check = image_of(service)
        env = {
            key: self.moved(name, value) for key, value in (env | service["environment"]).items()
        }
        env |= dict.fromkeys(["MAF_PORT", "MAF_SERVICE_PORT", "MAF_HEALTH_PORT"], port)
        env["PATH"] = search_path(Path(servers.program("redis-server")).parent)
        env["MAF_ADMIN_PORT"] = str(self.ports["admin"])
        command = (service.get("entrypoint") or entrypoint) + (service.get("command") or command)
        if command[0] == "tini":
            command = command[command.index("--") + 1 :]
        if own := service.get("healthcheck"):
            check = ["sh", "-c", own["test"][1].replace("redis-cli", f"redis-cli -p {port}")]
        (log := self.folder / f"service-{name}" / "log").parent.mkdir()
        process = await start_process(stack, [self.moved(name, w) for w in command], env, log)

        async def is_healthy():
            assert process.returncode is None, log.read_text()
            await asyncio.sleep(0.2)
            words, quiet = [self.moved(name, word) for word in check], subprocess.DEVNULL
            return (
                await (await asyncio.create_subprocess_exec(*words, env=env, stderr=quiet)).wait()
                == 0
            )

        await eventually(is_healthy, 120)


async def test_the_stack_runs_a_task(tmp_path, services, postgres, tool):
    database = services.pop("postgres")["environment"]
    servers.sql(f"{postgres.url}/postgres", f"CREATE DATABASE {database['POSTGRES_DB']}")

    def model(seen):
        last = seen.json["messages"][-1]
        if last["role"] == "tool":
            return completion(seen, "Up" if '"ok"' in last["content"] else "Down")
        return completion(seen, calls=[("service_status", {})])

    tool.answers["/chat/completions"] = model
    compose = Stack(tmp_path, services, postgres)
    async with AsyncExitStack() as stack:
        waiting = {name: set(s.get("depends_on", ())) for name, s in services.items()}
        while ready := [name for name, needs in waiting.items() if not needs & waiting.keys()]:
            await asyncio.gather(*(compose.up(stack, name) for name in ready))
            waiting = {name: needs for name, needs in waiting.items() if name not in ready}

        token = services["kernel"]["environment"]["MAF_SERVICE_TOKEN"]
        tasks = f"http://127.0.0.1:{compose.ports['kernel']}/v1/tasks"
        await send(tasks, token, {"workflow": "assistant", "id": "t"})

        async def ended():
            task = (await send(f"{tasks}/t", token)).json
            return task["status"] in ("COMPLETED", "FAILED") and task

        task = await eventually(ended, 60)
        assert task["summary"] == "Up", task
