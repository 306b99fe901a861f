import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pii.growth import UNITS
from maf_pii import Known, Scanner, partial
from maf_pii.rules import RULES
from maf_pii.rules.prefilter import rules_for

PLANTED = [
    "lin@example.com",
    "13800138000",
    "+44 20 7946 0958",
    "4111 1111 1111 1111",
    "536-90-4271",
    "11010519491231002X",
    "DE89370400440532013000",
    "203.0.113.9",
    "ghp_" + "Fake0" * 8,
]
PIECES = [
    *PLANTED,
    *(
        "Sarah Connor",
        "客户王小明",
        "12 Mill Road, Leeds",
        "北京市东城区示例路1号",
        "password: a1b2c3",
    ),
    *("phone", "card", "order", "name,phone\n", "Dear", "Apt 4", "5550142", "2026-03-20", "12"),
    *'  ,.:-\n"\\{}<>*@é\u200b１的',
]
KEYS = ["id", "name", "note", "phone", "customer", "first_name", "address", "password", "rows"]

texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
scalars = texts | st.integers() | st.sampled_from([13800138000, 2.5, True, None])
documents = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS) | texts, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def outline(value):
    if isinstance(value, dict):
        return {at: outline(member) for at, member in enumerate(value.values())}
    return [outline(item) for item in value] if isinstance(value, list) else None


@seeded
@given(documents)
def test_masking_keeps_json_valid_and_its_structure(mask, document):
    assert outline(mask(document)) == outline(document)
    assert outline(json.loads(mask(json.dumps([document])))) == outline([document])


@seeded
@given(documents)
def test_masking_twice_changes_nothing_more(mask, document):
    once = mask(document)
    assert mask(once) == once


@pytest.mark.parametrize("value", PLANTED)
def test_a_redaction_or_a_partial_mask_is_not_found_again(scanner, value):
    for replace in (lambda f: partial(f.type, f.text), lambda f: f"<{f.type.upper()}>"):
        masked = json.loads(scanner.scan({"note": f"see {value} now"}).mask(replace))
        assert value not in masked["note"]
        assert scanner.scan(masked).findings == []


@seeded
@given(st.sampled_from(PLANTED), st.lists(st.sampled_from([*KEYS[1:], "[]", "dump"]), max_size=5))
def test_a_planted_value_is_masked_wherever_it_lies(mask, value, steps):
    document = f"见 {value} 。"
    for step in steps:
        wrapped = {"[]": [document], "dump": json.dumps(document)}
        document = wrapped.get(step, {step: document})
    assert value not in json.dumps(mask(document))


@seeded
@given(documents)
def test_the_fast_paths_find_what_the_general_search_finds(scanner, document):
    # A known value, even one that is absent, sends every string through the general search.
    general = scanner.scan(document, known=Known([("person", "absent from all documents")]))
    assert scanner.scan(document).findings == general.findings


@seeded
@given(texts.filter(lambda text: "１" not in text))
def test_no_prefilter_excludes_a_rule_that_would_find_something(text):
    admitted = rules_for(text, "")
    # Two phone rules differ only in their prefilters, so either one covers for the other.
    searches = {(rule.regex, rule.check, rule.read) for rule in admitted}
    for rule in RULES:
        if (rule.regex, rule.check, rule.read) not in searches and not rule.needs_cue:
            assert not any(rule.hit(match, "") for match in rule.pattern.finditer(text)), (
                rule.prefilter
            )


def calls_to_mask(value):
    """Count function calls, Python's and C's. Time inside one call is the benchmark's to show."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        Scanner().scan(value).mask(lambda finding: "x")
    finally:
        sys.setprofile(None)
    return count


def grows_linearly(build, size):
    calls_to_mask(build(4 * size))  # Fills the caches.
    small, large = calls_to_mask(build(size)), calls_to_mask(build(4 * size))
    return 0 < large <= 4.4 * small


@pytest.mark.parametrize("unit", UNITS)
def test_work_grows_linearly_with_hostile_text(unit):
    assert grows_linearly(lambda size: unit * size, 400 // len(unit))


@pytest.mark.parametrize(
    "build",
    [
        lambda size: [{"name": "Ann Lee", "email": f"a{n}@example.com"} for n in range(size)],
        lambda size: {f"a{n}@example.com": n for n in range(size)},
        lambda size: json.dumps({"k" * (n % 60) + str(n): "13800138000" for n in range(size)}),
        lambda size: {"columns": ["name", "phone"], "rows": [["Ann Lee", "5550142"]] * size},
    ],
    ids=["records", "keys", "embedded", "table"],
)
def test_work_grows_linearly_with_a_document(build):
    assert grows_linearly(build, 200)
