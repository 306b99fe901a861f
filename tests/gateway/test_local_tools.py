import asyncio
import shutil
import ssl
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trustme

from tests.support.lab import SECRET, eventually
from tests.support.mock_tool import MockTool

pytestmark = pytest.mark.usefixtures("bubblewrap")

TOOLS = """
  - {name: add, permission_level: 1}
  - {name: fail, permission_level: 1}
  - {name: write, permission_level: 4}
  - {name: read, permission_level: 1, sandbox: {files: [../../home]}}
  - {name: scribble, function: write, permission_level: 1, sandbox: {files: [../../home]}}
  - {name: logged, function: write, permission_level: 4, rollback: LOG}
  - {name: fill, permission_level: 2, sandbox: {workspace_mb: 4}}
  - {name: spin, permission_level: 1, sandbox: {cpu_s: 1}}
  - {name: allocate, permission_level: 1, sandbox: {memory_mb: 128}}
  - {name: spawn, permission_level: 1, sandbox: {processes: 5}}
  - {name: linger, permission_level: 4, timeout_ms: 3000}
  - {name: shout, permission_level: 1, max_result_bytes: 10000}
  - {name: look_around, permission_level: 1, sandbox: {env: {KEY: "${env:TOOL_KEY}", MODE: test}}}
  - {name: connect, permission_level: 1, sandbox: {hosts: ["localhost:$PORT"]}}
  - {name: fetch, permission_level: 4, sandbox: {hosts: ["LocalHost:$PORT"]}}
  - {name: echo, permission_level: 1, command: [printf, "%s|", "{text}", "--n={n}", --, "{more}"]}
  - {name: script, permission_level: 1, command: [./hello.sh], output_schema: {n: integer}}
"""


def policy(port):
    names = [line.split()[2].rstrip(",") for line in TOOLS.strip().splitlines()]
    agent = f"{{name: bot, level: 5, autonomy: {{bad_in_a_row: 99}}, tools: [{', '.join(names)}]}}"
    return f"tools:{TOOLS}agents: [{agent}]\n".replace("$PORT", str(port)).replace(
        "LOG", "{tool: write, arguments: {path: \"'log'\"}}"
    )


@pytest.fixture(autouse=True)
def _files(embedded_lab, monkeypatch):
    lab = embedded_lab
    monkeypatch.setenv("TOOL_KEY", "planted-key-of-a-tool")
    # The policy and the state lie inside a folder that a tool is given.
    home = lab.folder / "home"
    (home / "policy" / "tools").mkdir(parents=True)
    (home / "public.txt").write_text("public")
    (home / "public.txt").chmod(0o666)
    lab.policy = home / "policy" / "main.yaml"
    shutil.copy(Path(__file__).parents[1] / "support" / "sandboxed.py", home / "policy" / "tools")
    script = home / "policy" / "hello.sh"
    script.write_text("#!/bin/sh\ncat\n")
    script.chmod(0o755)


@pytest.fixture
async def gateway(embedded_lab, tool):
    lab = embedded_lab
    state = lab.folder / "home" / "state"
    state.mkdir()
    (state / "readable").write_text("state")
    lab.stores = type(lab.stores)(state)
    return await lab.start(policy(tool.port))


def stderr(reply):
    assert reply.code == "ERR761", reply.text
    return reply.json["tool_body"]["stderr"]


async def test_a_function_is_discovered_with_its_schema(gateway):
    listed = (await gateway.get("/v1/tools")).json["tools"][0]
    assert (listed["description"], listed["input_schema"]["required"]) == (
        "Add two numbers.",
        ["a"],
    )
    b = {"type": "number", "description": "What to add", "default": 1}
    assert listed["input_schema"]["properties"]["b"] == b
    assert (await gateway.call("add", {"a": 2**70})).json == {"sum": 2**70 + 1, "unit": None}
    assert (await gateway.call("shout", {"size": 2.0})).json == "a a "
    assert (await gateway.call("add", {"a": 1, "unit": "lb"})).code == "ERR722"


async def test_a_failure_is_told_masked(gateway):
    reply = await gateway.call("fail", {"message": "no card: password=hunter2-Zx91"})
    assert stderr(reply).startswith("ValueError: no card: password=<SECRET_")
    assert stderr(await gateway.call("fail", {"message": "long " * 2000})).startswith("ValueError")


async def test_an_argument_is_one_item_and_never_shell_text_or_an_option(gateway):
    text = "a b; $(touch x) `id` {n} 你好"
    reply = await gateway.call("echo", {"text": text, "more": ["-x", 2]})
    assert reply.json == f"{text}|--|-x|2|"
    assert (await gateway.call("echo", {"text": "", "n": -1, "more": []})).json == "|--n=-1|--|"
    for bad in ("-v", -1, ["a", "--b"], "a\0b", None):
        assert (await gateway.call("echo", {"text": bad, "more": "x"})).code == "ERR722"
    assert (await gateway.call("echo", {"text": "a " * 60_000, "more": 1})).code == "ERR723"


async def test_a_script_gets_its_arguments_as_json(gateway):
    assert (await gateway.call("script", {"n": 1})).json == {"n": 1}


async def test_cpu_is_limited(gateway):
    assert "CPU time limit" in (await gateway.call("spin")).json["tool_body"]["error"]


async def test_memory_is_limited(gateway):
    assert (await gateway.call("allocate", {"megabytes": 32})).code == "ok"
    assert "MemoryError" in stderr(await gateway.call("allocate", {"megabytes": 200}))


async def test_processes_are_limited_for_each_call(gateway):
    replies = await asyncio.gather(*(gateway.call("spawn", {"count": 30}) for _ in range(3)))
    assert [reply.json for reply in replies] == [4] * 3


async def test_time_is_limited_and_nothing_outlives_the_call(gateway, tool):
    command = ["sleep", f"61.{tool.port}"]

    def lingering():
        with suppress(psutil.Error):
            return [p for p in psutil.Process().children(recursive=True) if p.cmdline() == command]

    call = asyncio.create_task(gateway.call("linger", {"seconds": command[1]}, task="t"))
    (sleeper,) = await eventually(lingering)
    assert (await call).code == "ERR763"
    await eventually(lambda: not sleeper.is_running())
    assert "FileNotFound" in stderr(await gateway.call("read", {"path": "left"}, task="t"))


async def test_output_is_limited(gateway):
    assert (await gateway.call("shout", {"size": 4000})).code == "ok"
    assert (await gateway.call("shout", {"size": 10**7})).code == "ERR724"


async def test_the_workspace_is_limited(gateway):
    assert "No space" in stderr(await gateway.call("fill", {"files": 5, "megabytes": 1}, task="t"))
    holes = await gateway.call("fill", {"files": 50, "megabytes": 3, "sparse": True}, task="t")
    assert "past its limit" in holes.json["tool_body"]["error"]
    assert (await gateway.call("fill", {"files": 3, "megabytes": 1}, task="t")).code == "ok"


async def test_nothing_is_writable_but_the_workspace_and_its_scratch(gateway):
    for path in ("/files/home/public.txt", "/new", "/dev/shm/new", "/usr/new", "/maf/new"):
        assert "Error" in stderr(await gateway.call("scribble", {"path": path})), path
    assert (await gateway.call("scribble", {"path": "/tmp/new"})).code == "ok"


async def test_the_gateways_state_policy_and_environment_are_out_of_sight(embedded_lab, gateway):
    assert (await gateway.call("read", {"path": "/files/home/public.txt"})).json == "public"
    outside = embedded_lab.folder / "home" / "public.txt"
    for path in ("/files/home/state/readable", "/files/home/policy/main.yaml", str(outside)):
        assert "FileNotFound" in stderr(await gateway.call("read", {"path": path})), path
    assert SECRET not in (await gateway.call("read", {"path": "/proc/1/environ"})).text
    seen = (await gateway.call("look_around")).json
    assert seen["env"].keys() == {"PATH", "HOME", "LANG", "KEY", "MODE"}
    assert (seen["env"]["KEY"], seen["env"]["MODE"]) == ("<SECRET>", "test")
    assert (seen["processes"], seen["nested"]) == (3, False)


async def test_the_network_is_the_listed_hosts_through_the_gateway(gateway, tool):
    assert "ConnectionRefused" in stderr(await gateway.call("connect", {"port": tool.port}))
    async with MockTool().serving() as unlisted:
        for scheme in ("http", "https"):
            url = f"{scheme}://localhost:{unlisted.port}/"
            assert "403" in (await gateway.call("fetch", {"url": url})).json
    assert unlisted.seen == tool.seen == []
    reply = await gateway.call("fetch", {"url": f"{tool.url}/a%2Fb?q=1"})
    assert (reply.json, tool.seen[0].target) == ('{"number": 1}', "/a%2Fb?q=1")
    assert (await gateway.record(reply))["hosts"] == [f"localhost:{tool.port}"]


async def test_tls_passes_through_a_tunnel(embedded_lab):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    async with MockTool().serving(context) as host:
        gateway = await embedded_lab.start(policy(host.port))
        arguments = {"url": host.url, "ca": authority.cert_pem.bytes().decode()}
        assert (await gateway.call("fetch", arguments)).json == '{"number": 1}'


@pytest.mark.parametrize("how", ["agents/bot/stop", "tools/fetch/disable", "close", "policy"])
async def test_the_gateway_cuts_a_running_tool_off(embedded_lab, gateway, tool, how):
    tool.answers["/slow"] = tool.hang
    call = asyncio.create_task(gateway.call("fetch", {"url": f"{tool.url}/slow"}, task="t"))
    await eventually(lambda: tool.seen)
    if how == "policy":
        embedded_lab.write(policy(1))
    elif how == "close":
        await gateway.post("/v1/tasks/t/close")
    else:
        await gateway.admin("POST", f"/admin/{how}")
    await eventually(tool.seen[0].transport.is_closing)
    assert (await call).code == "ERR734"


async def test_a_workspace_is_the_tasks_own_outlives_a_gateway_and_rolls_back(lab, tool):
    gateway = await lab.start(policy(tool.port))

    async def content(task="t"):
        reply = await gateway.call("read", {"path": "notes"}, task=task)
        return reply.json if reply.code == "ok" else None

    async def write_after(pause, text):
        await asyncio.sleep(pause)
        return await gateway.call("write", {"path": "notes", "text": text}, task="t")

    first = await write_after(0, "planted ")
    writes = (write_after(int(n) * 0.02, n) for n in "123")
    assert {reply.code for reply in await asyncio.gather(*writes)} == {"ok"}
    await gateway.call("write", {"path": "notes", "then_fail": True}, task="t")
    await gateway.call("scribble", {"path": "notes"}, task="t")
    await gateway.call("logged", {"path": "other"}, task="t")
    await gateway.stop()
    gateway = await lab.start()
    assert (sorted((await content())[8:]), await content("other")) == (["1", "2", "3"], None)
    assert (await gateway.roll_back("t", to=first.id)).json["status"] == "complete"
    assert await content() == "planted "
    assert (await gateway.roll_back("t")).json["status"] == "complete"
    assert await content() is None


async def test_changed_code_is_reloaded_and_voids_an_approval(embedded_lab, tool):
    lab = embedded_lab
    gateway = await lab.start(
        policy(tool.port).replace("name: add,", "name: add, approval: always,")
    )
    await gateway.decide(await gateway.call("add", {"a": 1}))
    file = lab.policy.parent / "tools" / "sandboxed.py"
    await lab.reload(gateway, file.read_text().replace("a + b", "a - b"), file)
    await gateway.decide(await gateway.call("add", {"a": 1}))
    assert (await gateway.call("add", {"a": 1})).json["sum"] == 0


async def test_without_a_sandbox_local_tools_are_refused_and_doctor_says_why(
    embedded_lab, tool, monkeypatch
):
    lab = embedded_lab
    lab.write(policy(tool.port))
    assert "bubblewrap works" in (await lab.command("doctor"))[1]
    monkeypatch.setenv("PATH", str(lab.folder))
    gateway = await lab.start()
    assert (await gateway.call("add", {"a": 1})).code == "ERR713"
    status, output = await lab.command("doctor")
    assert (status, "install bubblewrap" in output) == (1, True)


async def test_an_edited_script_is_reloaded_and_voids_an_approval(embedded_lab, tool):
    lab = embedded_lab
    gateway = await lab.start(
        policy(tool.port).replace("name: script,", "name: script, approval: always,")
    )
    await gateway.decide(await gateway.call("script", {"n": 1}))
    await lab.reload(gateway, """#!/bin/sh\necho '{"n": 2}'\n""", lab.policy.with_name("hello.sh"))
    await gateway.decide(await gateway.call("script", {"n": 1}))
    assert (await gateway.call("script", {"n": 1})).json == {"n": 2}


async def test_erasing_a_value_empties_the_workspaces_that_have_it(gateway):
    for task, text in (("t", "mia@example.com"), ("u", "kept")):
        await gateway.call("write", {"path": "notes", "text": text}, task=task)
    body = {"value": "mia@example.com", "confirm": True}
    assert (await gateway.admin("POST", "/admin/erase", body)).json["found"]["workspaces"] == 1
    assert "FileNotFound" in stderr(await gateway.call("read", {"path": "notes"}, task="t"))
    assert (await gateway.call("read", {"path": "notes"}, task="u")).json == "kept"


async def test_a_workspace_too_large_for_one_tool_is_no_failure_of_that_tool(gateway):
    await gateway.call("write", {"path": "big", "times": 6 * 2**20}, task="t")
    assert "does not fit" in stderr(
        await gateway.call("fill", {"files": 0, "megabytes": 0}, task="t")
    )
