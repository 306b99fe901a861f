"""What an importer writes is what the loader reads."""

from hypothesis import given, settings
from hypothesis import strategies as st

from maf_gateway.policy.importers.writing import dump
from maf_gateway.policy.load.files import read_documents

PIECES = [
    "1e3", "0o17", "1_0", "09:00", "null", "~", "true", "no", "<<", "=", "2026-03-20", ".inf", "",
    " ", "\n", "\t", "\x85", "\u2028", "\ufeff", "- ", ": ", ":", " #", "?", ",", "[", "{", "'",
    '"', "&a", "*a", "!", "%", "---", "货", "😀", "x" * 130,
]  # fmt: skip
texts = st.lists(st.sampled_from(PIECES), max_size=3).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=200, derandomize=True)
@given(values)
def test_any_value_is_read_back_unchanged(tmp_path_factory, value):
    document = {"tools": [{"name": "a", "v": value}, value], "other": value}
    file, errors = tmp_path_factory.getbasetemp() / "written.yaml", []
    file.write_text(dump(document, ["A\nheading"]), encoding="utf-8")
    assert [read for read, _ in read_documents(file, errors, errors)] == [document]
    assert not errors
