"""Holds the gateway's manual to the product. The kernel's pages and the chart's have their own."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import typer.main
from ruamel.yaml import YAML

from maf import cli as kernel_cli
from maf_gateway import cli as gateway_cli
from maf_gateway.errors import Code
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.editor_schema import editor_schema

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TESTED_ELSEWHERE = ("kernel-testing", "kernel-models", "tasks", "deploy", "frameworks")


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def follow(page, folder, script):
    """Saves the page's named files and runs its commands, on free ports in place of its own."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = dict(
            zip(("8080", "8081", "9000"), (str(s.getsockname()[1]) for s in sockets), strict=True)
        )

    def here(text):
        return re.sub(r"\b(808[01]|9000)\b", lambda port: ports[port[0]], text)

    for text in blocks(page, "python", "yaml"):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(here(text))
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "MAF_PORT": ports["8080"],
        "MAF_ADMIN_PORT": ports["8081"],
        "MAF_ADMIN_URL": here("http://127.0.0.1:8081"),
        "no_proxy": "*",
    }
    with (folder / "output").open("w+") as output:
        command = ["bash", "-ec", here(script)]
        shell = subprocess.Popen(
            command, cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
        )
        try:
            status = shell.wait(200)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    shown = (folder / "output").read_text()
    assert status == 0, shown
    expected = (
        re.sub(r"_[0-9a-f]{10}>", "_…>", line) for line in re.findall(r"(?m)^# (.*)", script)
    )
    at = 0
    for part in (part.strip() for line in expected for part in line.split("…")):
        assert part in shown[at:]
        at = shown.index(part, at) + len(part)
    return shown


def test_the_first_tool_is_protected_as_its_page_says(tmp_path):
    page = ROOT / "docs/first-tool.md"
    follow(page, tmp_path, "".join(blocks(page, "sh")))


def test_the_readme_guards_a_tool(tmp_path):
    shop = blocks(ROOT / "docs/first-tool.md", "python")[0]
    (commands,) = (text for text in blocks(PAGES[0], "sh") if "serve" in text.split())
    commands = re.sub(r"(?m)^pip install.*", f"python -c {shlex.quote(shop)} &", commands)
    follow(PAGES[0], tmp_path, commands)


def test_the_policy_tools_run_as_their_page_says(tmp_path):
    shutil.copytree(ROOT / "policies", tmp_path / "policies")
    page = ROOT / "docs/policy-tools.md"
    shown = follow(
        page, tmp_path, "".join(blocks(page, "sh")) + "maf-gateway test policies/starter"
    )
    assert "Passed: 9, failed: 0" in shown


def test_the_trusted_arguments_example_passes_its_own_tests(tmp_path):
    script = "maf-gateway test policy.yaml\n# Passed: 2, failed: 0"
    follow(ROOT / "docs/trusted-arguments.md", tmp_path, script)


def test_the_custom_check_runs_as_its_page_says(tmp_path):
    page = ROOT / "docs/custom-checks.md"
    follow(page, tmp_path, "".join(blocks(page, "sh")))


def test_the_groups_example_explains_its_grant(tmp_path):
    page = ROOT / "docs/groups.md"
    follow(page, tmp_path, "".join(blocks(page, "sh")))


def test_the_table_of_checks_is_the_pipelines_own():
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", ROOT / "scripts/print-checks"], encoding="utf-8"
    )
    page = (ROOT / "docs/life-of-a-call.md").read_text("utf-8")
    is_current = f"\n\n{printed}\n" in page
    assert is_current, "Paste the output of scripts/print-checks into docs/life-of-a-call.md."


def test_the_detection_examples_run(tmp_path):
    page = ROOT / "docs/detection.md"
    command, printed = blocks(page, "console")[0].splitlines()
    follow(page, tmp_path, f"{command.removeprefix('$ ')}\n# {printed}")
    exec(blocks(page, "python")[0], {})


def completed(fragment):
    """A fragment of policy within the starter, with what it leaves out filled in."""
    written = YAML(typ="safe").load(textwrap.dedent(fragment).replace("{…}", "{}"))
    if isinstance(written, list):
        written = {"tools": written}
    elif fragment.startswith(" "):
        written = {"tools": [{"name": "example", **written}]}
    policy = {}
    for name in ("tools", "agents"):
        policy |= YAML(typ="safe").load(ROOT / f"policies/starter/{name}.yaml")
    policy["tools"].append({"name": "get_price"})
    policy["agents"].append({"name": "analyst", "level": 3})
    for name in ("tools", "agents"):
        entries = {entry["name"]: entry for entry in policy[name]}
        for entry in written.pop(name, []):
            entries[entry["name"]] = entries.get(entry["name"], {}) | entry
        policy[name] = list(entries.values())
    for tool in policy["tools"]:
        if not tool.keys() & {"command", "steps", "mcp", "runs_in"} and tool["name"] != "add_vat":
            tool.setdefault("endpoint", "http://tool.internal")
        tool.setdefault("permission_level", 1 if tool["name"] == "get_price" else 4)
    policy["console"] = {"url": "https://maf.example"}
    if "claims" in fragment:
        people = [{"claims": {"groups": "staff"}, "role": "approver"}]
        policy["identity"] = [{"issuer": "https://id.example", "audience": "maf", "map": people}]
    return policy | written


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.stem not in TESTED_ELSEWHERE and blocks(p, "yaml")],
    ids=lambda p: p.stem,
)
def test_every_policy_example_loads(page, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/checks")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/money.py").write_text(blocks(ROOT / "docs/local-tools.md", "python")[0])
    for fragment in blocks(page, "yaml"):
        (tmp_path / "policy.yaml").write_text(json.dumps(completed(fragment)))
        assert load_policy(tmp_path / "policy.yaml", resolve=False).tools


@pytest.mark.parametrize(
    ("name", "app"), [("maf-gateway", gateway_cli.app), ("maf", kernel_cli.app)]
)
def test_every_command_and_flag_in_the_manual_exists(name, app):
    text = "".join(block for page in PAGES for block in blocks(page, "sh", "console"))
    lines = re.findall(
        rf"(?m)(?:^|[$;] |[(]|bin/){name} ([a-z][^#|;)\n]*)", text.replace("\\\n", " ")
    )
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), line.split(" -- ")[0].split()
        while hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words))) <= flags, line


def test_the_reference_has_every_error_code_and_policy_key():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    for code in Code:
        assert re.search(rf"\| {code.name} \| {code.status} \|.*\| {code.disposition} \|", manual)
    keys = {key for entry in editor_schema()["$defs"].values() for key in entry["properties"]}
    assert {key for key in keys if not re.search(rf"\b{key}[`:.,}}]", manual)} == set()


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    linked = set()
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = (page.parent / target).resolve() if target else page
            assert path.exists(), f"{page.name}: {target}"
            linked |= {path} if page == PAGES[0] else set()
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
                anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"
    assert set(PAGES[1:]) <= linked
