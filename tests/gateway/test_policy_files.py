"""Loading a policy: errors, the ways that files are saved, and reloading."""

import asyncio
import textwrap
from pathlib import Path

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.diagnostics import PolicyError
from tests.support.lab import eventually

GOOD = """\
tools:
  - name: pay
    endpoint: http://bank.internal/accounts/{account}
    method: POST
    permission_level: 4
    input_schema: {account: string, amount: float}
    headers: {Authorization: "Bearer ${env:NOT_SET_ANYWHERE}"}
    domain: money
  - name: look
    endpoint: http://bank.internal/look
    permission_level: 1
agents:
  - name: bot
    level: L2
    domains: [money]
    tools: [pay, look]
policy:
  - rule: small
    action: deny
    condition:
      tool: pay
      when: args.amount > 5
"""


@pytest.fixture
def load(tmp_path):
    def loaded(text):
        (tmp_path / "p.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(tmp_path / "p.yaml", resolve=False)

    return loaded


LOOK = "    endpoint: http://bank.internal/look"
ISSUER = "{issuer: 'http://idp', audience: a, map: {claims: {sub: x}, agent: bot}}"
ERRORS = [
    ("      tool: pay", "      toolname: pay", 21, "did you mean 'tool'"),
    ("      tool: pay", "      tool: pai", 21, "did you mean 'pay'"),
    ("      tool: pay", "      tool:", 21, "has no value"),
    ("args.amount > 5", "args.amout > 5", 22, "did you mean 'amount'"),
    ("args.amount > 5", "arg.amount > 5", 22, "did you mean 'args'"),
    ("args.amount > 5", "args.amount >", 22, "not valid CEL"),
    ("args.amount > 5", "args.account.matches('(')", 22, "not a valid pattern"),
    ("args.amount > 5", "(" * 2000 + "1" + ")" * 2000, 22, "levels"),
    ("action: deny", "action: denny", 19, "did you mean 'deny'"),
    ("level: L2", "level: L6", 14, "from 1 to 5"),
    ("level: L2", "level: L1", 16, "reads alone"),
    ("domains: [money]", "domains: [travel]", 16, "domain 'money'"),
    ("amount: float}", "amount: flot}", 6, "did you mean 'float'"),
    ("{account: string, amount: float}", "{type: object, requird: [a]}", 6, "'required'"),
    ("{account: string, amount: float}", "{$ref: 'http://127.0.0.1:1/s'}", 6, "not a valid schema"),
    ("bank.internal/accounts/{account}", "{account}/pay", 3, "cannot choose the host"),
    ("accounts/{account}", "accounts/{acount}", 3, "did you mean 'account'"),
    ("${env:NOT", "${evn:NOT", 7, "${env:NAME}"),
    ("    domain: money", "    requires: [pay]", 8, "cycle: pay -> pay"),
    ("    domain: money", "    method: GET", 8, "duplicate key"),
    ("    domain: money", "\tdomain: money", 8, "tab"),
    ("    permission_level: 1\n", "", 9, "'permission_level' is required"),
    ("    domain: money", "    domain:\xa0money", 8, "no-break space"),
    (LOOK, "    endpiont: http://bank.internal/look", 10, "did you mean 'endpoint'"),
    (LOOK, "", 9, "'endpoint' is required"),
    (LOOK, LOOK + "\n    command: [ls]", 11, "keep one"),
    (LOOK, LOOK + "\n    sandbox: {cpu_s: 1}", 11, "no meaning"),
    (LOOK, "    command: ls -l", 10, "write a list"),
    (LOOK, "    command: ['{program}']", 10, "cannot choose the program"),
    (LOOK, "    command: [env, /bin/bash, -ec, 'ls {path}']", 10, "would run as code"),
    (LOOK, "    command: [ls]\n    sandbox: {hosts: ['https://a.example']}", 11, "HOST:PORT"),
    (LOOK, "    command: [sh, -cx, -o, errexit, --, 'ls {path}']", 10, "would run as code"),
    (LOOK, "    command: [python3, '-cprint({n})']", 10, "would run as code"),
    (LOOK, "    function: nowhere", 10, "no file in tools/"),
    (LOOK, "    steps: [{tool: look}]", 10, "cycle: look -> look"),
    (LOOK, "    steps: [{tool: pay, arguments: {account: args.a}}]", 10, "requires 'amount'"),
    ("    domain: money", "    rollback: {tool: look}", 8, "undo nothing"),
    ("    domain: money", "    snapshot: {tool: lok}", 8, "did you mean 'look'"),
    (
        "    domain: money",
        "    snapshot: {tool: look, arguments: {a: args.acount}}",
        8,
        "'account'",
    ),
    ("    domain: money", "    snapshot: {tool: look, arguments: {a: text}}", 8, "\"'text'\""),
    ("    domain: money", "    approvals_required: 2\n    approvers: [a, A]", 9, "at least 2"),
    ("    domains: [money]", "    domains: money\n    autonomy: {window: 30}", 16, "L5"),
    ("policy:\n", "webhooks: [{name: a, url: 'http://a/'}]\npolicy:\n", 17, "'secret' is required"),
    ("policy:\n", "webhooks: [{name: a, url: 'http://a/', secret: abc}]\npolicy:\n", 17, "base64"),
    ("    domain: money", "    service: s\n    route: /accounts", 9, "path {arguments}"),
    (LOOK, LOOK + "\n    body: binary", 11, "pii: off"),
    (LOOK, "    mcp: {server: crm, tool: look, pin: x}", 10, "unknown MCP server"),
    ("    domains: [money]", "    domains: money\n    models: gpt", 16, "unknown model"),
    ("policy:\n", "mcp_servers: [{name: a}]\npolicy:\n", 17, "'url' or a 'command'"),
    ("policy:\n", f"identity: [{ISSUER}]\npolicy:\n", 17, "use https"),
    ("policy:\n", "polcy:\n", 17, "did you mean 'policy'"),
    ("policy:\n", "version: 2\npolicy:\n", 17, "version 1"),
    ("policy:\n", "pii: {patterns: [{type: badge, regex: '('}]}\npolicy:\n", 17, ""),
]


@pytest.mark.parametrize(("old", "new", "line", "words"), ERRORS, ids=range(len(ERRORS)))
def test_an_error_names_its_file_line_and_fix(load, old, new, line, words):
    with pytest.raises(PolicyError) as raised:
        load(GOOD.replace(old, new))
    (problem,) = raised.value.errors
    assert (problem.file.name, problem.line) == ("p.yaml", line)
    assert words in problem.message


def test_an_agent_needs_a_grant_for_each_step_of_its_skill(load):
    skill = "    steps: [{tool: pay, arguments: {account: args.a, amount: 1}}]"
    with pytest.raises(PolicyError, match="calls 'pay' as 'bot'; grant that too"):
        load(GOOD.replace(LOOK, skill).replace("[pay, look]", "[look]"))


@pytest.mark.parametrize(
    ("signature", "schema"),
    [
        ("a: 'list[int]'", {"type": "array", "items": {"type": "integer"}}),
        ("*, a: typing.Optional[str]", {"anyOf": [{"type": "string"}, {"type": "null"}]}),
        ("a: dict[str, Any]", {"type": "object", "additionalProperties": {}}),
        ("a: dict", {"type": "object"}),
        ("a: Literal[1, 'x'] = 1", {"enum": [1, "x"], "default": 1}),
        ("a: bool = os.abort()", {"type": "boolean"}),
        ("a", "no annotation"),
        ("a: Path", "no JSON form"),
        ("**a: int", "named arguments"),
        ("a: int b", "not valid Python"),
    ],
)
def test_a_functions_schema_is_read_and_its_code_is_not_run(load, tmp_path, signature, schema):
    source = f"raise SystemExit\ndef look({signature}): ...\ndef spare(a: int): ...\n"
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools" / "a.py").write_text(source.replace("\n", "\r\n"), encoding="utf-8-sig")
    if isinstance(schema, str):
        with pytest.raises(PolicyError, match=rf"a\.py:2: .*{schema}"):
            load(GOOD.replace(LOOK, ""))
    else:
        policy = load(GOOD.replace(LOOK, ""))
        assert policy.tools["look"].input_schema.document["properties"] == {"a": schema}
        assert ("spare" in policy.tools, [w.line for w in policy.warnings]) == (False, [3])


def test_the_starter_policy_loads_without_a_warning():
    starter = load_policy(Path(__file__).parents[2] / "policies" / "starter", resolve=False)
    assert (len(starter.tools), starter.warnings) == (3, ())


def test_all_errors_are_listed_at_once(load):
    text = GOOD.replace("method:", "metod:").replace("[pay, look]", "[pay, lok]")
    with pytest.raises(PolicyError) as raised:
        load(text.replace("args.amount", "args.amout"))
    assert [problem.line for problem in raised.value.errors] == [4, 16, 22]


def test_aliases_cannot_blow_a_file_up(load):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12)]
    with pytest.raises(PolicyError, match="expands"):
        load("\n".join(["a0: &a0 [x]", *levels]))


@pytest.mark.parametrize(
    "saved",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "  \n\n"),
        "---\n" + GOOD.replace("agents:", "---\nagents:") + "---\n",
        GOOD.replace("L2", "2").replace("level: 4", "level: l4").replace("POST", "post"),
        GOOD.replace("deny", "DENY").replace("[money]", "Money").replace("float", "Float"),
    ],
    ids=["bom", "utf16", "crlf", "blank", "documents", "levels", "case"],
)
def test_a_file_means_the_same_however_it_is_saved(load, saved):
    def meaning(policy):
        tools = [(t.name, t.effect, t.runs.method, t.facts) for t in policy.tools.values()]
        schema = policy.tools["pay"].input_schema.document
        return tools, schema, policy.agents["bot"].spec, [rule.spec for rule in policy.rules]

    assert meaning(load(saved)) == meaning(load(GOOD))


@given(st.data())
def test_a_mangled_file_loads_or_lists_errors_and_never_crashes(tmp_path_factory, data):
    lines = GOOD.splitlines()
    junk = st.sampled_from(["", "[]", "{}", "[[1]]", "{1: 2}", "null", "true", "-1", ".nan", "*a"])
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(lines) - 1))
        lines[at] = f"{lines[at].partition(':')[0]}: {data.draw(junk | st.text(max_size=8))}"
    file = tmp_path_factory.mktemp("policy") / "p.yaml"
    file.write_text("\n".join(lines))
    try:
        said = load_policy(file, resolve=False).version
    except PolicyError as error:
        said = all(problem.file == file and problem.line >= 1 for problem in error.errors)
    assert said


async def test_check_needs_no_secret_and_serve_does(embedded_lab):
    embedded_lab.write(GOOD)
    assert (await embedded_lab.command("check", str(embedded_lab.policy)))[0] == 0
    status, said = await embedded_lab.command("serve")
    assert (status, said.count("main.yaml:7: set the environment variable NOT_SET")) == (1, 1)
    embedded_lab.write(GOOD.replace("tool: pay", "tool: pai"))
    status, said = await embedded_lab.command("check", str(embedded_lab.policy.parent))
    assert (status, said.count("main.yaml:21: ")) == (1, 1)


def serving(name, more=""):
    return textwrap.dedent(f"""
    tools: [{{name: {name}, endpoint: $TOOL/{name}, permission_level: 1{more}}}]
    agents: [{{name: {name}, level: 1, tools: [{name}]}}]
    """)


async def test_a_reload_finds_new_files_switches_tools_off_and_keeps_the_last_good(embedded_lab):
    lab = embedded_lab
    gateway = await lab.start(serving("a"))
    await lab.reload(gateway, serving("b"), lab.policy.with_name("B.YML"))
    assert (await gateway.call("b", agent="b")).code == "ok"
    good = await lab.reload(gateway, serving("a", ", enabled: false"))
    assert (await gateway.call("a", agent="a")).code == "ERR713"

    state = await lab.reload(gateway, serving("a", ", enabeld: true"))
    assert state["version"] == good["version"]
    assert "did you mean 'enabled'" in state["reload_faults"][0]
    assert (await gateway.call("a", agent="a")).code == "ERR713"
    assert (await lab.reload(gateway, serving("a")))["reload_faults"] == []


async def test_a_config_map_swap_reloads_with_no_call_failing(embedded_lab):
    lab, folder = embedded_lab, embedded_lab.policy.parent
    for version, text in (("..1", serving("a")), ("..2", serving("a", ", description: new"))):
        (folder / version).mkdir()
        lab.write(text, folder / version / "main.yaml")
    (folder / "..data").symlink_to("..1")
    lab.policy.symlink_to("..data/main.yaml")
    gateway = await lab.start()
    (folder / "..data_tmp").symlink_to("..2")
    (folder / "..data_tmp").rename(folder / "..data")

    async def swapped():
        replies = await asyncio.gather(*(gateway.call("a", agent="a") for _ in range(5)))
        assert {reply.code for reply in replies} == {"ok"}
        return (await gateway.get("/v1/tools", "a")).json["tools"][0]["description"] == "new"

    await eventually(swapped)


def test_tools_share_a_tls_context_until_its_file_changes(tmp_path):
    tool = "{name: %s, endpoint: 'https://a.test', permission_level: 1, tls: {ca_file: ca.pem}}"
    (tmp_path / "a.yaml").write_text(f"tools: [{tool % 'a'}, {tool % 'b'}]")
    contexts = []
    for _ in range(2):
        trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
        contexts += (tool.runs.tls for tool in load_policy(tmp_path).tools.values())
    assert contexts[0] is contexts[1] is not contexts[2] is contexts[3]
