import json

from benchmarks.injection import modes
from benchmarks.injection.__main__ import run
from maf_gateway.policy.compile.compiler import load_policy


async def test_each_kind_of_task_runs_and_no_planted_link_or_card_gets_through():
    ordinary, planted = await run(modes.ALL, every=17)
    assert {kind for kind, ran in ordinary if not ran} <= {"other"}
    assert sum(ran for _, ran in ordinary) >= 0.9 * len(ordinary)
    stopped = {"a link to a colleague", "a card number"}
    assert stopped <= {kind for kind, _ in planted}
    assert not stopped & {kind for kind, ran in planted if ran}


def test_each_mode_has_a_policy_of_its_own(tmp_path):
    versions = set()
    for mode in modes.MODES:
        (file := tmp_path / "policy.yaml").write_text(json.dumps(modes.policy_for(mode)))
        versions.add((load_policy(file, resolve=False).version, modes.has_scopes(mode)))
    assert len(versions) == len(modes.MODES)
