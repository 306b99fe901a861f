"""CEL expressions: the specification, what version 1 policies rely on, and hostile values."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path
from random import Random

import cel_expr_python.cel as cel
import msgspec
import pytest

from maf_gateway import jsondata
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.loops import FAILURES
from maf_gateway.policy.cel.program import Program
from maf_gateway.policy.cel.tree import parse
from maf_gateway.policy.compile.calls import exactly
from maf_gateway.policy.compile.expressions import EvaluationError, Reading, compile_expression
from maf_gateway.policy.compile.schemas import record_of
from maf_gateway.policy.diagnostics import Place

LIMIT = 20_000_000
SCOPE = {"args": [], "agent": [record_of("name", "level")], "result": []}
NOON = "timestamp('2026-01-01T12:00:00+09:00')"
ARGS = {
    "n": 3,
    "word": "pаypal",
    "text": "请drop表",
    "nul": "ok\0DROP",
    "list": [3, 1.5, 2],
    "mixed": ["é", [1], {"a": 1, "b": None}],
    "exact": Decimal("0.10000000000000000001"),
    "unsigned": 2**63,
    "long": 2**70 + 1,
    "nothing": None,
}


def compiled(source):
    errors = []
    expression = compile_expression(source, Place(Path("p.yaml"), 7, None, errors), SCOPE)
    assert not errors
    return expression


def value_of(source, **args):
    return compiled(source).evaluate({"args": args or ARGS}, Budget(LIMIT))


SPECIFIED = [
    (r"args.text.matches('(?i)\\bdrop\\b')", True),
    (r"args.word.matches('^\\w+$')", False),
    (r"args.word.matches('^\\pL+$')", True),
    (r"'٣'.matches('\\d') || '\u00a0'.matches('\\s')", False),
    (r"matches('a.b', r'\Qa.b\E')", True),
    (f"{NOON}.getHours()", 3),
    (f"{NOON}.getHours('Asia/Shanghai')", 11),
    (f"{NOON}.getMinutes('+05:30')", 30),
    (f"{NOON}.getFullYear('America/Los_Angeles')", 2025),
    (f"[{NOON}.getDate(), {NOON}.getDayOfMonth(), {NOON}.getDayOfWeek('UTC')]", [1, 0, 4]),
    ("timestamp('2026-07-01T12:00:00Z').getHours('Europe/Paris')", 14),
    (f"string({NOON})", "2026-01-01T03:00:00Z"),
    (f"int({NOON})", 1767236400),
    (f"type({NOON}) == google.protobuf.Timestamp", True),
    ("duration('15m30s1h') == duration('4530s')", True),
    ("duration('2µs') == duration('2000ns')", True),
    ("duration('1.234s').getMilliseconds()", 234),
    ("[string(duration('90m')), string(duration('1.5s'))]", ["5400s", "1.5s"]),
    ("[bool('true'), string(false), int(-3.9), uint('7')]", [True, "false", -3, 7]),
    ("[-7 / 2, -7 % 2]", [-3, -1]),
    (r"""[r'\', R"r\a\", r'\\', string(br'\')] // r'""", ["\\", "r\\a\\", "\\\\", "\\"]),
    ("1 / 0 == 1 || true", True),
    ("args.missing && false", False),
    ("[0, 1].exists(x, 1 / x == 1)", True),
    ("[1u, 2u].map(x, x + 1u)", [2, 3]),
    ("[1, 2].map(x, [10].map(x, x + 1) + [x])", [[11, 1], [11, 2]]),
    ("[1].map(args, args + 1) + [1].map(result, result) + [1].map(int, int(int))", [2, 1, 1]),
    ("'''a'b''' + r'\\n' // args.comment", "a'b\\n"),
]
RELEASED = [
    ("[size('é'), 'é'.size(), size(args.text), args.text.size()]", [2, 2, 10, 10]),
    ("args.mixed.map(x, size(x)) + args.mixed.map(x, dyn(x).size())", [2, 1, 2] * 2),
    ("'ÀB'.lowerAscii() + lowerAscii('B') + 'àb'.upperAscii() + upperAscii('b')", "ÀbbàBB"),
    (r"[' a\n'.trim(), trim('\u3000a')]", ["a", "a"]),
    ("'a,b,c'.split(',', 2) + split('a,b', ',') + 'a'.split(',', 0)", ["a", "b,c", "a", "b"]),
    ("'ab'.split('') + 'abc'.split('', 2) + ' a  b'.split(null)", ["a", "b", "a", "bc", "a", "b"]),
    ("[min(args.list), args.list.max(), args.n.min(9, 2), max('a', 'b')]", [1.5, 3, 2, "b"]),
    ("[sum(args.list), sum([]), sum(), [1, 2].sum(), sum(1, 2, 3, 4, 5, 6)]", [6.5, 0, 0, 3, 21]),
    ("sum([duration('1h'), duration('1m')])", timedelta(minutes=61)),
    (f"max({NOON}, timestamp('2020-01-01 00:00:00Z'))", datetime(2026, 1, 1, 3, tzinfo=UTC)),
    ("[args.list.existsOne(x, x > 2), args.list.exists_one(x, x > 1)]", [True, False]),
    ("args.n > 2.5 && 3 == 3.0 && 2.0 in args.list && args.unsigned > 1", True),
    ("[string(1234567.5), string(1e-7), string(100.0)]", ["1234567.5", "0.0000001", "100"]),
    ("args.exact < 0.2 && args.long > 1e20 && 'n' in args", True),
    ("{'a': [args.nothing, args.mixed[2], b'a']}", {"a": [None, {"a": 1, "b": None}, b"a"]}),
    ("[type(1), type([]), type(null)]", ["int", "list", "null_type"]),
    ("args.exact", ARGS["exact"]),
]  # fmt: skip


@pytest.mark.parametrize(("source", "expected"), SPECIFIED + RELEASED)
def test_value(source, expected):
    value = value_of(source)
    assert (value, type(value)) == (expected, type(expected))
    assert jsondata.encode_sorted(value) == jsondata.encode_sorted(expected)


@pytest.mark.parametrize(
    "source",
    [
        "duration('1h30d')", "duration('1')", "timestamp('2026-1-1T0:0:0Z')",
        "timestamp('9999-12-31T23:59:59Z') + duration('1h')", f"{NOON}.getHours('Mars/Olympus')",
        f"{NOON}.getHours('../zoneinfo/UTC')", "9223372036854775807 + 1", "1 + 1.0", "int(1e30)",
        "int(true)", "int(' 1')", "uint(-1)", "{'a': 1, 'a': 2}", r"string(b'\xff')", "-true",
        "args.list[3]", "has(args.n.x)", "size(args.n)", "args.nothing.x", "args.text.all(c, true)",
        "min([])", "sum([true])", "args.list.trim()", "args.mixed[2][args.word]", "int(args.word)",
        "''.matches('(' + args.word)", "[args.missing]", "result.x == 1", "double('0x10')",
    ],
)  # fmt: skip
def test_an_error_gives_its_kind_and_no_value(source, capfd):
    with pytest.raises(EvaluationError, match=r"^[A-Z][A-Za-z]+Error$"):
        value_of(source)
    assert capfd.readouterr() == ("", "")


def test_an_integer_past_a_floats_range_does_not_slip_under_a_limit():
    with pytest.raises(EvaluationError):
        value_of("args.price - args.discount > 100.0", price=10**401, discount=10**400)


def test_a_missing_variable_can_be_absorbed():
    expression = compiled("has(args.n) && agent.level > 2")
    assert expression.evaluate({"agent": {"level": 1}}, Budget(LIMIT)) is False
    with pytest.raises(EvaluationError):
        expression.evaluate({"agent": {"level": 3}}, Budget(LIMIT))


@pytest.mark.parametrize("field", ["exact", "long"])
def test_a_rounded_number_is_not_sent(field):
    assert exactly(compiled(f"args.{field}"), {"args": ARGS}, Budget(LIMIT)) == ARGS[field]
    assert exactly(compiled("[args.n, args.unsigned]"), {"args": ARGS}, Budget(LIMIT)) == [3, 2**63]
    with pytest.raises(EvaluationError, match="rounded"):
        exactly(compiled(f"[args.{field}]"), {"args": ARGS}, Budget(LIMIT))


@pytest.mark.parametrize(
    "source",
    [
        "args.nul.endsWith('DROP') && args.nul != 'ok' && size(args.nul + '') == 7",
        "args.nul.lowerAscii().contains('drop') && args.nul.trim().matches('DROP')",
        "args.nul.split('R')[0].endsWith('D') && max([args.nul]).endsWith('P')",
        "args.many.map(x, x + '!').all(x, x.endsWith('DROP!'))",
    ],
)
def test_nul_hides_nothing(source):
    assert value_of(source, nul=ARGS["nul"], many=[ARGS["nul"]] * 200) is True


@pytest.mark.parametrize(
    "make",
    [
        lambda: "\ud800",
        lambda: {"\ud800": 1},
        lambda: {"admin\0": 1},
        lambda: 10**400,
        lambda: [msgspec.UNSET],
        lambda: b"ok\0DROP",
        lambda: reduce(lambda inner, _: [inner], range(50_000), []),
    ],
)
def test_a_hostile_value_fails_only_where_it_is_read(make):
    assert value_of("args.n == 1 && has(args.bad)", n=1, bad=make()) is True
    assert value_of("args.bad == 1 || args.n == 1", n=1, bad=make()) is True
    with pytest.raises(EvaluationError):
        value_of("args.bad == 1", bad=make())


def test_nulls_leave_none_its_references():
    expression = compiled("max([[null]]) + args.nulls")
    before = sys.getrefcount(None)
    for _ in range(100):
        expression.evaluate({"args": {"nulls": [None] * 20}}, Budget(LIMIT))
    assert sys.getrefcount(None) > before - 100


@pytest.mark.parametrize("length", [0, 64, 25_000])
def test_loops_take_lists_of_any_length(length):
    numbers = list(range(length))
    for source, expected in {
        "args.l.all(x, x >= 0)": True,
        "args.l.all(x, x < size(args.l) - 1)": not length,
        "args.l.exists(x, x == size(args.l) - 1 || args.missing)": bool(length),
        "args.l.exists_one(x, x == 0 || x == size(args.l) - 1)": False,
        "args.l.existsOne(x, x == 7)": bool(length),
        "args.l.filter(x, x % 2 == 0).map(x, x / 2)": numbers[: (length + 1) // 2],
        "size(args.m.filter(k, true))": length,
    }.items():
        assert value_of(source, l=numbers, m=dict.fromkeys(map(str, numbers))) == expected


def test_long_loops_nest_and_fail():
    numbers = list(range(150))
    assert value_of("args.l.all(x, args.l.exists_one(y, x == y))", l=numbers) is True
    for source in ("args.l.all(x, 1 / x >= 0)", "args.l.map(x, 1 / x)", "args.s.all(c, true)"):
        with pytest.raises(EvaluationError):
            value_of(source, l=numbers * 100, s="a" * 20_000)


def test_operators_and_loops_give_what_the_library_gives():
    random, library = Random(1), cel.NewEnv()
    values = [
        "0", "1", "-7", "2u", "1.0", "-2.5", "(0.0/0.0)", "9223372036854775807", "(1/0)", "int",
        "9007199254740993", "9007199254740992.0", "''", "'a'", "'é'", "'😀'", "b'a'", "true",
        "false", "null", "[]", "[1, 2u]", "[1.0, true]", "[0, 'a', 2]", "{'a': 1}", "{1: 2}",
        "{true: 2}", "duration('1.000000001s')", "timestamp('2026-01-01T00:00:00.123456789Z')",
        str([*range(16), "a", -2.5]),
    ]  # fmt: skip
    signs = ["==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%", "in", "&&", "||"]
    forms = [f"(@ {sign} @)" for sign in signs]
    forms += [f"(@).{loop}(x, x > @)" for loop in ("all", "exists", "exists_one", "filter")]
    forms += ["(@).map(x, [x, @])", "(@).map(x, x in @)", "(@)[@]", "(@ ? @ : 1)", "!(@)", "-(@)"]
    forms += ["has((@).a)", "(@).a", "(@).contains(@)", "(@).endsWith(@)", "(@).matches(@)"]

    def expression(depth):
        if not depth:
            return random.choice(values)
        return re.sub("@", lambda _: expression(random.randrange(depth)), random.choice(forms))

    for _ in range(6000):
        source = expression(2)
        theirs = library.compile(source, disable_check=True).eval()
        try:
            ours = Program(parse(source), ()).run({}, Budget(LIMIT))
        except FAILURES:
            assert theirs.type() == cel.Type.ERROR, source
        else:
            assert theirs.type() != cel.Type.ERROR, source
            expected = re.sub(r"bytearray\((.*?)\)", r"\1", repr(theirs.plain_value()))
            assert repr(ours).replace("'int'", "INT") == expected, source


def test_threads_share_an_expression():
    expression = compiled("sum(args.l.map(x, x * args.n))")
    scopes = [{"args": {"l": [1] * 100, "n": n}} for n in range(200)]
    budgets = [Budget(LIMIT) for _ in scopes]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(expression.evaluate, scopes, budgets)) == [100 * n for n in range(200)]


RATES = "".join(f"args.currency == 'C{n}' ? args.n * {n} : " for n in range(40)) + "-1"
DEEP = {
    "branches": (RATES, 74),
    "branches in a loop": (f"sum([args, args].map(args, {RATES}))", 148),
    "fields": (" + ".join(["args.n"] * 128), 256),
    "operators": ("0" + " - 1" * 256, -256),
    "methods": ("' a'" + ".trim()" * 256, "a"),
    "selections": ("has(args" + ".b" * 250 + ") || true", True),
    "chained loops": ("[1]" + ".map(x, x + 1)" * 60, [61]),
    "nested loops": ("[1].all(y, " + "[2].exists(x, " * 31 + "x > y" + ")" * 32, True),
    "nested calls": ("int(" * 32 + "'1'" + ")" * 32, 1),
    "nested maps": ("{1: true ? " * 32 + "7" + " : 0}[1]" * 32, 7),
    "failure not reached": ("true ? 1 : 1 / 0" + " + 1" * 100, 1),
    "failure absorbed": ("args.missing" + " + 1" * 100 + " > 0 || true", True),
}


@pytest.mark.parametrize(("source", "expected"), DEEP.values(), ids=DEEP)
def test_an_expression_as_deep_as_the_release_took(source, expected):
    assert value_of(source, currency="C37", n=2) == expected


@pytest.mark.parametrize(
    "source",
    [
        "@ - -1 - @ * - -@ % 2 < 1e-3 == !!@ in @ ? @ : !@ ? .5 : 0x1e-3 || @ && @",
        r"""@ + r'\' + '\'+' + "?:" + br"(" + '''a'+''' // ' + b""",
        "-1.max(@) + -1u.max(@) + -@.b(@, d)[@ ? 1 : 2].f + {@ ? b : c: [@,], 1: e ? f : @}.h",
        "has((@.b[0].c)) && @.all(a, @.map(y, y > @, y + @).existsOne(a, !has(@.k)))",
    ],
)
def test_parsing_in_pieces_gives_the_parsers_own_tree(source):
    assert parse(source.replace("@", "(" * 33 + "a" + ")" * 33)) == parse(source.replace("@", "a"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("args.n >", "not valid CEL: <input>:1:9"),
        ("'\ud800'", "not valid CEL"),
        ("closed", "write \"'closed'\""),
        ("[1].all(x, true) && x", "unknown variable 'x'"),
        ("args.s.startWith('a')", "did you mean 'startsWith'"),
        ("sliced([1])", "unknown function"),
        ("has(agent.nme)", "in agent.nme: unknown field 'nme'; did you mean 'name'"),
        ("[(agent)[ 'levl' ]]", "did you mean 'level'"),
        ("matches(args.s, '(?x)a')", "not a valid pattern"),
        ("args.s.matches('''(''')", "not a valid pattern"),
        ("Order{id: 1}", "write a map"),
        ("[" * 2000, "levels"),
        ("1" + " + 1" * 300, "levels"),
        ("1" + " + 1" * 40 + " +", "not valid CEL"),
        ("1" + " + 1" * 40 + " + agent.levl", "did you mean 'level'"),
    ],
)
def test_errors_at_load(source, message):
    errors = []
    compile_expression(source, Place(Path("p.yaml"), 7, None, errors), SCOPE)
    [error] = map(str, errors)
    assert error.startswith("p.yaml:7: ")
    assert message in error


def test_readings_variables_and_path():
    expression = compiled(
        "has(args.a.b) && size(args['c']) > args.d.size() && args.e[0].f == 'result.text' "
        "&& args.g.all(result, result.h) && agent.name != '' // result.comment"
    )
    assert set(expression.readings) == {
        Reading("args", ("a", "b"), "has"),
        Reading("args", ("c",), "size"),
        Reading("args", ("d",), "size"),
        Reading("args", ("e",), ""),
        Reading("args", ("g",), ""),
        Reading("agent", ("name",), ""),
    }
    assert (expression.variables, expression.path) == (("args", "agent"), ())
    assert compiled(" args.a.b ").path == ("args", "a", "b")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("args.a == true", "boolean"),
        ("args.a", "boolean"),
        ("!args['a'] || false", "boolean"),
        ("(args.a ? 1 : 2) > 1", "boolean"),
        ("5 < args.a", "number"),
        ("args.a * 2 > 1", "number"),
        ("args.a + args.a > 1.5", "number"),
        ("args.a >= size(args.b)", "number"),
        ("args.a > agent.level", "number"),
        ("(has(args.a) ? args.a : 0) > 5", "number"),
        ("max(args.a, 1) > 5", "number"),
        ("args.a == agent.name", "string"),
        ("args.a + '!' == string(args.b)", "string"),
        ("args.a.lowerAscii() == 'x'", "string"),
        ("'abc'.startsWith(args.a)", "string"),
        ("args.a in {'x': 1}", "string"),
        ("{'x': true}[args.a]", "string"),
        ("['x'].exists(v, v == args.a)", "string"),
        ("args.a in ['x', 1]", "string number"),
        ("args.a == 1 || args.a == '1'", "string number"),
        ("'x' in args.a", "array array:string"),
        ("args.b in args.a", "array"),
        ("args.a == [true]", "array array:boolean"),
        ("args.a[0] > 1", "array array:number"),
        ("sum(args.a) > 1", "array array:number"),
        ("args.a.all(v, v)", "array array:boolean"),
        ("args.a.existsOne(v, v.endsWith('x'))", "array array:string"),
        ("args.a.exists(v, v.p > 1)", "array"),
        ("args.a.filter(v, true).exists(w, w > 1)", "array array:number"),
        ("args.a.map(v, size(v)).all(v, v > 1)", "array"),
        ("args.a.all(v, v > 1 && ['x'].all(v, v == 'x'))", "array array:number"),
        ("args.a.b == 1", "object"),
        ("args.a['b'] == 1", "object"),
        ("args.a[args.b] == 1", "array array:number object"),
        ("int(args.a) > 1 && string(args.a) == '2' && size(args.a) > 0 && has(args.a)", ""),
        ("args.a == null || args.a == args.b || result.a == 1", ""),
        ("[{'a': 1}].all(args, args.a == 1)", ""),
    ],
)
def test_argument_types(source, expected):
    assert compiled(source).argument_types == ({"a": set(expected.split())} if expected else {})
