"""Choosing the types to look for, and the URL parameters to keep."""

import json

import pytest

from maf_pii import Fields, Known, Pattern, Scanner

KEY = "ghp_" + "Fake0" * 8
RECORD = {
    "email": "lin@example.com",
    "phone": "13800138000",
    "customer_name": "Zyx Qwerty",
    "password": "hunter2",
    "note": f"EMP-00412 at 203.0.113.9 has {KEY}",
    "bo@example.com": 1,
}


def found(scan):
    return [(finding.type, finding.text) for finding in scan.findings]


@pytest.mark.parametrize(
    "types", [[], ["email"], ["secret", "phone"], ["person", "ip_address"], ["employee_id"]]
)
@pytest.mark.parametrize("patterns", [[], [Pattern("employee_id", r"EMP-\d{5}")]])
def test_the_selected_types_are_found_and_no_others(patterns, types):
    scanner = Scanner(patterns)
    everything = found(scanner.scan(RECORD))
    selected = found(scanner.scan(RECORD, fields=Fields(types=types)))
    assert selected == [finding for finding in everything if finding[0] in types]
    assert found(scanner.scan(RECORD)) == everything


def test_a_type_that_is_not_selected_does_not_hide_one_that_is(scanner):
    value = {"password": "lin@example.com", "to": "13800138000@example.com"}
    assert found(scanner.scan(value, fields=Fields(types=["email"])))[0][0] == "email"
    assert found(scanner.scan(value, fields=Fields(types=["phone"]))) == [("phone", "13800138000")]


def test_labelled_fields_and_known_values_are_masked_whatever_is_selected(scanner):
    fields = Fields({"alias": "person"}, types=["secret"])
    scan = scanner.scan(
        {"alias": "x 9", "note": "ask Qwerty"}, fields=fields, known=Known([("person", "qwerty")])
    )
    assert found(scan) == [("person", "x 9"), ("person", "Qwerty")]


@pytest.mark.parametrize("arguments", [{"types": "email"}, {"keep_url_parameters": "sig"}])
def test_one_string_is_refused_in_place_of_a_list(arguments):
    with pytest.raises(ValueError, match="take a list"):
        Fields(**arguments)


def test_a_kept_parameter_stays_inside_urls_and_nowhere_else(scanner):
    link = "https://files.example.com/a?X-Amz-Signature=0a1b2c3d4e5f6a7b&Token=Zq81kkP0aa"
    value = [f"Get {link}&to=lin@example.com now", "token=Yq81kkP0bb"]
    scan = scanner.scan(value, fields=Fields(keep_url_parameters=["x-amz-signature", "TOKEN"]))
    assert json.loads(scan.mask(lambda finding: "*")) == [f"Get {link}&to=* now", "token=*"]
