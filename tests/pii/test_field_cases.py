"""Inputs that have broken other maskers."""

import json

import pytest

from maf_pii import PLACEHOLDER


@pytest.mark.parametrize(
    "marked",
    [
        "请发到⟦email:lin@example.com⟧或打⟦phone:13800138000⟧谢谢",
        "手机：⟦phone:１３８００１３８０００⟧",
        "job 7c1e9a52-3b4d-4e6f-8046-2125550142ab done",
        '{"created_ms": 1760000123453}',
        "Transfer to ⟦iban:BE68 5390 0754 7034⟧ failed",
        "Call ⟦phone:2125550142⟧, then hang up",
        '{"national_id": "⟦id_card:536-90-4271⟧"}',
    ],
)
def test_exactly_the_marked_values_are_found(remark, marked):
    assert remark(marked) == marked


def test_one_value_has_one_placeholder(mask):
    masked = mask("From ines@example.com to tom@example.org cc INES@example.com")
    first, second, third = (match[0] for match in PLACEHOLDER.finditer(masked))
    assert first == third != second
    assert masked == f"From {first} to {second} cc {third}"


def test_both_layers_of_json_still_parse(mask):
    text = r'{"arguments": "{\"note\": \"SSN:\\n536-90-4271\"}"}'
    note = json.loads(json.loads(mask(text))["arguments"])["note"]
    assert PLACEHOLDER.sub(r"\1", note) == "SSN:\nID_CARD"


def test_a_value_given_as_text_and_as_data_is_masked_alike_in_both(mask):
    data = {"customer_name": "Zyx Qwerty"}
    masked = mask({"content": [{"type": "text", "text": json.dumps(data)}], "structured": data})
    assert "Qwerty" not in json.dumps(masked)
    assert json.loads(masked["content"][0]["text"]) == masked["structured"]


def test_an_email_after_1_2_million_characters_is_masked(scanner):
    filler = "All is well here. " * 66_667
    assert scanner.spans(filler + "lin@example.com") == [(len(filler), len(filler) + 15, "email")]
