"""How a ledger stores an audit record's JSON: as a Zstandard frame, or as it is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import zstandard

from maf_gateway.stores.backend import Link

_MAGIC = b"\x28\xb5\x2f\xfd"
# A larger record stays plain, so that a forged frame cannot make a reader inflate much.
_MOST_BYTES = 2**20

# This is part of the stored format: a frame can be read only with these exact bytes.
_DICTIONARY = zstandard.ZstdCompressionDict(
    b'"operator":"action":"target":"approval_id":"approvers":["matched":["untrusted":["rule":"'
    b'"reason":"parent":"replay_of":"impact":"prompt":"masked","tokens":"trace_id":"before":'
    b'"kind":"model","kind":"intent","door":"proxy","door":"mcp","task_shared":true,"decision":'
    b'"deny","code":"ERR7"decision":"hold","delivered":"clear","in_arguments":[{"type":"secret",'
    b'"field":"type":"person","field":"type":"address","field":"type":"credit_card","field":"'
    b'"type":"id_card","field":"<SECRET_<PERSON_<ADDRESS_<CREDIT_CARD_<ID_CARD_<PHONE_"<EMAIL_'
    b'{"version":1,"kind":"call","call_id":"","time":"20Z","policy_version":"","door":"rest",'
    b'"agent":"","level":2,"task":"","tool":"","arguments":{""},"result":{""},"decision":"allow",'
    b'"sent":true,"tool_status":200,"delivered":"masked","in_result":[{"fingerprint":"","type":'
    b'"phone","field":""},{"fingerprint":"","type":"email","field":""}],"key_fingerprint":null,'
    b'"admitted_ms":0.,"duration_ms":',
    dict_type=zstandard.DICT_TYPE_RAWCONTENT,
)


class Codec:
    """Not for more than one thread."""

    def __init__(self) -> None:
        self._compressor = zstandard.ZstdCompressor(1, dict_data=_DICTIONARY)
        self._decompressor = zstandard.ZstdDecompressor(dict_data=_DICTIONARY)

    def compress(self, body: bytes) -> bytes:
        return self._compressor.compress(body) if len(body) <= _MOST_BYTES else body

    def link(self, row: Sequence[Any]) -> Link:
        chain, seq, key_id, mac, terms, stored = row
        return Link(chain, seq, key_id, mac, terms, self.expand(stored))

    def expand(self, stored: bytes) -> bytes:
        """A damaged frame comes back as it is, and so fails its chain's MAC."""
        try:
            if stored[:4] == _MAGIC and 0 <= zstandard.frame_content_size(stored) <= _MOST_BYTES:
                return self._decompressor.decompress(stored)
        except zstandard.ZstdError:
            pass
        return stored
