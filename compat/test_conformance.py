"""The official MCP conformance suite, against a real gateway."""

import json
import re
from fnmatch import fnmatch

import pytest

from compat import manual, programs, upstream
from compat.forwarder import forwarding

# The suite adds this check to any scenario, so by itself it shows nothing.
WIRE_CHECK = "wire-schema-valid"
BINARY = (
    "test_image_content",
    "test_audio_content",
    "test_multiple_content_types",
    "resource_pixel",
    "test_prompt_with_image",
)


@pytest.fixture
async def gateway(embedded_lab):
    async with upstream.serving() as url:
        status, imported = await embedded_lab.command("import", "mcp", "--name", "suite", url)
        assert status == 0, imported
        for name in BINARY:
            imported = imported.replace(
                f"name: {name}\n", f"name: {name}\n    binary_types: [image/png, audio/wav]\n"
            )
        embedded_lab.write(imported, embedded_lab.policy.with_name("imported.yaml"))
        yield await embedded_lab.start((programs.ROOT / "compat/policy.yaml").read_text())


async def run_suite(gateway, revision, folder):
    async with forwarding(f"{gateway.url}/mcp", gateway.token("bot")) as url:
        finished = await programs.run(
            *(programs.CONFORMANCE, "server", "--url", url, "--suite", "all"),
            *("--spec-version", revision, "--output-dir", "results"),
            folder=folder,
        )
    results = {
        re.fullmatch(r"server-(.+)-\d{4}-.+Z", file.parent.name)[1]: json.loads(file.read_text())
        for file in folder.glob("results/*/checks.json")
    }
    assert results, finished.errors
    return results


def having(checks, *statuses):
    return {c["id"]: c.get("errorMessage") for c in checks if c["status"] in statuses}


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
async def test_each_scenario_ends_as_the_docs_say(embedded_lab, gateway, revision):
    results = await run_suite(gateway, revision, embedded_lab.folder)

    passing = manual.scenarios("Scenarios that pass", revision)
    passing |= manual.scenarios("Scenarios that pass in part", revision)
    for name, excused in passing.items():
        checks = results.pop(name)
        failures = having(checks, "FAILURE", "WARNING")
        assert failures.keys() == excused, (name, failures)
        assert having(checks, "SUCCESS").keys() - {WIRE_CHECK}, name
    patterns = manual.scenarios("Scenarios that do not apply", revision)
    assert {name for pattern in patterns for name in results if fnmatch(name, pattern)} == {
        *results
    }

    # A refusal is text with isError, which would satisfy some scenarios with no tool run.
    codes = {record["tool"]: record.get("code") for record in await gateway.audit(kind="call")}
    assert codes["test_error_handling"] == "ERR761"
    for name in ("test_simple_text", "test_tool_with_progress", *BINARY):
        assert codes[name] is None, name
