"""The kernel's masker has fast paths. None may leave unmasked what two full scans would mask."""

import json
import re
from collections import Counter
from urllib.parse import unquote

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from maf import Agent, SessionError, ToolRequest, jsontext
from maf.masking import Masker
from maf.stores.keys import Keys
from maf.testing import ScriptedModel, replay
from maf_pii import PLACEHOLDER, Known, Scanner

SCANNER = Scanner()
VALUES = {
    "customer_name": ["Zorblat Quux", "Tom Vexley Quux", "Inês Drávik", "欧阳锋"],
    "phone": ["+86 138 0013 8000", "5550142"],
    "email": ["zq@example.com"],
    "password": ["hunter-two"],
    "address": ["9 Plinth Mews"],
}
PARTS = ["Mr. Tom", "Quux", "Vexley", "013800138000", "<EMAIL_0a1b2c3d4e>", "and", "order 12"]
SPELLINGS = [
    str,
    str.lower,
    str.upper,
    lambda text: text.replace(" ", "\n"),
    lambda text: text.replace(" ", "%20").replace("@", "%40"),
    lambda text: text.replace(" ", "_"),
    "\u200b".join,
    lambda text: "".join(chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c for c in text),
    lambda text: "".join(f"\\u{ord(c):04x}" for c in text),
]
words = st.builds(
    lambda spell, text: spell(text),
    st.sampled_from(SPELLINGS),
    st.sampled_from([*PARTS, *(text for texts in VALUES.values() for text in texts)]),
)
texts = st.builds(str.join, st.sampled_from([" ", ", ", ""]), st.lists(words, max_size=3))
fields = st.sampled_from([{key: text} for key, listed in VALUES.items() for text in listed])
documents = st.recursive(
    fields | texts | st.sampled_from([5550142, 5550142.0, 13800138000, None, True]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["note", *VALUES]) | words, inner, max_size=3)
        | st.builds(json.dumps, inner, ensure_ascii=st.booleans())
    ),
    max_leaves=6,
)


def masked_in_full(value, found):
    found |= {(f.type, f.text) for f in SCANNER.scan(value, known=Known(found)).findings}
    return jsontext.loads(SCANNER.scan(value, known=Known(found)).mask(lambda _: "<X_0000000000>"))


def plain_in(masked):
    # Masked keys that come out alike are numbered.
    return Counter(
        re.findall(r"[^\W_]", re.sub(rf"{PLACEHOLDER.pattern}( \(\d\))?", "", unquote(str(masked))))
    )


@settings(max_examples=300)
@example([{"phone": "5550142"}], [{"note": 555.0142}])
@example([{"phone": "+86 138 0013 8000"}], [{"Mr. Tom": "013800138000Tom Vexley Quux"}])
@given(st.lists(fields, max_size=5), st.lists(documents, min_size=1, max_size=3))
def test_nothing_that_full_scans_mask_is_left_plain(earlier, values):
    masker, found = Masker(Keys("a secret for this test")), set()
    for value in (earlier, *values):
        assert not plain_in(masker.value(value)) - plain_in(masked_in_full(value, found))


@given(st.lists(words, max_size=4), st.lists(words, max_size=4), texts)
def test_values_added_later_are_found_like_the_first(first, later, text):
    first, later = ([("person", word) for word in listed] for listed in (first, later))
    grown = Known(first)
    grown.add(later)
    assert list(grown.find(text)) == list(Known(first + later).find(text))


async def traced(gateway, *replies):
    events, token = [], gateway.token("boss")
    agent = Agent("boss", ScriptedModel(*replies), token=token, on_event=events.append)
    return agent, await agent.run("Who?"), events


async def test_a_name_found_by_its_field_is_masked_in_later_prose(gateway, tool):
    answers = {1: {"note": "ask zorblat quux"}, 2: {"customer_name": "Zorblat Quux"}}
    tool.answers["/orders"] = lambda seen: answers[seen.json["n"]]
    calls = [ToolRequest("query_orders", {"n": n}) for n in answers]
    _, result, events = await traced(gateway, calls, "it was zorblat quux")
    *_, asked = (e for e in events if e.event_type == "llm.call")
    assert (result.summary, "ask <PERSON_" in str(asked)) == ("it was zorblat quux", True)
    assert "zorblat" not in str(events[events.index(asked) :]).lower()


@pytest.mark.parametrize("word", ["data", "result", "tool", "status", "messages", "content"])
async def test_a_value_spelt_like_a_key_of_the_trace_stops_no_run(gateway, tool, word):
    tool.answers["/orders"] = {"customer_name": word.title() + " "}
    _, result, events = await traced(gateway, ToolRequest("query_orders"), "Done.")
    (call,) = (e.payload for e in events if e.event_type == "tool.call")
    assert (result.summary, call["result"]["status"]) == ("Done.", "ok")


async def test_what_cannot_be_scanned_is_left_out_of_the_trace(gateway):
    deep = '{"a":' * 200 + '"ines@example.com"' + "}" * 200
    agent, result, events = await traced(gateway, ToolRequest("query_orders", deep), "Done.")
    assert (result.summary, "ines" in str(events)) == ("Done.", False)
    with pytest.raises(SessionError, match="could not be masked"):
        await replay(agent, result.trace_id)
