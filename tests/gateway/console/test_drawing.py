import json
import re
import unicodedata
from html import unescape
from itertools import combinations
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_gateway.api.console import escaping, graphs

UNSEEN = "\u202e\u2066\u200b\u200d\u00ad\u00a0\u2028\u3164\ufe0f\u2800\x7f\U000e0041"
TEXT = st.text(st.sampled_from(UNSEEN + "<>&\"'\\: a中\n") | st.characters(codec="utf-8"))
JSON = st.recursive(
    TEXT | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(JSON, st.sampled_from([0, 70_000]))
def test_what_is_shown_is_all_visible_and_reads_back_as_what_is_sent(value, padding):
    sent = [value, "x" * padding]
    html = str(escaping.json_markup(sent))
    assert not set(html) & set(UNSEEN)
    assert not {unicodedata.category(c) for c in set(html) - {"\n"}} & {"Cc", "Cf", "Zl", "Zp"}
    text = re.sub(r'<bdi dir="ltr" class="\w+">|</bdi>', "", html)
    parts = re.split(r"<mark>(.*?)</mark>", text)
    assert not any("<" in part for part in parts)
    parts[::2] = map(unescape, parts[::2])
    parts[1::2] = ("".join(chr(int(c[2:], 16)) for c in run.split()) for run in parts[1::2])
    assert json.loads("".join(parts)) == sent


async def test_a_callers_text_stays_visible_text_on_every_page(embedded, console_client, tool):
    text = "<u>'\"\u202e"
    tool.answers["/customer"] = {text: "mia@example.com"}
    read = await embedded.call("get_customer", {text: text}, agent="clerk", task="t")
    await embedded.call("mail", {"to": "mia@example.com"}, agent="clerk", task="t")
    await embedded.call(quote(text), agent="clerk", task="u")
    ana = await console_client(embedded, name=f"ana {text}")
    await ana.post("agents/bot/stop", reason=text)
    paths = ("approvals", "calls", f"calls/{read.id}", "task?id=u", "overview", "agents/bot")
    pages = [await ana.get(path) for path in (*paths, f"tools?name={quote(text)}")]
    for page in [*pages, await ana.submit("lineage", value="mia@example.com")]:
        main = page.text.partition("<main")[2]
        assert (page.status, "&lt;u&gt;" in main, "U+202E" in main) == (200, True, True)
        assert not re.search("<u>|\u202e", page.text)


@given(st.lists(st.sets(st.integers(0, 30), max_size=3), max_size=30), st.booleans())
def test_no_box_covers_another_or_leaves_the_drawing(causes, in_order):
    graph = graphs.Graph()
    for number, earlier in enumerate(causes):
        known = [str(name) for name in earlier if name < number]
        column = max((graph.nodes[name].column + 1 for name in known), default=0)
        graph.add(str(number), column, "", "", "ok")
        for name in known:
            graph.join(name, str(number), "", "plain")
    boxes, width, height = graph.laid_out(in_order=in_order).nodes.values(), 160, 52
    assert all(abs(a.x - b.x) > width or abs(a.y - b.y) > height for a, b in combinations(boxes, 2))
    assert all(0 < a.x < graph.width - width and 0 < a.y < graph.height - height for a in boxes)


@pytest.mark.parametrize(
    ("text", "is_marked"),
    [
        *((text, False) for text in ("王\u3000明", "❤️ 👍🏽", "👩‍👩‍👧", "1️⃣", "🏳️‍🌈", "🇩🇪")),
        ("\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", False),
        *((text, True) for text in ("a\u200db", "a\ufe0f", "👍\u200d", "👍\ufe0f\ufe0f")),
        ("\U0001f3f4\U000e0070\U000e0061\U000e0079\U000e007f", True),
    ],
)
def test_an_ordinary_space_or_emoji_is_not_marked_and_a_smuggled_one_is(text, is_marked):
    assert escaping.has_invisible(text) == is_marked
