"""Masked past rulings, shown as `precedents` with a similar question. No code acts on them."""

from __future__ import annotations

import time
from contextlib import suppress

from maf import jsontext
from maf.agent.runtime import Resources
from maf.contracts import Json
from maf.errors import SessionError
from maf.masking import Masker
from maf.memory.terms import search_terms
from maf.stores.state import StoredValue
from maf.workflows.tasks.record import Ruling

MAX_KEPT = 200
MAX_SHOWN = 3

_RETENTION_S = 365 * 86400


async def save(resources: Resources, question: Json, ruling: Ruling) -> None:
    details = {"facts": question["facts"], "values": ruling.values, "note": ruling.note}
    past = Masker(resources.keys).value(details)
    past |= {"decision": ruling.decision, "by": ruling.by, "time": int(time.time())}
    stored = _stored(resources, question)
    while True:
        with suppress(SessionError):
            return await stored.save([past, *(await stored.load() or [])][:MAX_KEPT], _RETENTION_S)


async def most_similar(resources: Resources, question: Json) -> list[Json]:
    """Return past rulings on the same subject, ranked by the words that they share with it."""
    words = _words(Masker(resources.keys).value(question["facts"]))

    def distance(past: Json) -> float:
        other = _words(past["facts"])
        return 1 - len(words & other) / (len(words | other) or 1)

    return sorted(await _stored(resources, question).load() or [], key=distance)[:MAX_SHOWN]


def _stored(resources: Resources, question: Json) -> StoredValue[list[Json]]:
    return resources.stored(list[Json], "precedents", question["kind"], question["subject"])


def _words(facts: Json) -> set[str]:
    return set(search_terms(jsontext.dumps(facts)))
