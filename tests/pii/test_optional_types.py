"""Dates of birth and bank account numbers, which a scan finds when it is asked to."""

import json

import pytest

from maf_pii import OPTIONAL_TYPES, TYPES, Fields, canonical, partial


def test_the_optional_types_are_not_among_the_defaults():
    assert OPTIONAL_TYPES == ("date_of_birth", "bank_account")
    assert set(TYPES).isdisjoint(OPTIONAL_TYPES)


@pytest.mark.parametrize(
    "written",
    [
        "1981-04-23",
        "1981/4/23",
        "19810423",
        "23.04.1981",
        "4/23/1981",
        "April 23, 1981",
        "23rd of Apr. 1981",
        "23-APR-1981",
        "1981年4月23日",
    ],
)
def test_every_format_of_a_date_has_one_canonical_form(written):
    assert canonical("date_of_birth", written) == "1981-04-23"
    assert partial("date_of_birth", written) == "****1981"


def test_a_date_that_can_be_read_two_ways_is_not_guessed():
    assert canonical("date_of_birth", "4.12.1981") == "04/12/1981"
    assert canonical("date_of_birth", "12/04/1981") == "12/04/1981"
    assert partial("date_of_birth", "spring") == "********"


def test_an_account_number_loses_its_grouping_and_shows_its_end():
    assert canonical("bank_account", "12-3456 7890") == "1234567890"
    assert partial("bank_account", "12-3456 7890") == "****7890"
    assert partial("bank_account", "123456") == "********"


ALL_TYPES = Fields(types=[*TYPES, *OPTIONAL_TYPES])


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        ({"dob": "1981-04-23"}, "date_of_birth", "1981-04-23"),
        ({"birthDate": "1981-04-23T00:00:00Z"}, "date_of_birth", "1981-04-23"),
        ({"date_of_birth": 19810423}, "date_of_birth", "19810423"),
        ({"出生日期": "1981年4月23日"}, "date_of_birth", "1981年4月23日"),
        ("D.O.B.: 04/23/81, seen 05/01/2026", "date_of_birth", "04/23/81"),
        ("Date of birth (DD/MM/YYYY): 23/04/1981", "date_of_birth", "23/04/1981"),
        ("She was born on April 23rd, 1981 in a storm", "date_of_birth", "April 23rd, 1981"),
        ("我的生日是1981年4月23日", "date_of_birth", "1981年4月23日"),
        ("id,dob\n7,1981-04-23\n8,\n", "date_of_birth", "1981-04-23"),
        ({"account_number": "31926819"}, "bank_account", "31926819"),
        ({"bank_account": {"number": 31926819, "balance": 1250000}}, "bank_account", "31926819"),
        ("Pay into account no. 12-3456-789 by 2026-05-01", "bank_account", "12-3456-789"),
        ("My bank account number is 000123456789.", "bank_account", "000123456789"),
        ("对公账号：1100 1234 5678 90", "bank_account", "1100 1234 5678 90"),
    ],
)
def test_a_named_value_is_found_when_its_type_is_asked_for(scanner, value, kind, text):
    scan = scanner.scan(value, fields=ALL_TYPES)
    assert [(finding.type, finding.text) for finding in scan.findings] == [(kind, text)]
    masked = json.loads(scan.mask(lambda finding: partial(finding.type, finding.text)))
    assert scanner.scan(masked, fields=ALL_TYPES).findings == []
    assert scanner.scan(value).findings == []


@pytest.mark.parametrize(
    "value",
    [
        {"created": "1981-04-23", "account_id": "31926819", "birthplace": "Leeds"},
        "The stubborn 2026-03-20 release took account of 31926819 rows",
        "Her birthday party moved to 2026-05-01",
    ],
)
def test_a_value_that_nothing_names_is_left_alone(scanner, value):
    assert scanner.scan(value, fields=ALL_TYPES).findings == []
