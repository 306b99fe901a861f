"""A short, seeded run of each fuzz target, and proof that the oracles can fail."""

from random import Random

import pytest

from maf_gateway.api import proxy
from maf_gateway.inspection.inspector import Inspector
from maf_gateway.masking import Masked
from testbed.fuzz.harness import Harness
from testbed.fuzz.targets import TARGETS, failure_of

TRIES = dict.fromkeys(TARGETS, 40) | {"policy": 15, "openapi": 6, "mcp_import": 10, "masking": 300}
WITHOUT_GATEWAY = ("policy", "openapi", "mcp_import", "masking")


@pytest.fixture
async def harness(tmp_path):
    async with Harness(tmp_path).serving() as serving:
        yield serving


async def failures(harness, target, tries):
    seeded = Random(target)
    return {await failure_of(harness, target, seeded.randbytes(16)) for _ in range(tries)} - {None}


@pytest.mark.parametrize("target", TARGETS)
async def test_no_oracle_fails(harness, target):
    assert await failures(harness, target, TRIES[target]) == set()
    if target not in WITHOUT_GATEWAY:
        assert harness.statuses[200] > harness.statuses.total() / 10


async def fails(*_):
    raise KeyError


@pytest.mark.parametrize(
    ("holder", "name", "defect", "verdict"),
    [
        (Masked, "for_level", lambda self, _: self._scan.mask(lambda _: None), "reached the agent"),
        (Inspector, "scan_result", fails, "a traceback"),
        (proxy, "_reply", lambda _: 1 / 0, "a traceback"),
    ],
)
async def test_a_planted_defect_is_found(harness, monkeypatch, holder, name, defect, verdict):
    monkeypatch.setattr(holder, name, defect)
    assert verdict in " ".join(await failures(harness, "tool_reply", 12))
