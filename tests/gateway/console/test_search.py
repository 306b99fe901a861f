import asyncio
import itertools
import random

from maf_gateway.audit.record import FACETS, own_action, term
from maf_gateway.keys import Keyring
from maf_gateway.stores.opening import open_stores
from tests.support.lab import SECRET


async def test_any_filters_find_what_reading_every_record_finds(stores):
    """Each facet has a common, a rare and an absent value, and some are common long ago."""
    chance, records = random.Random(1), []
    for number in range(4000):
        record = own_action("1", "demote")
        for facet in FACETS:
            usual = "common" if number < 3500 else "lately"
            setattr(record, facet, chance.choices([usual, "rare"], [50, 1])[0])
        records.append(record)
    filters = [(facet, value) for facet in FACETS for value in ("common", "rare", "absent")]
    searches = [[one] for one in filters] + chance.sample([*itertools.combinations(filters, 2)], 30)

    async with open_stores(stores, Keyring(SECRET)) as opened:
        await asyncio.gather(*(opened.ledger.commit(record.stored()) for record in records))
        for search in searches:
            wanted = [
                seq
                for seq, record in enumerate(records, 1)
                if all(getattr(record, facet) == value for facet, value in search)
            ]
            terms = [term(*pair) for pair in search]
            first = await opened.ledger.backend.search(terms, None, 5)
            second = await opened.ledger.backend.search(terms, first[-1][0], 5) if first else []
            assert [link.seq for _, link in first + second] == wanted[::-1][:10], search
