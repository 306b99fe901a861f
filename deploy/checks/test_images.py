"""Both images, built from this checkout and run."""

import asyncio
import shutil
from contextlib import AsyncExitStack

import pytest

from deploy.checks.images import Builder, Container, model_mirror
from testbed.servers import free_port
from tests.deploy.chart import AGENTS, ROOT
from tests.deploy.test_pods import LEAF, send
from tests.support.lab import SECRET, eventually

POLICY = """
pii: {ner: {en: en_core_web_sm, zh: zh_core_web_sm}}
tools:
  - {name: read, endpoint: "${env:TOOL}/read", permission_level: 1}
  - {name: add_note, endpoint: "${env:TOOL}/notes", permission_level: 2}
  - {name: look, command: [cat, --, "{path}"], input_schema: {path: string}, permission_level: 1}
  - {name: twice, permission_level: 1}
agents: [{name: analyst, level: 2, tools: [read, add_note, look, twice]}]
"""


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    builder = Builder(folder := tmp_path_factory.mktemp("images"))
    builder.import_base(ROOT / ".tools" / "cluster" / "base")
    with model_mirror(folder / "models") as url:
        built = {
            "gateway": builder.build("gateway", MODELS_URL=url),
            "kernel": builder.build("kernel"),
        }
    yield built
    shutil.rmtree(folder)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as entered:
        yield entered


@pytest.fixture
def gateway(images, tmp_path, tool):
    (tmp_path / "policy" / "tools").mkdir(parents=True)
    (tmp_path / "policy" / "policy.yaml").write_text(POLICY)
    (tmp_path / "policy" / "tools" / "sums.py").write_text("def twice(n: int) -> int: return 2 * n")
    LEAF.private_key_and_cert_chain_pem.write_to_path(tmp_path / "policy" / "tls.pem")
    ports = {"MAF_PORT": str(free_port()), "MAF_ADMIN_PORT": str(free_port())}

    def made(masked_proc=False, **env):
        env |= ports | {"MAF_HOST": "127.0.0.1", "TOOL": tool.url}
        mounts = {"/etc/maf": tmp_path / "policy"}
        if "MAF_POSTGRES" in env:  # As in compose.yaml, it then has no state folder to write in.
            mounts["/var/lib/maf"] = tmp_path / "gateway" / "state"
        container = Container(images["gateway"], tmp_path / "gateway", env, mounts, masked_proc)
        container.url = f"http{'s' * ('MAF_TLS_CERT' in env)}://127.0.0.1:{ports['MAF_PORT']}"
        return container

    return made


async def caller(container):
    _, token = await container.execute("maf-gateway", "token", "--agent", "analyst")
    return lambda name, **arguments: send(f"{container.url}/v1/tools/{name}", token, arguments)


async def assert_confined(container):
    assert {process.uids().effective for process in container.processes()} == {10001}
    assert "Read-only" in (await container.execute("touch", "/opt/maf/x"))[1]
    assert (await container.execute("find", "/usr", "/opt", "-type", "f", "-perm", "/6000"))[
        1
    ] == ""


async def test_the_gateway_masks_by_both_models_and_sandboxes_a_tool(gateway, stack, tool):
    container = gateway()
    assert not await container.is_healthy()
    await container.start(stack)
    await assert_confined(container)
    call = await caller(container)
    tool.answers["/read"] = [
        "We had lunch with Thaddeus Okonkwo at noon.",
        "昨天我和欧阳修远一起吃饭。",
    ]
    assert ["<PERSON_" in text for text in (await call("read")).json] == [True, True]
    assert (await call("twice", n=4)).json == 8
    assert "No such file" in (await call("look", path="/var/lib/maf/secret")).text
    await eventually(lambda: [p.name() for p in container.processes()] == ["tini", "maf-gateway"])
    assert "These models load" in (await container.execute("maf-gateway", "doctor"))[1]
    assert await container.stop() == 0
    assert (await container.execute("maf-gateway", "audit", "verify"))[0] == 0


async def test_under_a_masked_proc_local_tools_alone_are_refused(gateway, stack, redis, postgres):
    stores = {"MAF_REDIS": redis.url, "MAF_POSTGRES": postgres.new_database(), "MAF_SECRET": SECRET}
    container = gateway(masked_proc=True, MAF_TLS_CERT="/etc/maf/tls.pem", **stores)
    await container.start(stack)
    call = await caller(container)
    assert [(await call("read")).code, (await call("twice", n=4)).code] == ["ok", "ERR713"]
    assert "mount proc" in (await container.execute("maf-gateway", "doctor"))[1]


async def test_the_kernel_and_a_worker_run_a_task(images, gateway, stack, tmp_path, tool, redis):
    await (guard := gateway()).start(stack)
    _, token = await guard.execute(
        "maf-gateway", "token", "--operator", "k", "--role", "orchestrator"
    )
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents" / "agents.yaml").write_text(AGENTS)

    def kernel(name):
        env = dict.fromkeys(["MAF_SERVICE_PORT", "MAF_HEALTH_PORT"], str(free_port())) | {
            "MAF_SERVICE_HOST": "127.0.0.1",
            "MAF_GATEWAY_URL": guard.url,
            "MAF_TOKEN": token,
            "MAF_STATE_STORE": redis.url,
            "MAF_KERNEL_SECRET": SECRET,
            "MAF_SERVICE_TOKENS": f"ana={SECRET}",
        }
        container = Container(
            images["kernel"], tmp_path / name, env, {"/etc/maf": tmp_path / "agents"}
        )
        return container, f"http://127.0.0.1:{env['MAF_SERVICE_PORT']}/v1/tasks"

    (service, tasks), (worker, workers_tasks) = kernel("service"), kernel("worker")
    await asyncio.gather(
        service.start(stack, "serve", "--concurrency", "0"), worker.start(stack, "worker")
    )
    await assert_confined(worker)
    assert (await send(workers_tasks, SECRET)).status == 404
    await send(tasks, SECRET, {"workflow": "analyst", "id": "t"})

    async def is_done():
        return (await send(f"{tasks}/t", SECRET)).json["status"] == "COMPLETED"

    await eventually(is_done, 60)
    assert [seen.json for seen in tool.at("/notes")] == [{"text": "hello"}]
    assert (await worker.stop(), await service.stop()) == (0, 0)
