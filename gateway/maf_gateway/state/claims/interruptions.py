"""When retries could not get an outcome. Such time does not count against the retry window.

A replica notes each retryable refusal of a write, for that agent and tool. It notes for everyone a
gap in its own heartbeat, and at start-up the time since the replicas before it were last ready.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from maf_gateway.call import Call, Kind
from maf_gateway.claim import KEY_KEPT_S, RETRY_WINDOW_S, Delivery
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.stores import Stores
from maf_gateway.stores.ledger import Change
from maf_gateway.tokens import Tokens

BEAT_S = 0.5

_LONGEST_GAP_S = 5
# While other replicas serve, one that stopped longer ago than this was removed, not restarted.
_LONGEST_RESTART_S = 600
_SPANS_KEPT = 32
_UPTIME = "uptime/"
_EVERYONE = "interrupted/all"

Span = tuple[float, float]


class _Uptime(msgspec.Struct, frozen=True):
    ready_at: float
    stopped: bool = False
    replaced_at: float | None = None


_decode_uptime = msgspec.msgpack.Decoder(_Uptime).decode
_decode_spans = msgspec.msgpack.Decoder(list[Span]).decode
_encode = msgspec.msgpack.encode


class Interruptions:
    def __init__(self, stores: Stores, tokens: Tokens) -> None:
        self._stores, self._ledger, self._clock = stores, stores.ledger, stores.clock
        self._tokens = tokens
        self._unsaved: dict[str, list[Span]] = {}
        self._ready_at: float | None = None
        """None until `start`, which an offline run never calls."""
        self._beat_due = 0.0
        self._beating = asyncio.Lock()

    def note_refusal(self, call: Call, refusal: Refusal) -> None:
        """Notes a refusal that may have kept a blind retry from its replay."""
        tool = call.policy.tools.get(call.name)
        if (
            call.kind is not Kind.TOOL
            or call.idempotency_key
            or refusal.code.disposition != "retry"
            or (tool and tool.effect == "read")
            or (call.attempt and refusal.code not in (Code.ERR733, Code.ERR765))
        ):
            return
        with suppress(Refusal, Unavailable):
            # Admission can refuse a call before its agent or its tool is known.
            agent = call.agent.name or self._tokens.agent(call.token)[0]
            if agent in call.policy.agents:
                now = self._clock.time()
                span = now - call.elapsed_ms / 1000, now
                self._note(self._key(agent, tool.name if tool else ""), span)

    async def window_end(self, call: Call, delivery: Delivery) -> float:
        """Each interruption that begins within the window starts it afresh when it ends."""
        if self._ready_at is not None:
            await self.beat()
        keys = _EVERYONE, self._key(call.agent.name, ""), self._key(call.agent.name, call.name)
        stored = await asyncio.gather(*map(self._ledger.get, keys))
        spans = [span for entry in stored if entry for span in _decode_spans(entry)]
        if uptime := await self._uptime(delivery.replica):
            # The caller may know no address but that of the replica that answered it.
            now = self._clock.time()
            if uptime.replaced_at or (
                now - uptime.ready_at > _LONGEST_GAP_S and not uptime.stopped
            ):
                spans.append((uptime.ready_at, uptime.replaced_at or now))
        end = delivery.window_end
        for since, until in sorted(spans):
            if since < end:
                end = max(end, until + RETRY_WINDOW_S)
        return end

    async def died_during(self, delivery: Delivery) -> bool:
        """True if its replica may have died between storing the outcome and sending the reply."""
        if delivery.replica == self._ledger.replica:
            return False
        uptime = await self._uptime(delivery.replica)
        silent = uptime is not None and uptime.ready_at < delivery.time
        return silent and not await self._ledger.is_running(delivery.replica)

    async def start(self) -> None:
        now, changes = self._clock.time(), []
        last_seen, alone = [], True
        async for key, stored in self._ledger.scan(_UPTIME):
            if (uptime := _decode_uptime(stored)).replaced_at:
                continue
            if await self._ledger.is_running(key.removeprefix(_UPTIME)):
                alone = False
                continue
            last_seen.append(uptime.ready_at)
            replaced = _encode(replace(uptime, replaced_at=now))
            changes.append(Change(key, stored, replaced, now + KEY_KEPT_S))
        for ready_at in last_seen:
            if now - ready_at < _LONGEST_RESTART_S or (alone and ready_at == max(last_seen)):
                self._note(_EVERYONE, (ready_at, now))
        self._ready_at, self._beat_due = now, time.monotonic() + _LONGEST_GAP_S
        # The spans come first, so that a crash here leaves them for the next replica to note.
        await self.beat()
        await asyncio.gather(*(self._ledger.commit(None, [change]) for change in changes))

    async def beat(self, *, stopped: bool = False) -> None:
        """Saves what has been noted, and that this replica is ready, if it is."""
        async with self._beating:
            assert self._ready_at is not None
            now, ready = self._clock.time(), not self._stores.down
            late, due = time.monotonic() > self._beat_due, time.monotonic() + _LONGEST_GAP_S
            # Until a beat lands, the next one counts as late.
            self._beat_due = 0
            if ready and late:
                self._note(_EVERYONE, (self._ready_at, now))
            await asyncio.gather(*map(self._save, list(self._unsaved)))
            if ready:
                key, uptime = _UPTIME + self._ledger.replica, _encode(_Uptime(now, stopped))
                await self._ledger.commit(None, [Change.put(key, uptime, now + KEY_KEPT_S)])
                self._ready_at, self._beat_due = now, due

    async def stop(self) -> None:
        with suppress(Unavailable):
            await self.beat(stopped=True)

    def _note(self, key: str, span: Span) -> None:
        self._unsaved[key] = _merged([*self._unsaved.get(key, ()), span])

    async def _save(self, key: str) -> None:
        while spans := self._unsaved.get(key):
            stored = await self._ledger.get(key)
            merged = _encode(_merged([*(_decode_spans(stored) if stored else ()), *spans]))
            change = Change(key, stored, merged, self._clock.time() + KEY_KEPT_S)
            if await self._ledger.commit(None, [change]):
                if self._unsaved.get(key) is spans:
                    del self._unsaved[key]
                return

    async def _uptime(self, replica: str) -> _Uptime | None:
        stored = await self._ledger.get(_UPTIME + replica)
        return _decode_uptime(stored) if stored else None

    def _key(self, agent: str, tool: str) -> str:
        return f"interrupted/{self._stores.fingerprints.of('interrupted', agent, tool)}"


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Spans that are less than a window apart extend it exactly as one span would."""
    merged: list[Span] = []
    for since, until in sorted(spans):
        if merged and since < merged[-1][1] + RETRY_WINDOW_S:
            merged[-1] = merged[-1][0], max(until, merged[-1][1])
        else:
            merged.append((since, until))
    return merged[-_SPANS_KEPT:]
