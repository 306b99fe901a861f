import json
from decimal import Decimal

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
