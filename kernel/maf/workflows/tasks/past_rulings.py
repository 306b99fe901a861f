"""Past rulings, masked, for the person who faces a like question. No code acts on them."""

from __future__ import annotations

import time
from contextlib import suppress

from maf import jsontext
from maf.agent.runtime import Resources
from maf.contracts import Json
from maf.errors import SessionError
from maf.masking import Masker
from maf.memory.terms import terms_in
from maf.stores.state import Slot
from maf.workflows.tasks.record import Ruling

KEPT = 200
SHOWN = 3

_KEPT_S = 365 * 86400


async def keep(resources: Resources, question: Json, ruling: Ruling) -> None:
    told = {"facts": question["facts"], "values": ruling.values, "note": ruling.note}
    precedent = Masker(resources.keys).value(told)
    precedent |= {"decision": ruling.decision, "by": ruling.by, "time": int(time.time())}
    slot = _slot(resources, question)
    while True:
        with suppress(SessionError):
            return await slot.save([precedent, *(await slot.load() or [])][:KEPT], _KEPT_S)


async def like(resources: Resources, question: Json) -> list[Json]:
    """Those on the same subject, with the most words in common first."""
    words = _words(Masker(resources.keys).value(question["facts"]))

    def distance(precedent: Json) -> float:
        other = _words(precedent["facts"])
        return 1 - len(words & other) / (len(words | other) or 1)

    return sorted(await _slot(resources, question).load() or [], key=distance)[:SHOWN]


def _slot(resources: Resources, question: Json) -> Slot[list[Json]]:
    return resources.slot(list[Json], "precedents", question["kind"], question["subject"])


def _words(facts: Json) -> set[str]:
    return set(terms_in(jsontext.dumps(facts)))
