"""Values found by their key, heading or label, in the formats that tools and people write."""

import pytest

PAIRS = [
    '{"id": 1}\n{"address": "⟦address:1 Elm⟧", "收货人": "⟦person:向南⟧"}',
    'Result: {"street": "⟦address:1 Elm⟧", "city": "⟦address:Troy⟧"}',
    "Customer(shipping_address='⟦address:Hollybush Farm, Nether Stowey⟧')",
    "<customer><street>⟦address:1 Elm⟧</street></customer>",
    'Result: {"city": "Troy", "bind_address": "localhost:80", "product_name": "Zyx Qwerty"}',
]
FIELDS = [
    '{"MailingStreet": "⟦address:9 Quay Side⟧", "MailingCity": "⟦address:Hull⟧"}',
    '{"name": "⟦person:Zyx Qwerty⟧", "address": {"line1": "⟦address:1 Elm⟧"}}',
    '{"id": 7, "name": "⟦person:Temperance Okafor⟧"}',
    '{"name": [{"family": "⟦person:Qwerty⟧"}], "address": []}',
    '{"name": "Zyx Qwerty", "address": "edge-1:8080"}',
    '{"id": 7, "name": "Jasmine Green Tea"}',
    '{"id": 7, "name": "Wireless Mouse"}',
    '{"signed_off_by": "⟦person:Zyx Qwerty⟧", "sorted_by": "Due Qwerty"}',
    '{"customer_name": "⟦person:Zyx Chloe\u0308⟧"}',
    '{"customer_name": "**⟦person:Zyx Qwerty⟧**"}',
    '{"customer_name": "⟦person:Zyx Qwerty (VIP⟧)"}',
    '{"customer_name": "⟦person:扎西顿珠⟧", "patient_name": "⟦person:佐々木 さくら⟧"}',
    '{"customer_name": "星辰科技公司"}',
]
TABLES = [
    "name,phone\r⟦person:Zyx Qwerty⟧,⟦phone:5550142⟧",
    "name,phone\n  \n⟦person:Zyx Qwerty⟧,⟦phone:5550142⟧",
    "name, phone\n⟦person:Zyx Qwerty⟧, ⟦phone:5550142⟧",
    'address,phone\n"⟦address:1 Elm\nTroy⟧",⟦phone:5550142⟧',
    'size,phone\n5" pipe,⟦phone:5550142⟧\n6",⟦phone:5550143⟧',
    "Well, address\nthis first, then that one",
]
LABELS = [
    "curl -s -u admin:⟦secret:hunter2pass⟧ https://api.example.com/v1",
    "curl -u admin:$API_PASSWORD https://api.example.com/v1",
    "login: jdoe / pw: ⟦secret:Summer2026!⟧",
    "Reset your password https://example.com/reset?step=1",
    "My social is ⟦id_card:536 90 4271⟧ and DOB is 04/12/1981",
    "My social media post had 1204271 likes",
    "账号：⟦credit_card:6225 8801 2345 6789⟧",
]


@pytest.mark.parametrize("marked", PAIRS + FIELDS + TABLES + LABELS)
def test_exactly_the_marked_values_are_found(remark, marked):
    assert remark(marked) == marked


def test_html_does_not_hide_a_name_in_its_field(mask):
    assert "Qwerty" not in mask({"customer_name": "<b>Zyx Qwerty</b>&nbsp;"})["customer_name"]
