import asyncio
import gc
import json

import pytest

from maf import SessionError
from maf.agent.runtime import Runtime
from maf.service.queues import open_queue
from maf.workflows.tasks.record import Task
from maf.workflows.tasks.registry import Registry
from tests.support.lab import eventually

TOKEN = "a-service-token-of-the-tests"
AGENTS = """
agents:
  - {name: free, model: {provider: scripted, replies: [{tool: book}, Booked]}}
  - {name: bot, model: {provider: scripted, replies: [{tool: pay}, Paid]}}
  - {name: a, task_type: t, model: {provider: scripted, replies: ['{"risk": 1}']}}
  - {name: b, task_type: t, model: {provider: scripted, replies: ['{"risk": 2}']}}
workflows:
  - {name: trip, pipeline: [free, bot]}
  - {name: review, router: [a, b], agree_on: risk}
"""


@pytest.fixture
def service(team, maf, tmp_path, monkeypatch):
    (tmp_path / "agents.yaml").write_text(AGENTS)
    for name, value in {
        "AGENTS": tmp_path / "agents.yaml",
        "SERVICE_TOKENS": f"ana={TOKEN}",
        "SERVICE_TOKEN": TOKEN,
    }.items():
        monkeypatch.setenv(f"MAF_{name}", str(value))

    class Service:
        async def start(self, *arguments):
            self.process = await maf.start("serve", "--port", "0", *arguments)
            self.url = (await self.process.stdout.readline()).decode().split()[-1]
            monkeypatch.setenv("MAF_SERVICE_URL", self.url)

        def send(self, method, path, body=None, token=TOKEN):
            return team.send(method, f"{self.url}/v1/tasks{path}", token, body)

        async def submit(self, workflow, **body):
            return (await self.send("POST", "", {"workflow": workflow, **body})).json["id"]

        async def reaches(self, task, status):
            async def check():
                return (found := (await self.send("GET", f"/{task}")).json)[
                    "status"
                ] == status and found

            return await eventually(check, 40)

    return Service()


async def test_one_process_carries_a_task_through_a_restart_and_an_approval(
    service, team, tool, maf
):
    await service.start()
    _, task = await maf.run("tasks", "submit", "trip", '{"to": "Oslo"}')
    waiting = await service.reaches(task := task.strip(), "WAITING_USER")
    service.process.kill()
    await service.start()
    watching = asyncio.create_task(maf.run("tasks", "watch", task))
    await team.admin("POST", f"/admin/approvals/{waiting['waiting_for'][0]['approval_id']}/approve")
    status, output = await watching
    assert (status, output.splitlines()[-1]) == (0, "COMPLETED  Paid")
    assert all(
        state in output for state in ("RUNNING", "WAITING_AGENT", "WAITING_TOOL", "WAITING_USER")
    )
    assert [seen.path for seen in tool.seen] == ["/book", "/pay"]
    service.process.terminate()
    assert await service.process.wait() == 0


async def test_rulings_cancellation_and_bad_requests(service, tool, maf, state_store):
    await service.start()
    review = await service.submit("review", task_type="t", id="r1")
    await service.reaches(review, "WAITING_USER")
    assert '"value":2' in (await maf.run("tasks", "show", review))[1]
    assert await maf.run("tasks", "rule", review, "--set", "risk=3") == (0, "")
    assert [p["payload"] for p in (await service.reaches(review, "COMPLETED"))["output"]] == [
        {"risk": 3}
    ] * 2

    await service.reaches(trip := await service.submit("trip"), "WAITING_USER")
    await service.send("POST", f"/{trip}/cancel", {"compensate": True})
    assert (await service.reaches(trip, "FAILED"))["error"]["code"] == "CANCELLED"
    assert [seen.path for seen in tool.seen] == ["/book", "/pay"]
    assert (await service.send("GET", "?status=failed")).json["count"] == 1

    for status, arguments in [
        (401, ("GET", "", None, "wrong")),
        (404, ("GET", "/nothing")),
        (400, ("GET", "?status=done")),
        (202, ("POST", "", {"workflow": "review", "task_type": "t", "id": "r1"})),
        (409, ("POST", "", {"workflow": "trip", "id": "r1"})),
        (409, ("POST", f"/{trip}/cancel")),
        (400, ("POST", "", {"workflow": ["trip"]})),
        (400, ("POST", "", {"workflow": "trip", "priority": "now"})),
        (400, ("POST", "", {"workflow": "trip", "id": "a b"})),
        (400, ("POST", "", {"workflow": "trip", "paylod": 1})),
        (400, ("POST", "", b"[" * 100_000)),
        (413, ("POST", "", json.dumps({"payload": "a" * 2**20}).encode())),
    ]:
        assert (await service.send(*arguments)).status == status, arguments[:2]


@pytest.mark.parametrize("state_store", ["redis"], indirect=True)
async def test_another_worker_takes_over_from_one_that_is_killed(service, tool, maf, state_store):
    await service.start("--concurrency", "0")
    tool.answers["/book"] = tool.hang
    first = await maf.start("worker")
    task = await service.submit("free")
    await eventually(lambda: tool.seen)
    first.kill()
    tool.release.set()
    await maf.start("worker", "--model-calls-per-second", "5")
    assert ((await service.reaches(task, "COMPLETED"))["summary"], len(tool.seen)) == ("Booked", 1)


@pytest.mark.parametrize("state_store", ["redis"], indirect=True)
async def test_a_task_that_keeps_being_interrupted_is_dead_lettered(
    service, team, maf, redis, state_store, monkeypatch
):
    # One agent's token cannot serve a workflow of two.
    monkeypatch.setenv("MAF_TOKEN", team.token("free"))
    await service.start()
    task = await service.submit("trip")
    assert (await service.reaches(task, "FAILED"))["error"]["code"] == "DEAD_LETTER"
    async with Runtime() as resources:
        dead = f"maf-kernel:{resources.prefix('queue')}dead"
    await eventually(lambda: task in redis.cli("xrange", dead, "-", "+"))


async def test_the_queue_goes_by_priority_and_keeps_the_earlier_time(state_store):
    async with Runtime() as resources:
        await Registry(resources).create(Task(id="not-the-services"), "w")
        queue = await open_queue(resources)
        for name, priority, delay in [
            ("l", "low", 0),
            ("n", "normal", 60),
            ("n", "normal", 0),
            ("h", "high", 0),
            ("later", "high", 60),
        ]:
            await queue.put(name, priority, delay)
        assert [[d.task_id for d in await queue.take(2)] for _ in range(3)] == [
            ["h", "n"],
            ["l"],
            [],
        ]


async def test_a_save_that_is_given_up_and_then_fails_logs_nothing(caplog):
    async with Runtime() as resources:
        first, late = (resources.stored(int, "task", "t") for _ in range(2))
        await first.save(1)
        saving = asyncio.create_task(late.save(2))
        await asyncio.sleep(0)
        saving.cancel()
        await asyncio.wait([saving])
        with pytest.raises(SessionError, match="Another process"):
            await late.save(3)
        del saving
        gc.collect()
        assert (await first.load(), caplog.records) == (1, [])


async def test_json_that_a_shell_broke_is_not_sent_as_text(service, maf):
    await service.start()
    status, output = await maf.run("tasks", "submit", "trip", "{to: Oslo}")
    assert (status, "must be JSON" in output) == (1, True)
    assert (await service.send("GET", "")).json["count"] == 0


async def test_the_service_does_not_start_open_to_all(maf):
    status, output = await maf.run("serve")
    assert (status, "MAF_SERVICE_TOKENS" in output) == (1, True)
