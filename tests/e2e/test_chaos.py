import pytest

from testbed.chaos.deployment import FAULTS
from testbed.chaos.run import run_chaos

pytestmark = pytest.mark.usefixtures("redis", "postgres")

# Pausing a store takes seconds, and the failover tests do it.
QUICK_FAULTS = [name for name in FAULTS if "pause" not in name or name == "pause_gateway"]


async def test_faults_break_no_guarantee():
    report = await run_chaos(400, seed=1, faults=QUICK_FAULTS)
    assert not any(report.violations.values()), report
    assert len(report.faults) == len(QUICK_FAULTS) + 1
    assert (report.traffic["approved"] > 0, report.traffic["rollbacks"] > 0) == (True, True)
    assert report.traffic["runs_succeeded"] > report.traffic["never_repeated"] > 0
    assert report.feed["records_read_during_traffic"] > report.traffic["writes"]
    assert report.traffic["keyless"] == report.traffic["writes"] / 10
    assert report.traffic["ok"] > report.traffic["writes"] / 2


async def test_the_run_fails_without_the_claim():
    assert (await run_chaos(200, seed=1, claim=False, faults=["empty_redis"])).violations[
        "effects_twice"
    ]
