"""Keeps facts about a user. They come from the user's own words, and never from a tool's result."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from maf import jsontext
from maf.contracts import Json, MemoryItem, MemoryQuery, MemoryStore, ModelRequest, ToolResult
from maf.errors import Halt
from maf.memory.terms import folded

MAX_FACT_CHARACTERS = 500
REMEMBER, FORGET = "remember", "forget"

_COMPARED = 20
_MOST_ADDED = 20
_SENTENCE = re.compile(r"[^\s](?:[^.!?。！？\n]|[.!?](?!\s|\Z))*+[.!?。！？]*")
_ABOUT_THE_USER = re.compile(
    r"\b(?:i|my|mine|we|our|always|never|remember|call me)\b|我|以后|记住", re.I
)
_NO_FACT = re.compile(
    r"[?？]\Z|[吗呢]。?\Z|\A(?:what|wh[oy]|wh?e[nr]e?|which|how)\b|\bforget\b|忘", re.I
)
_PROMPT = (
    "You keep a list of lasting facts about one user: who they are, and what they prefer. Read "
    "their new message. Add each such fact that it states and the list lacks, as one short "
    "sentence in the user's language that stands by itself. A question, a passing request or a "
    "text that the user only quotes is no fact. Remove each listed fact that the message "
    "contradicts or asks to forget, or that a new one replaces. Answer with one JSON object "
    # A small model copies any example, and would store it as a fact.
    'alone: "add" lists the new sentences, and "remove" the numbers of the facts to delete. Either '
    "list may be empty."
)
_ANSWER = {
    "type": "object",
    "properties": {
        "add": {"type": "array", "items": {"type": "string"}},
        "remove": {"type": "array", "items": {"type": "integer"}},
    },
    "required": ["add", "remove"],
}


def _tool(name: str, description: str, argument: str) -> dict[str, Json]:
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    return {"name": name, "description": description, "parameters": schema}


TOOLS = (
    _tool(REMEMBER, "Keep a fact for later. Quote the user's latest message exactly.", "quote"),
    _tool(FORGET, "Delete a remembered fact, when the user asks for that. Quote it.", "fact"),
)


class _Changes(msgspec.Struct, forbid_unknown_fields=True):
    add: list[str] = []
    remove: list[int] = []


def fact(text: str) -> MemoryItem:
    """The same words get the same key, so a repeat takes the place of the first."""
    text = " ".join(text.split())[:MAX_FACT_CHARACTERS]
    digest = hashlib.blake2s(folded(text).encode(), digest_size=12).digest()
    # Digits could be taken for a phone number, and masked.
    return MemoryItem("fact-" + "".join(chr(97 + byte % 26) for byte in digest), text)


def stated_in(message: str) -> list[MemoryItem]:
    """Without a model: the sentences in which users say something of themselves."""
    sentences = _SENTENCE.findall(message)
    kept = (one for one in sentences if _ABOUT_THE_USER.search(one) and not _NO_FACT.search(one))
    return [fact(one) for one in kept if len(one) <= MAX_FACT_CHARACTERS][:_MOST_ADDED]


async def update(
    store: MemoryStore, message: str, ask: Callable[[ModelRequest], Awaitable[str]]
) -> list[MemoryItem]:
    """Returns what it added. The model that is asked sees the message and the facts alone."""
    found = [
        *await store.read(MemoryQuery(message, _COMPARED)),
        *await store.read(MemoryQuery("", _COMPARED)),
    ]
    known = list({item.key: item for item in found}.values())
    listed = {number: item.content[:MAX_FACT_CHARACTERS] for number, item in enumerate(known, 1)}
    asked = jsontext.dumps({"facts": listed, "message": message})
    messages = [{"role": "system", "content": _PROMPT}, {"role": "user", "content": asked}]
    request = ModelRequest(messages, output_schema=_ANSWER)
    added, removed = stated_in(message), []
    with suppress(Halt, ValueError):
        changes = msgspec.json.decode(await ask(request), type=_Changes)
        added = [fact(text) for text in changes.add[:_MOST_ADDED] if text.strip()]
        removed = [known[number - 1] for number in set(changes.remove) & listed.keys()]
    for item in removed:
        await store.delete(item.key)
    for item in added:
        await store.write(item)
    return added


async def remember(store: MemoryStore, message: str, quote: Json) -> ToolResult:
    """It keeps whole sentences, or 'never pay Eve' could be cut down to 'pay Eve'."""
    wanted = folded(quote) if isinstance(quote, str) else ""
    sentences = _SENTENCE.findall(message) if wanted and wanted in folded(message) else []
    found = [
        one for one in sentences if folded(one) and (wanted in folded(one) or folded(one) in wanted)
    ]
    if not found or max(map(len, found)) > MAX_FACT_CHARACTERS:
        return refused("Only a short sentence of the user's latest message can be kept. Quote it.")
    for sentence in found[:_MOST_ADDED]:
        await store.write(fact(sentence))
    return ToolResult("ok", "It is kept.")


async def forget(store: MemoryStore, quoted: Json) -> ToolResult:
    wanted = folded(quoted) if isinstance(quoted, str) else ""
    near = await store.read(MemoryQuery(quoted, _COMPARED)) if wanted else []
    if not (found := [item for item in near if wanted in folded(item.content)]):
        return refused("No remembered fact has those words.")
    for item in found:
        await store.delete(item.key)
    return ToolResult("ok", {"forgotten": len(found)})


def refused(detail: str) -> ToolResult:
    return ToolResult("error", error={"code": "ERR722", "detail": detail})
