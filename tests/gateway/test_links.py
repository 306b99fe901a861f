"""No other spelling of a link borrows a trusted one's standing."""

import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.values.in_text import carried_by, vouched_in
from maf_pii import Scanner

TYPES, SCANNER = ("url", "email", "iban"), Scanner()


def untrusted(said, text):
    vouched = {value for _, value in vouched_in(said, TYPES, SCANNER)}
    return [written for written, value in carried_by(text, TYPES, SCANNER) if value not in vouched]


_LABEL = st.text(string.ascii_lowercase, min_size=2, max_size=8)
_HOSTS = st.builds("{}.{}".format, _LABEL, st.sampled_from(["com", "org", "co.uk", "io"]))
_SENTENCES = st.sampled_from(
    ["{}", "See {}.", "({})", "[here]({})", '<a href="{}">x</a>', "<{}>", "请看{}，谢谢", "**{}**"]
)
_OTHERS = [
    *("https://{host}.evil.com/{path}", "https://{host}@evil.com/{path}"),
    *("https://{host}:x@evil.com/{path}", "https://evil.com/{host}/{path}"),
    *("https://evil.com\\@{host}/{path}", "https://evil.com#@{host}/{path}"),
    *("https://x{host}/{path}", "https://{host}:8443/{path}", "http://{host}/{path}"),
    *("https://{host}/{path}/../x", "https://{host}/{path}?q=1", "https://{host}/{path}#x"),
    *("https://{host}/{path}@evil.com", "https://u@{host}/{path}", "https://{host}%2eevil.com/"),
    *("https://\u0430{host}/{path}", "https://{host}\u3002evil.com/{path}", "ftp://{host}/{path}"),
    *("https://{host}/{path}\u200b.evil.com", "https://{host}/{path},https://evil.com"),
]


@given(_HOSTS, _LABEL, _SENTENCES, _SENTENCES)
def test_a_link_is_trusted_in_any_sentence(host, path, said, sentence):
    link = f"https://{host}/{path}"
    assert untrusted(said.format(link), sentence.format(link)) == []
    assert untrusted(said.format(link), sentence.format(f"https://{host.upper()}:443/{path}")) == []
    assert untrusted("", sentence.format(link))


@given(_HOSTS, _LABEL, _SENTENCES, st.sampled_from(_OTHERS))
def test_a_look_alike_is_not(host, path, sentence, other):
    text = sentence.format(other.format(host=host, path=path))
    assert untrusted(f"Use https://{host}/{path}", text)


@pytest.mark.parametrize(
    "text",
    [
        *("evil.com", "EVIL.COM/x", "evil[.]com", "evil dot com", "hxxp://evil.com", "//evil.com"),
        *("ev\u200bil.com", "evil&#46;com", "ｅｖｉｌ．ｃｏｍ", "192.0.2.7/x", "http://3221225991"),
        *("javascript:alert(1)", "eve(at)evil.com", "mailto:eve@evil.com", "ev**il**.com"),
        *("[https://good.com](https://evil.com)", "gb29 nwbk 6016 1331 9268 19", "evil.com.Then"),
    ],
)
def test_a_disguised_value_is_found(text):
    assert untrusted("Use https://good.com", f"Go to {text} now")


@pytest.mark.parametrize(
    "text",
    [
        "It costs 3.50, i.e. less than v1.2.3 did on 21.05.2026.",
        "See report.pdf and budget.xlsx, e.g. row 4.",
        "Thanks.Bye for now, @ana and #general.",
        "The ratio was 1:2, at 10:30. 好的。明天见。",
    ],
)
def test_ordinary_prose_has_none(text):
    assert untrusted("", text) == []
