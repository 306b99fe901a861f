"""SDKs and frameworks on their default settings, given nothing but a URL and a key."""

import sys

import pytest

from compat import programs
from maf_pii import PLACEHOLDER
from tests.support.sdks import SDKS

POLICY = """
models:
  - {name: gpt-4o, base_url: $TOOL/v1, api_key: providers-key}
  - {name: claude, api: anthropic, base_url: $TOOL, api_key: providers-key}
agents:
  - {name: bot, level: 2, models: [gpt-4o, claude]}
"""
PROGRAMS = sorted((programs.ROOT / "compat/defaults").glob("with_*.py"))
EMAIL = "ines@example.com"

pytestmark = pytest.mark.parametrize("program", PROGRAMS, ids=lambda file: file.stem)


async def run(program, lab, tool_name):
    def answer(sdk, seen):
        hidden = PLACEHOLDER.search(lab.tool.seen[0].body.decode())[0]
        if seen is lab.tool.seen[0]:
            return sdk.reply(seen, None, [(tool_name, {"to": hidden})])
        return sdk.reply(seen, f"Done for {hidden}")

    for sdk in SDKS.values():
        lab.tool.answers[sdk.path] = lambda seen, sdk=sdk: answer(sdk, seen)
    gateway = await lab.start(POLICY)
    token = gateway.token("bot")
    return await programs.run(
        # The gateway's own tests use Anthropic's SDK, and no framework here does.
        sys.executable if program.stem == "with_anthropic" else programs.PYTHON,
        program,
        folder=lab.folder,
        OPENAI_BASE_URL=f"{gateway.url}/v1",
        OPENAI_API_KEY=token,
        ANTHROPIC_BASE_URL=f"{gateway.url}/anthropic",
        ANTHROPIC_API_KEY=token,
    )


async def test_a_streamed_tool_call_is_masked_and_restored(embedded_lab, tool, program):
    finished = await run(program, embedded_lab, "note")
    printed = f"Noted for {EMAIL}\nDone for {EMAIL}\n"
    assert (finished.status, finished.output) == (0, printed), finished.errors
    first, second = tool.seen
    assert (first.json["stream"], b"Saved." in second.body) == (True, True)
    assert b"ines" not in first.body + second.body


async def test_an_invented_tool_stops_the_program(embedded_lab, tool, program):
    finished = await run(program, embedded_lab, "erase_everything")
    assert (finished.status, finished.output, len(tool.seen)) == (1, "", 1)
    assert "ERR711" in finished.errors
