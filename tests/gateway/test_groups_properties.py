"""Random policies with groups and patterns, beside the same policies written out by hand."""

import json
import random
import re
from collections import Counter

from maf import load_agents
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.cases import Case
from maf_gateway.policy.tooling.dry_run import finder_for, run_case
from maf_gateway.policy.tooling.testing import outcome_of

TOOLS = [f"{area}{verb}" for area in ("crm_", "crm.", "hr_") for verb in ("get", "put")]
AGENTS = ["eu_bot", "eu_desk", "us_bot", "us.desk"]
LEVELS = {name: 1 if name.endswith("get") else 4 for name in TOOLS}


class Chooser:
    """Makes lists of entries, and works out for itself what they select."""

    def __init__(self, dice, names):
        self.dice, self.names, self.groups = dice, names, {}

    def entry(self):
        name, kind = self.dice.choice(self.names), self.dice.random()
        if kind < 0.35 and self.groups:
            group = self.dice.choice(list(self.groups))
            return f"group:{group}", self.groups[group]
        if kind > 0.8:
            return name, {name}
        start, end = sorted(self.dice.choices(range(len(name) + 1), k=2))
        shape = re.escape(name[:start]) + ".*" + re.escape(name[end:])
        return f"{name[:start]}*{name[end:]}", {n for n in self.names if re.fullmatch(shape, n)}

    def entries(self):
        chosen = [self.entry() for _ in range(self.dice.randint(1, 2))]
        return [entry for entry, _ in chosen], set().union(*(names for _, names in chosen))

    def group(self, name, key):
        (listed, members), (left_out, others) = self.entries(), self.entry()
        written = {"name": name, key: listed}
        if members - others and self.dice.random() < 0.5:
            written["except"], members = left_out, members - others
        self.groups[name] = members
        return written


def policies(dice):
    tools, agents = Chooser(dice, TOOLS), Chooser(dice, AGENTS)
    short = {"tool_groups": [tools.group(f"t{n}", "tools") for n in range(3)], "agent_groups": []}
    own = {name: {"name": name, "level": dice.randint(2, 5)} for name in AGENTS}
    full = {name: entry | {"tools": set()} for name, entry in own.items()}
    for name in dice.sample(AGENTS, 2):
        own[name]["tools"], full[name]["tools"] = tools.entries()
    settings = [{"max_calls_per_task": 1}, {"model": "small"}, {"require_user": True}]
    for number, setting in enumerate(settings[: dice.choice([2, 2, 3])]):
        listed, selected = tools.entries() if dice.random() < 0.7 else ([], set())
        short["agent_groups"].append(agents.group(f"a{number}", "agents") | {"tools": listed})
        short["agent_groups"][-1] |= setting
        for name in agents.groups[f"a{number}"]:
            full[name] |= setting | {"tools": full[name]["tools"] | selected}
    short["agents"], long = list(own.values()), {"agents": list(full.values())}

    def both(section, build, **choosers):
        chosen = {key: chooser.entries() for key, chooser in choosers.items()}
        for side, policy in enumerate((short, long)):
            policy.setdefault(section, []).append(build({k: v[side] for k, v in chosen.items()}))

    def rule(name, action, stage="tool_call", **choosers):
        keys = {"rule": name, "action": action, "stage": stage}
        both("policy", lambda lists: keys | {"condition": lists}, **choosers)

    rule("denied", "deny", agent=agents, tool=tools)
    rule("held", "require_approval", agent=agents, tool=tools)
    rule("unseen", "deny", "tool_result", agent=agents, tool=tools)
    rule("silent", "deny", "message", agent=agents, target=agents)
    if dice.random() < 0.5:
        rule("narrow", "allow", agent=agents, tool_whitelist=tools)
    check = {"name": "own", "url": "https://check.test/"}
    both("checks", lambda lists: check | {"condition": lists}, agent=agents, tool=tools)
    for policy in (short, long):
        policy["tools"] = [
            {"name": name, "endpoint": f"https://tool.test/{name}", "permission_level": level}
            for name, level in LEVELS.items()
        ]
    listed, selected = tools.entry()
    if selected := selected - {TOOLS[-1]}:
        short["tools"][-1]["requires"], long["tools"][-1]["requires"] = listed, selected
    return short, long


async def outcomes(policy, case):
    """As sorted words, since a message may list prerequisites in any order."""
    with finder_for(policy) as finder:
        ran = await run_case(policy, finder, case)
    return [sorted(re.findall(r"[\w.]+", outcome_of(one))) for one in ran]


async def test_a_policy_with_groups_and_patterns_decides_as_its_written_out_form(tmp_path):
    seen = Counter()
    for seed in range(20):
        dice = random.Random(seed)
        short, long = policies(dice)
        (folder := tmp_path / str(seed)).mkdir()
        for section, entries in short.items():
            # One file for each group, in any order.
            for entry in entries if section.endswith("groups") else [None]:
                text = json.dumps({section: [entry] if entry else entries})
                (folder / f"{dice.random()}.yaml").write_text(text)
        (file := tmp_path / f"{seed}.yaml").write_text(json.dumps(long, default=sorted))
        calls = [{"tool": tool, "checks": {"own": "deny"}} for tool in TOOLS]
        calls += [{"target": target, "payload": "hello"} for target in AGENTS]
        *earlier, last = (call | {"agent": agent} for call in calls for agent in AGENTS)
        case = Case(name="", expect="allow", earlier=earlier, **last)
        compiled = [load_policy(path, resolve=False) for path in (folder, file)]
        found, expected = [await outcomes(policy, case) for policy in compiled]
        assert found == expected, seed
        grants = [{name: set(a.grants) for name, a in p.agents.items()} for p in compiled]
        assert grants[0] == grants[1], seed
        if seed < 8:
            assert load_agents(folder).keys() == load_agents(file).keys()
        seen.update(word for outcome in found for word in outcome)
    for kind in ("allow", "ERR702", "denied", "held", "unseen", "silent", "narrow", "own"):
        assert seen[kind], kind
