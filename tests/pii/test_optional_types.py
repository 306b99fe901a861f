"""Dates of birth and bank account numbers, which a scan finds when it is asked to."""

import pytest

from maf_pii import OPTIONAL_TYPES, TYPES, canonical, partial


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
