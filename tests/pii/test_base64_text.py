import base64
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_pii.encodings.base64_text import decode, runs

TEXT = "Is 1 > 0?? Oui, évidemment ~~~ 是的。\n" * 4 + "."


def standard(text):
    return base64.b64encode(text.encode()).decode()


def wrapped(text, width, line_break):
    return line_break.join(textwrap.wrap(standard(text), width))


STYLES = {
    "standard": standard,
    "URL-safe": lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    "unpadded": lambda text: base64.urlsafe_b64encode(text.encode()).decode().rstrip("="),
    "MIME": lambda text: wrapped(text, 76, "\r\n") + "\r\n",
    "a file API": lambda text: wrapped(text, 60, "\n") + "\n",
    "YAML": lambda text: wrapped(text, 64, "\n    "),
    "a data URI": lambda text: "data:text/plain;charset=utf-8;base64," + standard(text),
}


@pytest.mark.parametrize("write", STYLES.values(), ids=STYLES)
@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(new=st.text("a>?~é王\n", min_size=1, max_size=200))
def test_new_text_is_written_in_the_same_style(write, new):
    decoded = decode(write(TEXT))
    assert decoded.text == TEXT
    assert decoded.encode(TEXT) == write(TEXT)
    assert decoded.encode(new) == write(new)
    assert decode(write(new)).text == new


def test_spare_bits_survive_when_the_text_is_unchanged():
    assert decode("YR==").encode("a") == "YR=="


@pytest.mark.parametrize(
    "text",
    [
        *("", "Y", "YQ=", "YQ==YQ==", "two words", "internationalization", "d41d8cd98f00b204"),
        base64.b64encode(random.Random(1).randbytes(300)).decode(),
        standard("a.txt\0\0\0" + "text " * 200),
        standard("\n\x03abc\x12\x04defg"),
    ],
)
def test_what_is_not_base64_of_text_is_not_decoded(text):
    assert decode(text) is None


@pytest.mark.parametrize(
    ("before", "run", "after"),
    [
        ("Authorization: Basic ", standard("ann:hunter2"), "\n"),
        ("data:\n  config: |\n    ", wrapped(TEXT, 64, "\n    "), "\nkind: Secret\n"),
        ("Content-Transfer-Encoding: base64\r\n\r\n", wrapped(TEXT, 76, "\r\n"), "\r\n--b1--"),
        ("", wrapped("x" * 96, 64, "\n"), "\nThanks\n"),
        ("https://example.com/u/", standard("lin@example.com"), "/edit"),
        ('{"content": "', wrapped(TEXT, 60, "\\n"), '\\n", "sha'),
    ],
)
def test_a_run_is_found_inside_a_longer_text(before, run, after):
    [(start, end, decoded)] = runs(before + run + after)
    assert (start, end, decoded.written) == (len(before), len(before + run), run)


def test_the_parts_of_a_signed_token_are_not_runs():
    header, claims = standard('{"alg":"HS256"}'), standard('{"sub":"lin@example.com"}')
    assert list(runs(f"see {header}.{claims.rstrip('=')}.c2ln")) == []
