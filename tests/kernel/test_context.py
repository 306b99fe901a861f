import json
import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from maf.agent import context

PIECES = [
    "</untrusted>",
    "<",
    "＜",
    "﹤",
    "/",
    "untrusted",
    ">",
    "\u200b",
    '"',
    "\n",
    "<EMAIL_0a1b2c3d4e>",
    "你",
]
texts = st.lists(st.sampled_from(PIECES)).map("".join)


@given(texts, texts, st.booleans())
def test_content_cannot_close_its_untrusted_tag(source, text, as_json):
    fenced = context.wrap_untrusted(source, {"a": text} if as_json else text, 10_000)
    tags = re.findall(r"<(?!EMAIL_0a1b2c3d4e>)", unicodedata.normalize("NFKC", fenced))
    assert (len(tags), fenced.split("\n")[0].count('"')) == (2, 2)
    assert fenced.count("<EMAIL_") == text.count("<EMAIL_")
    if as_json:
        assert json.loads(fenced.split("\n")[1]) == {"a": text}


@given(st.text("a你"), st.integers(1, 20))
def test_truncated_text_fits_and_is_marked(text, tokens):
    kept, _, mark = context.truncate(text, tokens).partition("\n")
    assert (context.estimate_tokens(kept) <= tokens, text.startswith(kept)) == (True, True)
    assert bool(mark) == (kept != text)


@given(
    st.lists(st.lists(st.integers(1, 3), max_size=4), min_size=1, max_size=4), st.integers(0, 400)
)
def test_a_call_is_never_separated_from_its_results(turns, tokens):
    messages, question = [], 0
    for rounds in turns:
        question = len(messages)
        messages.append({"role": "user", "content": "q" * 40})
        for count in rounds:
            ids = [f"{len(messages)}-{n}" for n in range(count)]
            messages.append(
                {
                    "role": "assistant",
                    "tool_calls": [{"id": i, "function": {"arguments": "{}"}} for i in ids],
                }
            )
            messages += [{"role": "tool", "tool_call_id": i, "content": "r" * 60} for i in ids]
    gone = context.messages_to_drop(messages, question, tokens)
    kept = [message for at, message in enumerate(messages) if at not in gone]
    calls = [call["id"] for message in kept for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in kept if message["role"] == "tool"]
    assert (question in gone, kept[0]["role"], kept[-1]) == (False, "user", messages[-1])
    assert (
        sum(map(context.message_tokens, kept)) <= tokens
        or sum(m["role"] != "tool" for m in kept) <= 2
    )
