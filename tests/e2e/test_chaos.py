import pytest

from testbed.chaos.run import run_chaos

pytestmark = pytest.mark.usefixtures("redis", "postgres")


async def test_faults_break_no_guarantee():
    verdict = await run_chaos(500, seed=1)
    assert not any(verdict.violations.values()), verdict
    assert len(verdict.errors) == 5
    assert (verdict.traffic["approved"] > 0, verdict.traffic["rollbacks"] > 0) == (True, True)
    assert verdict.traffic["ok"] > verdict.traffic["writes"] / 2


async def test_the_run_fails_without_the_claim():
    assert (await run_chaos(200, seed=1, claim=False)).violations["effects_twice"]
