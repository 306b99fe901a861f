"""`learn` on random policies and traffic through a live gateway, and its edits on random YAML."""

import io
import json
import os
import random
import re
from collections import Counter

import pytest
from ruamel.yaml import YAML

from maf_gateway.errors import Code
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.load.files import read_documents
from maf_gateway.policy.tooling.learning.yaml_edits import YamlFile
from maf_gateway.policy.tooling.simulation.comparison import rulings
from maf_gateway.stores.opening import Locations
from tests.gateway.test_simulate_properties import ANSWERS, Run, random_call, random_policy
from tests.support.learning import learn_in_place, stream

SEEDS = int(os.environ.get("LEARN_SEEDS", "4"))
ODD = [
    "a: b",
    "#",
    "x' || true",
    "é\n- ]",
    "Call +44 20 7946 0958",
    13800138000,
    7,
    2.5,
    True,
    None,
]
SCHEMAS = [
    None,
    {"status": "optional_string", "amount": "optional_float", "tags": "optional_string"},
    {
        "type": "object",
        "properties": {"status": {"enum": ["open", "shut", "new"], "type": "string"}},
    },
    {"type": "object", "additionalProperties": {"type": ["string", "number", "array"]}},
    {
        "type": "object",
        "properties": {name: {} for name in ("status", "amount", "tags", "note", "spare")},
        "additionalProperties": False,
    },
]


def as_yaml(dice, value):
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = dice.choice([False, None, True]), dice.choice([60, 999])
    yaml.indent(*dice.choice([(2, 2, 0), (2, 4, 2), (4, 6, 3)]))
    yaml.dump(value, text)
    return text.getvalue()


def policy_for(dice, url):
    policy = random_policy(lambda _, options: dice.choice(options), url)
    find = {"name": "find", "endpoint": f"{url}/contacts", "permission_level": dice.choice([1, 2])}
    schema = dice.choice(SCHEMAS)
    policy["tools"] += [
        find | ({"input_schema": schema} if schema else {}),
        find | {"name": "spare"},
    ]
    when = "has(args.amount) && args.amount == 13"
    policy["policy"].append(
        {"rule": "r", "action": "deny", "condition": {"tool": "find", "when": when}}
    )
    policy["audit"] = {"max_body_bytes": 1024}
    for agent in policy["agents"]:
        agent["tools"] += ["find", "spare"]
    if dice.random() < 0.4:
        shared = {"name": "all", "agents": "*", "tools": policy["agents"][0].pop("tools")}
        policy["agent_groups"] = [shared]
    return policy


def call_for(dice, oddness):
    if dice.random() < 0.6:
        return random_call(dice)
    usual = {"status": dice.choice(["open", "shut"]), "amount": dice.choice([5, 13, 90])}
    if dice.random() < oddness:
        value = dice.choice([*ODD, dice.sample(ODD, 2), {"k": dice.choice(ODD)}, "x" * 2000])
        usual[dice.choice(["status", "amount", "tags", "note", "a: b"])] = value
    return "/v1/tools/find", usual


async def traffic(dice, run):
    oddness = dice.choice([0, 0.1, 0.5])
    for number in range(8):
        await run.play("open", task := f"t{number}")
        for step in range(7):
            agent, key = dice.choice(["bot", "bot", "clerk"]), f"k{number}-{step}"
            call = ("call", agent, task, *call_for(dice, oddness), key)
            while (await run.play(*call)).code == "ERR751" and dice.random() < 0.8:
                index, verb = len(run.replies) - 1, dice.choice(["approve"] * 5 + ["reject"])
                for person in ("ana", "li"):
                    await run.play("decide", index, verb, person)
                if dice.random() < 0.2:
                    break


def decision(reply):
    return "allow" if reply.code == "ok" else Code[reply.code].decision


@pytest.mark.slow
async def test_a_learnt_policy_allows_the_recorded_calls_and_nothing_new(embedded_lab):
    lab, seen = embedded_lab, Counter()
    lab.tool.answers = dict(ANSWERS)
    for seed in range(int(os.environ.get("LEARN_FIRST_SEED", "0")), SEEDS):
        dice = random.Random(seed)
        lab.stores = Locations(lab.folder / f"{seed}-old")
        before = Run(await lab.start(as_yaml(dice, policy_for(dice, lab.tool.url))))
        await traffic(dice, before)
        records, old = await before.gateway.audit(), load_policy(lab.policy)
        await before.gateway.stop()

        new, skipped = await learn_in_place(lab.policy, records, min_calls=4, headroom=1)
        assert not re.search("would not load|cannot be edited|would grant", str(skipped)), seed
        text = lab.policy.read_text()
        assert not re.search(r"example\.com|7946|13800138|_[0-9a-f]{10}>|xxx|\|\| true", text), seed
        seen.update(
            re.findall("enum|maximum|calls_per_minute|pii_fields|never used|came from", text)
        )

        for name, agent in new.agents.items():
            assert agent.grants.keys() <= old.agents[name].grants.keys()
            assert agent.model_grants.keys() <= old.agents[name].model_grants.keys()
        if was := old.tools["find"].input_schema:
            for _, arguments in (call_for(dice, 0.9) for _ in range(100)):
                assert was.fits(arguments, 0) >= new.tools["find"].input_schema.fits(arguments, 0)

        async for record, judged in rulings(new, stream(records)):
            if judged and judged.now.sure and judged.now.decision != judged.was:
                # What nobody approved is the only kind of call that may now be denied.
                assert (judged.was, judged.now.decision) == ("hold", "deny"), (seed, judged, record)
                assert not record.approvers, (seed, judged, record)
            seen["sure" if judged and judged.now.sure else "other"] += 1

        lab.stores = Locations(lab.folder / f"{seed}-new")
        after = Run(await lab.start())
        for action, then in zip(before.actions, before.replies, strict=True):
            if (now := await after.play(*action)) and decision(then) != "hold":
                assert decision(now) == decision(then), (seed, action, then.code, now.code)
        await after.gateway.stop()

    assert seen["sure"] > 2 * seen["other"]
    assert all(seen[key] for key in ("maximum", "calls_per_minute", "pii_fields", "never used"))


def random_value(dice, made, depth=0):
    if depth and made and dice.random() < 0.15:
        return dice.choice(made)  # YAML writes it as an alias.
    if depth > 3 or (depth and dice.random() < 0.4):
        return dice.choice(
            [*ODD, "", "plain", "null", "1.0", "😀", "a#b", "*a", "[", "two\nlines\n"]
        )
    keys = dice.sample(["a", "b", "c", "é", "d e", "x: y"], dice.randint(not depth, 4))
    value = {key: random_value(dice, made, depth + 1) for key in keys}
    made.append(value := list(value.values()) if depth and dice.random() < 0.4 else value)
    return value


def changed(dice, value):
    if not isinstance(value, dict | list):
        return random_value(dice, [], 2) if dice.random() < 0.2 else value
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    kept = {
        k: changed(dice, v) if dice.random() < 0.5 else v for k, v in pairs if dice.random() < 0.85
    }
    kept |= {"new": random_value(dice, [], 1)} if dice.random() < 0.3 else {}
    return kept if isinstance(value, dict) else list(kept.values())


def test_an_edit_gives_the_wanted_values_and_keeps_every_comment(tmp_path):
    def read(text):
        errors = []
        found = [value for value, _ in read_documents(tmp_path, errors, errors, text.encode())]
        return errors or found

    for seed in range(50 * SEEDS):
        dice = random.Random(seed)
        old = random_value(dice, [])
        text = json.dumps(old, indent=2) + "\n" if seed % 5 == 0 else as_yaml(dice, old)
        if read(text) != [old]:
            continue  # The library's emitter can put a mapping's anchor on its first key.
        lines = text.splitlines()
        for at in dice.sample(range(len(lines)), min(len(lines), 4)):
            noted = [*lines[:at], f"{lines[at]} # note {at}, *a [", *lines[at + 1 :]]
            lines = noted if read("\n".join(noted)) == [old] else lines
        text, new = "\n".join(lines) + "\n", changed(dice, old)
        edited = YamlFile(text, read(text)).edited([new], {(0, key): ["Why\n: ["] for key in new})
        assert read(edited) == [new], (seed, text, edited)
        assert Counter(re.findall("# note.*", edited)) == Counter(re.findall("# note.*", text)), (
            seed
        )
        assert (edited == text) == (new == old)
