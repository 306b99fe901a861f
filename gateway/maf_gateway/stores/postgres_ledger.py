"""The shared ledger's database: PostgreSQL. A batch is one statement, and so one round trip."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from maf_gateway.stores.backend import PRUNED_COUNT, PRUNED_THROUGH, Entry, Link, Plan
from maf_gateway.stores.compression import Codec
from maf_gateway.stores.ledger import BROAD
from maf_gateway.stores.postgres import Connection
from maf_gateway.stores.postgres_feed import settled_rows
from maf_gateway.stores.postgres_primary import Database

_CALL_TIMEOUT_S = 4
_SEARCH_TIMEOUT_S = 60
_RECENT_RECORDS_A_HIT = 20
_FEW_HITS = 2000
# Only a commit that writes waits for the standby. One that merely checks must wait too, since what
# it saw may come from a commit whose own wait was cancelled. This entry has always expired.
_BARRIER = {"barrier": Entry(b"", 0)}

# Advisory locks cover keys that have no row yet. Taken in one order, they cannot deadlock, and
# none outlasts the statement, so a frozen replica holds nobody up.
# GIN gives its hits in no order, so a search reads them all. That suits a narrow term. The broad
# ones are indexed together, in a B-tree that gives the newest first.
MIGRATIONS = (
    """
    CREATE TABLE maf_format (version integer NOT NULL);
    INSERT INTO maf_format VALUES (0);
    CREATE TABLE maf_entries (
        key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, expires_at float8
    );
    CREATE INDEX maf_entries_by_expiry ON maf_entries (expires_at) WHERE expires_at IS NOT NULL;
    CREATE TABLE maf_audit (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, chain text COLLATE "C" NOT NULL,
        seq bigint NOT NULL, key_id text NOT NULL, mac bytea NOT NULL,
        terms text COLLATE "C" NOT NULL, body text NOT NULL, UNIQUE (chain, seq),
        broad text COLLATE "C" GENERATED ALWAYS AS (split_part(terms, ' c', 1)) STORED
    );
    CREATE INDEX maf_audit_by_broad_terms ON maf_audit (broad, id);
    CREATE INDEX maf_audit_by_narrow_term ON maf_audit
        USING gin (string_to_array(substr(terms, strpos(terms, ' c') + 1), ' '));

    CREATE FUNCTION maf_commit(
        moment float8, expected_keys text[], expected_values bytea[],
        new_keys text[], new_values bytea[], new_expiries float8[],
        chains text[], seqs bigint[], key_ids text[], macs bytea[], words text[], bodies bytea[]
    ) RETURNS SETOF text LANGUAGE plpgsql SET enable_seqscan = off AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(hash) FROM (
            SELECT DISTINCT hashtextextended(k, 0) AS hash
            FROM unnest(expected_keys || new_keys) AS k ORDER BY hash
        ) AS ordered;
        RETURN QUERY
            SELECT x.k FROM unnest(expected_keys, expected_values) AS x(k, v)
            WHERE x.v IS DISTINCT FROM (
                SELECT value FROM maf_entries
                WHERE key = x.k AND (expires_at IS NULL OR expires_at > moment)
            );
        IF FOUND THEN RETURN; END IF;
        DELETE FROM maf_entries WHERE key = ANY (ARRAY(
            SELECT k FROM unnest(new_keys, new_values) AS x(k, v) WHERE v IS NULL
        ));
        INSERT INTO maf_entries
            SELECT * FROM unnest(new_keys, new_values, new_expiries) AS x(k, v, e)
            WHERE v IS NOT NULL
            ON CONFLICT (key)
            DO UPDATE SET value = excluded.value, expires_at = excluded.expires_at;
        INSERT INTO maf_audit (chain, seq, key_id, mac, terms, body)
            SELECT c, s, k, m, w, convert_from(b, 'UTF8')
            FROM unnest(chains, seqs, key_ids, macs, words, bodies) AS x(c, s, k, m, w, b);
    END $$
    """,
    # New records go into `compressed`. A change of `body` to bytea would rewrite the whole table.
    """
    ALTER TABLE maf_audit ADD COLUMN compressed bytea, ALTER COLUMN body SET DEFAULT '';
    CREATE FUNCTION maf_commit_compressed(
        moment float8, expected_keys text[], expected_values bytea[],
        new_keys text[], new_values bytea[], new_expiries float8[],
        chains text[], seqs bigint[], key_ids text[], macs bytea[], words text[], bodies bytea[]
    ) RETURNS SETOF text LANGUAGE plpgsql AS $$
    BEGIN
        RETURN QUERY SELECT maf_commit(
            moment, expected_keys, expected_values, new_keys, new_values, new_expiries,
            '{}', '{}', '{}', '{}', '{}', '{}'
        );
        IF FOUND THEN RETURN; END IF;
        INSERT INTO maf_audit (chain, seq, key_id, mac, terms, compressed)
            SELECT * FROM unnest(chains, seqs, key_ids, macs, words, bodies);
    END $$
    """,
)

_COMMIT = "SELECT maf_commit_compressed($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"
_PLAIN_BODY = "convert_to(body, 'UTF8')"
_LIVE = "(expires_at IS NULL OR expires_at > $1)"
_LOCK_ID = "hashtextextended($1, 1)"
_PRUNE = """
    WITH gone AS (DELETE FROM maf_audit WHERE chain = $1 AND seq <= $2 RETURNING id)
    INSERT INTO maf_entries AS old (key, value)
        SELECT key, convert_to(total::text, 'UTF8')
        FROM (SELECT max(id) AS newest, count(*) FROM gone) AS step,
        LATERAL (VALUES ($3::text, newest), ($4::text, count)) AS totals(key, total) WHERE count > 0
    ON CONFLICT (key) DO UPDATE SET value = (
        SELECT convert_to((CASE old.key WHEN $3 THEN greatest(a, b) ELSE a + b END)::text, 'UTF8')
        FROM CAST(convert_from(old.value, 'UTF8') AS bigint) AS a,
        CAST(convert_from(excluded.value, 'UTF8') AS bigint) AS b
    )
"""

# Each of these gives the records among which a search's page lies. $1 is its terms, $2 its cursor
# and $3 its limit. MATERIALIZED, and the range on `broad`, leave the planner one index to use.
_RECENT = f"""
    SELECT id, terms FROM maf_audit WHERE id < $2::bigint
    ORDER BY id DESC LIMIT $3::integer * {_RECENT_RECORDS_A_HIT}
"""
_HITS = """
    WITH hits AS MATERIALIZED (
        SELECT id, terms FROM maf_audit
        WHERE string_to_array(substr(terms, strpos(terms, ' c') + 1), ' ') @> {}
    ) SELECT id, terms FROM hits
"""
_NEWEST_OF_EACH_COMBINATION = """
    WITH RECURSIVE found(words) AS (
        SELECT min(broad) FROM maf_audit UNION ALL
        SELECT (SELECT min(broad) FROM maf_audit WHERE broad > words)
        FROM found WHERE words IS NOT NULL
    ) SELECT id, words AS terms FROM found, LATERAL (
        SELECT id FROM maf_audit WHERE broad >= words AND (broad, id) < (words, $2::bigint)
        ORDER BY broad DESC, id DESC LIMIT $3::integer
    ) AS newest WHERE string_to_array(words, ' ') @> $1
"""


class PostgresLedger:
    def __init__(self, database: Database, version: int = len(MIGRATIONS)) -> None:
        """A command that only reads leaves an older `version` of the format as it is."""
        body = f"coalesce(compressed, {_PLAIN_BODY})" if version > 1 else _PLAIN_BODY
        self._link, self._codec = f"chain, seq, key_id, mac, terms, {body}", Codec()
        self._writer = Connection(database, _CALL_TIMEOUT_S)
        self._reader = Connection(database, _CALL_TIMEOUT_S)
        # An auditor's long search must not keep a call's lookups waiting.
        self._searcher = Connection(database, _SEARCH_TIMEOUT_S)
        self._follower = Connection(database, _CALL_TIMEOUT_S)

    async def commit(self, plan: Plan) -> set[str]:
        if not (plan.links or any(plan.entries.values())):
            plan = replace(plan, entries=plan.entries | _BARRIER)
        entries = plan.entries.values()
        links = [(*link[:-1], self._codec.compress(link.body)) for link in plan.links]
        differing = await self._writer.rows(
            _COMMIT,
            time.time(),
            list(plan.expected),
            list(plan.expected.values()),
            list(plan.entries),
            [entry and entry.value for entry in entries],
            [entry and entry.expires_at for entry in entries],
            *(zip(*links, strict=True) if links else [[]] * len(Link._fields)),
        )
        return {key for (key,) in differing}

    async def get(self, keys: Collection[str]) -> dict[str, bytes]:
        sql = f"SELECT key, value FROM maf_entries WHERE key = ANY ($2) AND {_LIVE}"
        return dict(await self._reader.rows(sql, time.time(), list(keys)))

    async def scan(self, prefix: str, after: str, limit: int) -> dict[str, bytes]:
        sql = f"SELECT key, value FROM maf_entries WHERE key > $2 AND key < $3 AND {_LIVE}"
        bounds = (max(prefix, after), prefix + "\x7f")
        rows = await self._reader.rows(f"{sql} ORDER BY key LIMIT $4", time.time(), *bounds, limit)
        return dict(rows)

    async def chains(self) -> list[str]:
        # Hops from one chain to the next in the index, where DISTINCT would read every record.
        sql = """
            WITH RECURSIVE found(name) AS (
                SELECT min(chain) FROM maf_audit UNION ALL
                SELECT (SELECT min(chain) FROM maf_audit WHERE chain > name)
                FROM found WHERE name IS NOT NULL
            ) SELECT name FROM found WHERE name IS NOT NULL
        """
        return [name for (name,) in await self._searcher.rows(sql)]

    async def links(self, chain: str, after: int, limit: int) -> list[Link]:
        sql = f"SELECT {self._link} FROM maf_audit WHERE chain = $1 AND seq > $2 ORDER BY seq"
        rows = await self._reader.rows(f"{sql} LIMIT $3", chain, after, limit)
        return [self._codec.link(row) for row in rows]

    async def search(
        self, terms: Sequence[str], before: int | None, limit: int
    ) -> list[tuple[int, Link]]:
        """The planner cannot tell a common term from a rare one, so each gets its own try."""
        asked = (list(terms), 2**63 - 1 if before is None else before, limit)
        if narrow := [term for term in terms if not term.startswith(BROAD)]:
            count = f"SELECT count(*) FROM ({_HITS.format('$1')} LIMIT {_FEW_HITS}) AS first"
            if (hits := await self._searcher.value(count, narrow)) < _FEW_HITS:
                return await self._page(_HITS.format("$4"), *asked, narrow) if hits else []
        if len(page := await self._page(_RECENT, *asked)) == limit or not terms:
            return page
        if narrow:
            return await self._page(_HITS.format("$4"), *asked, narrow)
        return await self._page(_NEWEST_OF_EACH_COMBINATION, *asked)

    async def _page(self, candidates: str, *values: object) -> list[tuple[int, Link]]:
        ids = (
            f"SELECT id FROM ({candidates}) AS candidates WHERE id < $2::bigint "
            "AND string_to_array(terms, ' ') @> $1 ORDER BY id DESC LIMIT $3::integer"
        )
        sql = f"SELECT id, {self._link} FROM maf_audit WHERE id = ANY (ARRAY({ids}))"
        rows = await self._searcher.rows(f"{sql} ORDER BY id DESC", *values)
        return [(row[0], self._codec.link(row[1:])) for row in rows]

    async def follow(self, first: int, limit: int) -> list[tuple[int, Link]]:
        rows = await settled_rows(self._follower, self._link, first, limit)
        return [(row[0], self._codec.link(row[1:])) for row in rows]

    async def prune(self, chain: str, through: int) -> None:
        await self._searcher.rows(_PRUNE, chain, through, PRUNED_THROUGH, PRUNED_COUNT)

    async def rewrite(self, links: Sequence[tuple[Link, Link]]) -> int:
        sql = """
            UPDATE maf_audit SET key_id = k, terms = new, body = '', compressed = b
            FROM unnest($1::text[], $2::bigint[], $3::text[], $4::text[], $5::text[], $6::bytea[])
                AS x(c, s, old, k, new, b)
            WHERE chain = c AND seq = s AND terms = old RETURNING 1
        """
        rows = [
            (old.chain, old.seq, old.terms, new.key_id, new.terms, self._codec.compress(new.body))
            for old, new in links
        ]
        return len(await self._searcher.rows(sql, *zip(*rows, strict=True))) if rows else 0

    async def expiry(self, key: str) -> float | None:
        rows = await self._reader.rows("SELECT expires_at FROM maf_entries WHERE key = $1", key)
        return rows[0][0] if rows else None

    async def compact(self) -> bool:
        return False  # Only VACUUM FULL rewrites the files, and it would stop every call.

    async def sweep(self) -> int:
        expired = "SELECT key FROM maf_entries WHERE expires_at <= $1"
        sql = (
            "DELETE FROM maf_entries WHERE key = ANY "
            f"(ARRAY({expired} LIMIT 1000 FOR UPDATE SKIP LOCKED)) RETURNING 1"
        )
        return len(await self._searcher.rows(sql, time.time()))

    async def hold(self, name: str) -> bool:
        if await self._writer.value(f"SELECT pg_try_advisory_lock({_LOCK_ID})", name):
            self._writer.held.add(name)
        return self.holds(name)

    def holds(self, name: str) -> bool:
        return name in self._writer.held

    async def is_held(self, name: str) -> bool:
        sql = f"SELECT pg_try_advisory_xact_lock_shared({_LOCK_ID})"
        return not await self._reader.value(sql, name)

    async def clock(self) -> float:
        return float(await self._reader.value("SELECT extract(epoch FROM clock_timestamp())"))

    async def close(self) -> None:
        for connection in (self._follower, self._searcher, self._reader, self._writer):
            connection.close()
