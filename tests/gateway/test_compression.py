"""The stored form of an audit record."""

import zstandard
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.stores.compression import Codec

RECORD = (
    b'{"version":1,"kind":"call","call_id":"c1","door":"rest","agent":"bot",'
    b'"decision":"allow","sent":true,"tool_status":200}'
)
STORED = bytes.fromhex("28b52ffd2077d50000286331626f7d06005b16017002828722e0d9ea619e6cd8f05941")


def test_a_stored_frame_still_opens():
    assert Codec().expand(STORED) == RECORD


@given(st.text(), st.sampled_from([1, 1000]))
def test_a_record_comes_back_whole(text, times):
    codec, body = Codec(), b'{"result":"%s"}' % (text.encode() * times)
    assert codec.expand(codec.compress(body)) == codec.expand(body) == body


@given(st.integers(0, len(STORED) - 1), st.binary(max_size=3))
def test_a_damaged_frame_raises_nothing_and_spoils_no_other(at, noise):
    codec = Codec()
    assert len(codec.expand(STORED[:at] + noise + STORED[at + 1 :])) <= 2**20
    assert codec.expand(STORED) == RECORD


def test_a_forged_frame_is_not_inflated():
    for with_size in (True, False):
        bomb = zstandard.ZstdCompressor(write_content_size=with_size).compress(bytes(2**26))
        assert Codec().expand(bomb) == bomb
