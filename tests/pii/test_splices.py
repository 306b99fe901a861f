"""A leaf's splices say exactly what masking rewrites."""

import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from maf_pii import Finding
from maf_pii.encodings import base64_text
from maf_pii.scan.edits import Encoded, Parts, Splice, spliced

PIECES = ["lin@example.com", "bo@example.com", "13800138000", "客户王小明", *' ,"\\/\n😀é']
texts = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
documents = st.recursive(
    texts | st.just(13800138000),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(texts, inner, max_size=3)
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)


def redact(finding):
    return f"<{finding.type.upper()}>"


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(texts | documents.map(json.dumps))
def test_masking_equals_applying_the_splices(scanner, text):
    scan = scanner.scan(text)
    splices = list(scan._edit.splices(redact)) if scan._edit else []
    assert (spliced(text, splices) or text) == json.loads(scan.mask(redact))
    assert all(first.end <= second.start for first, second in pairwise(splices))
    assert [finding for splice in splices for finding in splice.findings] == scan.findings


def test_json_in_a_string_keeps_its_escapes_outside_a_finding(scanner):
    text = r'{"note": "caf\u00e9 \/ lin\u0040example.com\u000a"}'
    masked = json.loads(scanner.scan(text).mask(redact))
    assert masked == r'{"note": "caf\u00e9 \/ <EMAIL>\u000a"}'


def test_base64_is_one_splice_with_the_findings_that_were_replaced():
    email, phone = Finding("email", "a@b.co", "", ""), Finding("phone", "5550142", "", "")
    decoded = base64_text.decode("YUBiLmNvIDU1NTAxNDI=\n")
    leaf = Encoded(decoded, Parts(decoded.text, [(0, 6, email), (7, 14, phone)]))
    splices = leaf.splices(lambda finding: "x" if finding is email else None)
    assert list(splices) == [Splice(0, 21, "eCA1NTUwMTQy\n", (email,))]
    assert leaf.apply(decoded.written, lambda finding: None) == decoded.written
