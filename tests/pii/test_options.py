"""What a caller can add: patterns, allowed values, field labels and known values."""

import subprocess
import sys

import pytest

from maf_pii import Fields, Known, Pattern, Scanner, canonical, partial


def found(scan):
    return [(finding.type, finding.text) for finding in scan.findings]


def test_a_pattern_adds_a_type():
    scanner = Scanner(patterns=[Pattern("employee_id", r"EMP-\d{5}")])
    scan = scanner.scan({"by": "EMP-00412", "note": "ask ＥＭＰ－００４１３"})
    assert found(scan) == [("employee_id", "EMP-00412"), ("employee_id", "ＥＭＰ－００４１３")]


@pytest.mark.parametrize(
    ("kind", "regex", "reason"),
    [("Staff", "a", "snake case"), ("staff", "(?<=a)b", "RE2"), ("staff", "a*", "empty string")],
)
def test_a_bad_pattern_is_refused_with_the_reason(kind, regex, reason):
    with pytest.raises(ValueError, match=reason):
        Pattern(kind, regex)


def test_an_allowed_value_is_left_however_it_is_written():
    scanner = Scanner(allow=["help@example.com", "+1 212 555 0142"])
    scan = scanner.scan(["HELP@example.com", "call (212) 555-0142 or (212) 555-0143"])
    assert found(scan) == [("phone", "(212) 555-0143")]


def test_a_label_masks_a_whole_field_and_an_exemption_spares_all_but_secrets(scanner):
    fields = Fields(labels={"rows[].alias": "person"}, exempt=["support"])
    key = "ghp_" + "Fake0" * 8
    value = {"rows": [{"alias": "x 9"}], "support": {"to": "a@example.com", "note": f"use {key}"}}
    assert found(scanner.scan(value, fields=fields)) == [("person", "x 9"), ("secret", key)]
    assert found(scanner.scan(value)) == [("email", "a@example.com"), ("secret", key)]


def test_a_bad_path_is_refused():
    with pytest.raises(ValueError, match="not a field path"):
        Fields(exempt=["rows[0].name"])


def test_a_known_value_is_found_in_free_text_in_another_spelling(scanner):
    known = Known([("person", "Zyx Qwérty"), ("phone", "+44 20 7946 0958")])
    scan = scanner.scan("zyx  qwerty left 2079460958; zyx qwertyuiop did not", known=known)
    assert found(scan) == [("person", "zyx  qwerty"), ("phone", "2079460958")]


@pytest.mark.parametrize(
    ("kind", "spellings"),
    [
        ("phone", ["13800138000", "+86 138-0013-8000", "１３８ ００１３ ８０００"]),
        ("phone", ["(212) 555-0142", "+1.212.555.0142", "1-212-555-0142"]),
        ("credit_card", ["4111111111111111", "4111-1111-1111-1111"]),
        ("ip_address", ["2001:db8::1", "2001:0DB8:0:0:0:0:0:1"]),
        ("person", ["Ann O'Lee", "ANN  O’LEE"]),
    ],
)
def test_spellings_of_one_value_share_a_canonical_form(kind, spellings):
    assert len({canonical(kind, spelling) for spelling in spellings}) == 1


@pytest.mark.parametrize(
    ("kind", "text", "shown"),
    [
        ("phone", "+86 13800138000", "138****8000"),
        ("email", "lin@example.com", "l***@example.com"),
        ("credit_card", "4111 1111 1111 1111", "****1111"),
        ("person", "王小明", "王***"),
        ("secret", "hunter2", "********"),
    ],
)
def test_a_partial_mask_shows_little(kind, text, shown):
    assert partial(kind, text) == shown


def test_rules_alone_do_not_load_spacy():
    script = (
        "import sys, maf_pii; print(len(maf_pii.Scanner().spans('Ann Lee, 王小明 13800138000')),"
        "'spacy' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stdout.split() == [b"3", b"False"]
