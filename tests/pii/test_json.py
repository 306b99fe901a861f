import copy
import json
from decimal import Decimal

import pytest

from maf_pii import ScanError


def redact(finding):
    return f"<{finding.type.upper()}>"


def found(scan):
    return {finding.path: finding.type for finding in scan.findings}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"customer_name": "Zyx Qwerty"}, {"customer_name": "person"}),
        ({"firstName": "bo", "LAST_NAME": "Ek"}, {"firstName": "person", "LAST_NAME": "person"}),
        ({"customers": [{"name": "Mason Reed"}]}, {"customers[].name": "person"}),
        ({"name": {"first": "Zyx"}}, {"name.first": "person"}),
        ({"name": "Zyx Qwerty", "email": None}, {"name": "person"}),
        ({"name": "Zyx Qwerty", "phone_number": ""}, {"name": "person"}),
        ({"name": "Alice Nakamura"}, {"name": "person"}),
        ({"author": "Zyx Qwerty", "owner": "platform-team"}, {"author": "person"}),
        ({"姓名": "买买提", "手机号": 13800138000}, {"姓名": "person", "手机号": "phone"}),
        ({"客户名称": "张三", "商品名称": "高山绿茶"}, {"客户名称": "person"}),
        ({"name": "王小明"}, {"name": "person"}),
        ({"phones": ["5550142"], "tel2": 2125550142}, {"phones[]": "phone", "tel2": "phone"}),
        ({"phone": {"number": "91234567", "type": "home"}}, {"phone.number": "phone"}),
        ({"mobile": 13800138000.0}, {"mobile": "phone"}),
        (
            {"passport_no": "X1234567", "ssn": 536904271},
            {"passport_no": "id_card", "ssn": "id_card"},
        ),
        ({"order_id": "4111111111111111"}, {"order_id": "credit_card"}),
        ({"sku": "11010519491231002X"}, {"sku": "id_card"}),
        ({"phone": "4111111111111111"}, {"phone": "credit_card"}),
        ({"收货地址": "幸福里小区"}, {"收货地址": "address"}),
        (
            {"address": {"line1": "The Old Mill", "city": "Leeds", "zip": 12345, "country": "GB"}},
            {"address.line1": "address", "address.city": "address", "address.zip": "address"},
        ),
        ({"password": "ann@example.com"}, {"password": "secret"}),
        ({"clientSecret": "abc", "pin": 1234}, {"clientSecret": "secret", "pin": "secret"}),
        ({"env": [{"name": "DB_PASSWORD", "value": "abc"}]}, {"env[].value": "secret"}),
        ({"headers": {"Authorization": "Basic dTpw"}}, {"headers.Authorization": "secret"}),
        (
            {"columns": ["run_id", "full_name"], "rows": [[13294916953, "Zyx Qwerty"]]},
            {"rows[][]": "person"},
        ),
        ({"values": [["Item", "Phone"], ["Lamp", "5550142"]]}, {"values[][]": "phone"}),
        ({"member_id": "536-90-4271"}, {"member_id": "id_card"}),
    ],
)
def test_a_fields_name_is_evidence(scanner, value, expected):
    assert found(scanner.scan(value)) == expected


@pytest.mark.parametrize(
    "value",
    [
        {"name": "Mason Jar"},
        {"product": {"name": "Mason Jar"}, "brand": "Calvin Klein"},
        {"items": [{"name": "Oliver Armchair", "sku": "A-1", "price": 120}]},
        {"name": "Acme Trading Ltd", "phone": None},
        {"file_name": "Anna.pdf", "host_name": "db-1", "city": "Charlotte"},
        {"run_id": 13294916953, "bytes": 3023054008, "order_number": "2125550142"},
        {"next_page_token": "CiAKGjBpNDd2Nmp2", "nextToken": "Zm9vYmFy12", "cursor": "YWJjMTIz"},
        {"pagination": {"token": "CiAKGjBpNDd2Nmp2"}, "token": "USDT", "total_tokens": 1234567},
        {"password_policy": "strong", "has_password": True, "password": ""},
        {
            "address": "0x52908400098527886E0F7030069857D2E4169EE7",
            "mac_address": "00:1b:44:11:3a:b7",
        },
        {"version": "10.2.14.3", "phone": "n/a", "card": "visa", "role": "user", "user": "admin"},
        {"from": "New York", "to": "San Diego", "status": "In Progress"},
        {"phone_verified_at": "2026-03-20 10:15:00", "passport": {"expires": "2031-04-02"}},
    ],
)
def test_ordinary_tool_output_is_left_alone(scanner, value):
    assert scanner.scan(value).findings == []


@pytest.mark.parametrize(
    "marked",
    [
        "id,full_name,phone,total\n1,⟦person:Zyx Qwerty⟧,⟦phone:5550142⟧,19.50\n",
        'sku;customer\r\nA-1;"⟦person:Qwerty, Zyx⟧"\r\n',
        "Found 1:\n| 姓名 | 城市 |\n|---|---|\n| ⟦person:买买提⟧ | 喀什 |\n\nDone, Thanks",
        "name\tprice\nMason Jar\t12\n",
        "user,password\napp,⟦secret:hunter⟧\n",
    ],
)
def test_a_tables_header_is_evidence(remark, marked):
    assert remark(marked) == marked


def test_a_name_beside_another_value_in_a_field_is_found(remark):
    marked = '{"customer": "⟦person:Zyx Qwerty⟧ <⟦email:z@example.com⟧>"}'
    assert remark(marked) == marked


def test_masking_changes_the_findings_alone_and_never_the_value(scanner):
    value = {"a": [{"phone": 13800138000, "n": 2**70}], "d": Decimal("0.10"), "t": "é", "z": None}
    before = copy.deepcopy(value)
    scan = scanner.scan(value)
    rest = ',"n":1180591620717411303424}],"d":0.10,"t":"é","z":null}'
    assert scan.mask(redact).decode() == '{"a":[{"phone":"<PHONE>"' + rest
    assert scan.mask(lambda finding: None).decode() == '{"a":[{"phone":13800138000' + rest
    assert value == before


def test_an_integer_of_any_size_is_written(scanner):
    assert scanner.scan([10**5000]).mask(redact) == b"[1" + b"0" * 5000 + b"]"


def test_keys_are_masked_without_losing_entries_and_stay_out_of_paths(scanner):
    value = {"a@example.com": {"tel": "5550142"}, "b@example.com": 2, "<EMAIL>": 3}
    for document in (value, json.dumps(value)):
        scan = scanner.scan(document)
        masked = json.loads(scan.mask(redact))
        masked = json.loads(masked) if isinstance(masked, str) else masked
        assert masked == {"<EMAIL> (2)": {"tel": "<PHONE>"}, "<EMAIL> (3)": 2, "<EMAIL>": 3}
        assert [finding.path for finding in scan.findings] == ["*", "*.tel", "*"]


def test_json_in_a_string_keeps_its_layout_and_its_repeated_keys(scanner):
    inner = '{ "to": "a@example.com",\n "to": "b@example.com", "tel": 5550142, "n": 1.10 }'
    masked = json.loads(scanner.scan({"body": inner}).mask(lambda finding: 'say "x"'))["body"]
    assert masked == inner.replace("5550142", '"a@example.com"').replace(
        "a@example.com", 'say \\"x\\"'
    ).replace("b@example.com", 'say \\"x\\"')


def test_spans_point_through_json_escapes(scanner):
    text = json.dumps({"note": json.dumps({"x": "😀\n", "姓名": "王小明"})})
    [(start, end, kind)] = scanner.spans(text)
    assert (text[start:end], kind) == (r"\\u738b\\u5c0f\\u660e", "person")


def test_json_that_was_cut_short_is_scanned_as_text(remark):
    marked = r'{"note": "SSN:\n⟦id_card:536-90-4271⟧", "first_name": "⟦person:Zyx⟧", "pa'
    assert remark(marked) == marked


def test_sixty_four_levels_are_scanned(scanner):
    value = "a@example.com"
    for _ in range(64):
        value = [value]
    assert found(scanner.scan(value)) == {"[]" * 64: "email"}


@pytest.mark.parametrize("value", ["[" * 5000 + "]" * 5000, {1: "x"}, {"a": b"a@example.com"}])
def test_what_cannot_be_scanned_is_refused(scanner, value):
    with pytest.raises(ScanError) as refusal:
        scanner.scan(value)
    assert "example" not in str(refusal.value)
    assert refusal.value.__context__ is None


def test_a_lone_surrogate_hides_nothing(scanner):
    scan = scanner.scan({"a": "\ud800 a@example.com"})
    assert found(scan) == {"a": "email"}
    with pytest.raises(ScanError):
        scan.mask(redact)


def test_a_findings_repr_holds_no_value(scanner):
    assert "example" not in repr(scanner.scan({"to": "a@example.com"}).findings)
