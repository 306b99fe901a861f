"""A value that is found in one place is masked in the others, unless that would damage data."""

import base64
import json

import pytest

from maf_pii import Fields

NAME = "Zephyrine Okónkwo"


def repeats(scanner, value, fields=None):
    scan = scanner.scan(value, fields=fields)
    return [finding.text for finding in scan.findings if finding.is_repeat]


@pytest.mark.parametrize(
    ("source", "text", "repeat"),
    [
        ({"real_name": NAME}, "{}", NAME),
        ({"real_name": NAME}, "1:1 with {} moved", "ZEPHYRINE  OKONKWO"),
        ({"first_name": "Zephyrine"}, "{}'s order is late.", "Zephyrine"),
        ({"姓名": "买买提"}, "请{}确认", "买买提"),
        ({"password": "hunter2"}, "auth failed for app/{}, retrying", "hunter2"),
        ({"password": "!Xk7 mQ#"}, "tried ({})", "!Xk7 mQ#"),
        ({"password": "correct-horse-battery"}, "echo {}", "correct-horse-battery"),
        ({"dsn": "postgres://svc:Xk7mQ%20z9@db/x"}, "tried {}", "Xk7mQ z9"),
        ({"phone": "5550142"}, "tried {} twice", "555 0142"),
        ({"phone": "+44 20 7946 0958"}, "order {}", "2079460958"),
        ({"passport_no": "X1234567"}, "scan of {}.pdf", "X1234567"),
        ({"street": "1 Elm Hollow"}, "left at {}", "1 elm hollow"),
    ],
)
def test_a_repeat_is_masked_before_and_after_its_source(scanner, mask, source, text, repeat):
    note = {"summary": text.format(repeat)}
    for value in ([source, note], [note, source], [json.dumps(note), source]):
        assert repeats(scanner, value) == [repeat]
        assert mask(mask(value)) == mask(value)


@pytest.mark.parametrize(
    ("source", "other"),
    [
        ({"password": "postgres"}, {"image": "postgres:16", "user": "postgres", "postgres": 1}),
        ({"password": "admin"}, {"role": "admin", "url": "https://example.com/admin"}),
        ({"password": "redis7"}, {"image": "redis7"}),
        ({"password": "hunter2"}, {"note": "Hunter2 and hunter22 and hunter 2"}),
        ({"pin": "5432"}, {"note": "port 5432"}),
        ({"first_name": "Will"}, {"note": "Will it ship? It will.", "topic": "Will"}),
        ({"last_name": "Price"}, {"heading": "Price", "Price": 3}),
        ({"first_name": "ana"}, {"login": "ana", "url": "https://git.example.com/ana/banana"}),
        (
            {"first_name": "Zephyrine"},
            {"Zephyrine": "/u/Zephyrine Zephyrine.png", "brand": "Zephyrine"},
        ),
        ({"first_name": "Theo"}, {"note": "the o ring"}),
        ({"real_name": NAME}, {"url": "https://example.com/zephyrine-okonkwo"}),
        ({"real_name": "Rose Bush"}, {"note": "prune the rose bush"}),
        ({"street": "1 Elm", "city": "New York", "zip": "10001"}, {"note": "New York has 10001"}),
        ({"phone": "5550142"}, {"note": "15550142, 555.0142, 5,550,142 and 0.5550142"}),
        ({"客户名称": "高峰"}, {"note": "避开高峰"}),
    ],
)
def test_an_ordinary_word_or_a_lookalike_is_left_alone(scanner, mask, source, other):
    assert scanner.scan(source).findings
    assert mask([source, other])[1] == other


def test_an_ordinary_word_is_masked_in_a_field_named_after_its_source(scanner):
    value = {"real_name": "Will", "real_name_normalized": "Will", "title": "Will"}
    assert [finding.path for finding in scanner.scan(value).findings] == list(value)[:2]


def test_a_repeat_gets_the_same_placeholder_in_a_key_and_in_base64(mask):
    blob = base64.b64encode(f"by {NAME}".encode()).decode()
    mask({NAME: 1})  # The key is cached as clean.
    masked = mask({NAME: 1, "real_name": NAME, "blob": blob})
    placeholder = masked["real_name"]
    assert placeholder in masked
    assert base64.b64decode(masked["blob"]).decode() == f"by {placeholder}"


def test_the_rest_of_a_value_that_a_rule_finds_in_part_is_masked(mask):
    masked = mask({"password": "Xk7mQ z9Plw", "log": "password=Xk7mQ z9Plw"})
    assert masked["log"] == f"password={masked['password']}"


def test_only_secrets_are_repeated_into_an_exempt_field(scanner):
    value = {"real_name": NAME, "password": "hunter2", "open": f"{NAME} hunter2"}
    assert repeats(scanner, value, Fields(exempt=["open"])) == ["hunter2"]
    assert repeats(scanner, value, Fields(exempt=["real_name"])) == ["hunter2"]


def test_repeats_are_found_among_many_values(scanner):
    rows = [{"phone": f"55{n:05}", "password": f"Xk7-{n}-mQ"} for n in range(1200, 1500)]
    value = {"rows": rows, "note": "saw 55 01234 and Xk7-1499-mQ, not 5501500"}
    assert repeats(scanner, value) == ["55 01234", "Xk7-1499-mQ"]
