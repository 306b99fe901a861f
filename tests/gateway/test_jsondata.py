import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway import jsondata

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(VALUES)
def test_json_survives_a_round_trip(value):
    assert json.loads(jsondata.encode(jsondata.parse(json.dumps(value).encode(), 64))) == value


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE]-?[0-9]{1,2})?", fullmatch=True))
def test_no_number_is_rounded(text):
    assert Decimal(jsondata.encode(jsondata.parse(text.encode(), 64)).decode()) == Decimal(text)


@given(st.dictionaries(st.text(), VALUES))
def test_key_order_does_not_change_a_fingerprint(value):
    assert jsondata.encode_sorted(value) == jsondata.encode_sorted(dict(reversed(value.items())))


def outcome(data):
    try:
        return repr(jsondata.parse(data, 64))
    except (jsondata.NotJson, jsondata.TooDeep) as error:
        return type(error)


MANY = b"{}," * 20_000
ODD = [
    *("NaN", "Infinity", "-Infinity", "1e999", "1e-999", "-0", "-0.0", "01", "1.", "0.1e1", "+1"),
    *("9" * 30, "9" * 500, "9" * 5000, "0." + "3" * 40, "[" * 70 + "]" * 70, "[" * 10**5),
    *(r'"\ud800"', r'"\udc00x"', r'"\ud83d\ude00"', r'"\\ud800"', r'"\u0000"', '"\t"', '"\x7f"'),
    *('{"a":1,"a":2}', '{"a":1,}', "'a'", "\ufeff1", "\x0c1", "tru", ""),
]


@pytest.mark.parametrize(
    "text",
    [*(odd.encode() for odd in ODD), b'"\xff"', b'"\xed\xa0\x80"'],
    ids=lambda t: repr(t[:20]),
)
def test_a_value_with_many_objects_is_read_as_a_small_one_is(text):
    small, large = outcome(b"[{},%s]" % text), outcome(b"[%s%s]" % (MANY, text))
    assert large == (small if isinstance(small, type) else "[" + "{}, " * 19_999 + small[1:])


@given(VALUES, st.sampled_from([1, 256, 257, 600]))
def test_a_large_value_is_written_as_a_small_one_is(value, times):
    large = {"rows": [value] * times, "pages": [[value, Decimal("0.10")] * times], "one": value}
    assert jsondata.encoder_for(2**30)(large) == jsondata.encode(large)


@given(VALUES)
def test_freeing_a_value_leaves_it_whole_for_others(value):
    before, mine = jsondata.encode(value), [value]
    jsondata.release(mine)
    assert (mine, jsondata.encode(value)) == ([], before)
