import pytest

from testbed.chaos.run import run_chaos

pytestmark = pytest.mark.usefixtures("redis", "postgres")


async def test_faults_break_no_guarantee():
    report = await run_chaos(500, seed=1)
    assert not any(report.violations.values()), report
    assert len(report.faults) == 5
    assert (report.traffic["approved"] > 0, report.traffic["rollbacks"] > 0) == (True, True)
    assert report.traffic["ok"] > report.traffic["writes"] / 2


async def test_the_run_fails_without_the_claim():
    assert (await run_chaos(200, seed=1, claim=False)).violations["effects_twice"]
