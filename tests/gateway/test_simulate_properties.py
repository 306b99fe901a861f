"""Random policies and traffic, through a live gateway and through `simulate`."""

import json
import os
import random
from collections import Counter

import pytest
from aiohttp import web

from maf_gateway.errors import Code
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.tooling.simulation.comparison import rulings
from maf_gateway.policy.tooling.simulation.traffic import from_export
from maf_gateway.stores.opening import Locations
from tests.support.mock_model import completion

SEEDS = int(os.environ.get("SIMULATE_SEEDS", "12"))
CHAT = "/v1/chat/completions"
TOOLS = ["contacts", "mail", "pay", "flaky", "settle"]
RULES = [
    {"action": "deny", "condition": {"tool": "pay", "when": "args.amount == 13"}},
    {
        "action": "deny",
        "condition": {"tool": "pay", "when": "agent.level == 5 && args.amount > 99"},
    },
    {"action": "deny", "condition": {"tool": "mail", "when": "args.to.endsWith('evil.test')"}},
    {"action": "deny", "condition": {"data_contains": "phone"}},
    {"action": "deny", "mode": "shadow", "condition": {"tool": "contacts"}},
    {"action": "require_approval", "condition": {"tool": ["mail", "settle"], "level": [2, 4]}},
    {"action": "deny", "stage": "message", "condition": {"data_contains": "phone"}},
    {"action": "deny", "stage": "model", "condition": {"data_contains": "phone"}},
    {"action": "deny", "stage": "model", "condition": {"level": 2}},
    {
        "action": "deny",
        "stage": "tool_result",
        "condition": {"tool": "contacts", "when": "result.team == 'ops'"},
    },
]
ANSWERS = {
    "/contacts": lambda seen: {"email": "li@example.com", "team": seen.json.get("q", "sales")},
    # It fails for one amount, and every run first shows that it can.
    "/flaky": lambda seen: web.json_response({}, status=404 if seen.json["amount"] == 404 else 200),
    CHAT: lambda seen: completion(seen, "Hello"),
}


def random_policy(choose, url):
    """`choose(name, options)` gives one option, so two policies can share most choices."""

    def maybe(name, key, *values):
        value = choose((name, key), [None] * (2 * len(values)) + list(values))
        return {} if value is None else {key: value}

    def limits(name):
        rates = [{"calls_per_hour": 3}, {"calls_per_hour": 8}]
        return maybe(name, "rate_limit", *rates) | maybe(name, "total_rate_limit", rates[1])

    def tool(name, level, **keys):
        runs = {} if "steps" in keys else {"endpoint": f"{url}/{name}"}
        return {"name": name, "permission_level": level, **runs, **limits(name), **keys}

    def agent(name, levels):
        level = choose((name, "level"), levels)
        withheld = choose((name, "tools"), [[], [], [], ["mail"], ["settle"], ["settle", "pay"]])
        return {
            "name": name,
            "level": level,
            "tools": [name for name in TOOLS if name not in withheld],
            "models": choose((name, "models"), [["hosted"], ["hosted"], []]),
            **maybe(name, "max_calls_per_task", 3, 6),
            **maybe(name, "max_tokens_per_task", 30),
            **(maybe(name, "autonomy", {"bad_in_a_row": 2}) if level == 5 else {}),
        }

    steps = [
        {"id": "found", "tool": "contacts"},
        {"tool": "pay", "arguments": {"to": "steps.found.team", "amount": "args.amount"}},
        {"tool": "flaky", "arguments": {"amount": "args.amount"}},
    ]
    tools = [
        tool(
            "contacts", 3, input_schema={"q": "optional_string"}, trusted_fields=["email", "team"]
        ),
        tool(
            "mail",
            2,
            input_schema={"to": "string", "text": "string"},
            **maybe("mail", "trusted_arguments", "to", {"to": {"otherwise": "deny"}}),
            **maybe("mail", "requires", "flaky"),
            **maybe("mail", "idempotency_key", "required"),
        ),
        tool(
            "pay",
            4,
            input_schema={"to": "string", "amount": "integer"},
            impact="args.amount",
            approval_threshold=choose("threshold", [30, 100, 400]),
            **maybe("pay", "trusted_arguments", "to"),
            **maybe("pay", "requires", "contacts"),
            **maybe("pay", "snapshot", {"tool": "contacts"}),
            **maybe("pay", "approvals_required", 2),
        ),
        tool("flaky", 1, **maybe("flaky", "enabled", False)),
        tool("settle", 4, steps=steps),
    ]
    return {
        "tools": tools,
        "models": [{"name": "hosted", "base_url": f"{url}/v1", "max_wait_s": 0, **limits("model")}],
        "agents": [agent("bot", [4, 4, 5]), agent("clerk", [2, 3, 4])],
        "policy": [
            {"rule": f"r{n}", **rule} for n, rule in enumerate(RULES) if choose(n, [0, 0, 0, 1])
        ],
        "task": maybe("task", "max_calls", 4, 9),
        "approvals": {"max_pending": choose("pending", [3, 100, 100])},
    }


def two_policies(dice, url):
    choices = {}

    def first(name, options):
        return choices.setdefault(name, dice.choice(options))

    def second(name, options):
        return dice.choice(options) if dice.random() < 0.3 else choices.get(name, options[0])

    return random_policy(first, url), random_policy(second, url)


def random_call(dice):
    to = dice.choice(["ana@example.com", "li@example.com", "eve@evil.test"])
    text = dice.choice(["Hello", "Hello", "Call +44 20 7946 0958"])
    amount = dice.choice([5, 13, 20, 45, 150, 404])
    calls = [
        ("/v1/tools/contacts", {"q": dice.choice(["sales", "ops"])}),
        ("/v1/tools/mail", {"to": to, "text": text}),
        ("/v1/tools/pay", {"to": dice.choice(["acme", "sales", "shell", to]), "amount": amount}),
        ("/v1/tools/flaky", {"amount": amount}),
        ("/v1/tools/settle", {"amount": amount}),
        ("/v1/messages", {"target": "clerk", "payload": text}),
        (CHAT, {"model": "hosted", "messages": [{"role": "user", "content": text}]}),
        ("/v1/tools/pay", {"amount": "much"}),
        ("/v1/tools/invented", {}),
    ]
    return dice.choices(calls, [4, 4, 7, 2, 4, 2, 4, 0.5, 0.3])[0]


class Run:
    """Plays actions, and keeps them, so that another gateway can be sent the very same ones."""

    def __init__(self, gateway):
        self.gateway, self.actions, self.replies = gateway, [], []

    async def play(self, *action):
        self.actions.append(action)
        self.replies.append(reply := await getattr(self, action[0])(*action[1:]))
        return reply

    async def open(self, task):
        opening = {"agents": ["bot"], "task_id": task, "request": "Ask ana@example.com, pay acme."}
        await self.gateway.post("/v1/tasks", opening, token=self.gateway.operator("orchestrator"))

    async def call(self, agent, task, path, body, key):
        return await self.gateway.post(path, body, token=self.gateway.token(agent, task), key=key)

    async def decide(self, index, verb, person):
        if self.replies[index].code == "ERR751":
            await self.gateway.decide(self.replies[index], verb, person)

    async def restore(self):
        await self.gateway.admin("POST", "/admin/agents/bot/restore")


async def random_traffic(dice, run):
    for number in range(8):
        task = f"t{number}" if dice.random() < 0.85 else None
        await (run.play("open", task) if task else run.play("restore"))
        for step in range(7):
            key = f"k{number}-{step}" if dice.random() < 0.7 else None
            call = ("call", dice.choice(["bot", "bot", "clerk"]), task, *random_call(dice), key)
            for _ in range(3):
                reply, index = await run.play(*call), len(run.replies) - 1
                if reply.code == "ERR751" and dice.random() < 0.8:
                    verb = dice.choice(["approve"] * 5 + ["reject"])
                    for person in ("ana", "li"):
                        await run.play("decide", index, verb, person)
                elif dice.random() < 0.9:
                    break


@pytest.mark.slow
async def test_simulate_agrees_with_a_live_gateway_unless_it_says_it_cannot_know(embedded_lab):
    lab, seen = embedded_lab, Counter()
    lab.tool.answers = dict(ANSWERS)

    async def start(policy, name):
        lab.stores = Locations(lab.folder / name)
        return Run(await lab.start(json.dumps(policy)))

    for seed in range(SEEDS):
        dice = random.Random(seed)
        old, new = two_policies(dice, lab.tool.url)
        next(tool for tool in old["tools"] if tool["name"] == "flaky")["enabled"] = True
        before = await start(old, f"{seed}-old")
        await before.play("call", "bot", None, "/v1/tools/flaky", {"amount": 404}, None)
        await random_traffic(dice, before)
        export = lab.folder / "audit.jsonl"
        export.write_text("\n".join(map(json.dumps, await before.gateway.audit())))
        await before.gateway.stop()

        same = load_policy(lab.policy)
        after = await start(new, f"{seed}-new")
        for action in before.actions:
            await after.play(*action)
        await after.gateway.stop()

        for policy, run in ((same, before), (load_policy(lab.policy), after)):
            live = {
                then.id: now for then, now in zip(before.replies, run.replies, strict=True) if then
            }
            async for record, judged in rulings(policy, from_export(export)):
                code = live.pop(record.call_id).code
                if judged is None or not judged.now.sure:
                    seen["left out" if judged is None else "cannot know"] += 1
                    continue
                expected = "allow" if code == "ok" else Code[code].decision
                assert judged.now.decision == expected, f"seed {seed}: {code}, {judged}, {record}"
                seen["agreed"] += 1
                if expected != judged.was:
                    seen.update([f"changed {record.tool}", f"changed to {code}"])
                    seen["changed approved"] += bool(record.approvers)
            assert live == {}

    print(dict(seen))
    assert seen["agreed"] > 3 * seen["cannot know"]
    changed = ["settle", "model:hosted", "None", "approved", "to ok"]
    changed += [f"to ERR{number}" for number in (702, 703, 741, 742, 751, 754)]
    assert [name for name in changed if not seen[f"changed {name}"]] == []
