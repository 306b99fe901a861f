"""Identifiers and ordinary fields that resemble personal data, and the data that they resemble."""

import json

import pytest

from maf_pii import Fields, Known, Scanner

IDENTIFIERS = [
    "https://git.example.com/acme/w/actions/runs/17712345678",
    "see https://git.example.com/acme/w/issues/7#issuecomment-3128840571 for more",
    "Url||taskID[2019352994] dealloc",
    "git clone org-1234567@host:acme/w.git",
    "git clone org-1234567@git.example.com:acme/w.git",
    "https://example.com/security/cve/cve-2021-20191",
    "Security fix for CVE-2021-20191",
    "Served blk_6285161494041403917 to the client",
    "Served blk_-6285161494041403917 to the client",
    "GET /v1/orders/4111111111111111 took a while",
    "saved as 13800138000_thumb.png",
    "~~6.1.1.0",
    "needs ^6.1.1.0",
    "License: CC-BY-4.0 or GPL-3.0",
]
WITH_CONTEXT = [
    "https://example.com/phone/⟦phone:13800138000⟧",
    "https://example.com/v1/cards/⟦credit_card:4111111111111111⟧",
    "https://wa.me/⟦phone:13800138000⟧",
    "https://example.com/a/b?q=⟦phone:13800138000⟧",
    "key mobile_⟦phone:13800138000⟧ expired",
    "desk-⟦phone:212-555-0142⟧",
    "home/⟦phone:212-555-0142⟧",
    "⟦email:ann@example.com⟧:hunter",
    "was ~~⟦ip_address:203.0.113.9⟧~~",
]
PROSE = [
    "Driver's licence: ⟦id_card:MORGA753116SM9IJ⟧, class B",
    "Her passport number is ⟦id_card:CFX4K7L2P⟧.",
    "National ID: ⟦id_card:AB-12-CD-34⟧",
    "license no. ⟦id_card:WDLBTJ48KQ3B⟧ was suspended",
    "The passport scan is in PDF2024A format",
    "She moved to ⟦address:4821 Larkspur Trafficway⟧ last year",
    "⟦address:77 Juniper Knoll⟧",
    "⟦address:9127 Alder Stravenue, Tucson, AZ 85701⟧",
    "Drop it at ⟦address:310 Heron Fork⟧ please",
    "⟦address:58 Quarry Lock, Akron, OH⟧",
    "Added 12 Primary Keys and 40 Custom Fields",
    "It failed with 502 Bad Gateway",
]


@pytest.mark.parametrize("marked", IDENTIFIERS + WITH_CONTEXT + PROSE)
def test_exactly_the_marked_values_are_found(remark, marked):
    assert remark(marked) == marked


@pytest.mark.parametrize(
    "value",
    [
        {"permissions": {"secrets": "read"}},
        {"permissions": {"secrets": "admin"}},
        {"driver": {"name": "CodeQL"}},
        {"driver": {"name": "Zyxlint", "semanticVersion": "2.1.0"}},
        {"authorization": "iauth_1Abc78B7WZ01"},
        {"owner": "ana", "repos": [{"url": "https://git.example.com/ana/w"}]},
        {"login": "ana", "name": "ana", "email": ""},
        {"user_name": "ana", "db_user_name": "app"},
        {"errors": {"password": ["must be at least 8 characters"]}},
        {"subject": "Quarterly Qwerty", "code": {"system": "urn:loinc", "display": "Body Height"}},
        {"customer_name": "Zyx Qwerty Trading Ltd"},
    ],
    ids=json.dumps,
)
def test_a_field_that_holds_no_personal_data_is_left_alone(scanner, value):
    assert scanner.scan(value).findings == []


NAME = "Zephyrine Okonkwo"


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ({"resolved_by_user_name": NAME}, "person"),
        ({"assigned_user_names": [NAME]}, "person"),
        ({"acknowledgedByName": "Zephyrine"}, "person"),
        ({"user_name": NAME}, "person"),
        ({"driver": {"name": "Zephyrine"}}, "person"),
        ({"subject": {"display": NAME}}, "person"),
        ({"actor": {"reference": "Practitioner/7", "display": NAME}}, "person"),
        ({"customer_name": f"{NAME} billing"}, "person"),
        ({"customer_name": f"{NAME} - 2nd account"}, "person"),
        ({"type": {"coding": [{"code": "DL"}]}, "value": "S99912345"}, "id_card"),
        ({"type": {"text": "Passport Number"}, "value": "CFX4K7L2P"}, "id_card"),
        ({"system": "http://hl7.org/fhir/sid/us-ssn", "value": "999123456"}, "id_card"),
        ({"type": "passport", "number": "X1234567"}, "id_card"),
        ({"authorization": "9f8e7d6c5b4a39281706"}, "secret"),
        ({"authorization": "key_1Abc78B7WZ01"}, "secret"),
    ],
    ids=json.dumps,
)
def test_a_field_that_names_its_type_is_masked(scanner, value, kind):
    assert [finding.type for finding in scanner.scan(value).findings] == [kind]


@pytest.mark.parametrize(
    "time", ["2015-07-29 17:41:41,648", "2015/07/29 7:41", "20150729T17:41:41"]
)
def test_a_timestamp_after_a_cue_is_no_id(time):
    line = f"{time} - WARN Connection broken, my id = 1, error = \n"
    assert Scanner().spans(line * 2) == []


def test_a_password_of_several_words_is_no_caption():
    setting = '<settings><add key="SmtpPassword" value="{}"/></settings>'.format
    found = [len(Scanner().spans(setting(v))) for v in ("CorrectHorseBattery", "Passwort", "密码")]
    assert found == [1, 0, 0]


def test_the_allowlist_covers_an_optional_type():
    scanner, fields = Scanner(allow=["1984/03/09"]), Fields(types=["date_of_birth"])
    assert not scanner.scan({"dob": "1984-03-09"}, fields=fields).findings


def test_a_count_of_tokens_is_no_secret():
    scan = Scanner().scan({"max_tokens": 10**7, "totalTokens": 123456789, "token": 12345678})
    assert [finding.path for finding in scan.findings] == ["token"]


def test_a_known_secret_is_found_with_escapes_outside_a_url():
    known = Known([("secret", "Xk7m/Qz9 vT&2pL")])
    assert Scanner().scan("u Xk7m/Qz9%20vT%262pL", known=known).mask(lambda _: "-") == b'"u -"'
