"""Keeps what an agent read masked, and restores the values when it saves that again."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from maf_gateway import bodies, forms, jsondata
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.audit.record import PiiFinding, value_fingerprint
from maf_gateway.call import Call
from maf_gateway.errors import Code, Refusal
from maf_gateway.inspection import alignment
from maf_gateway.inspection.finder import Finder
from maf_gateway.jsondata import Json
from maf_gateway.masking import RestoredValue, placeholder_of
from maf_gateway.policy.compile.restore import Source
from maf_gateway.state.reads import Read, Reads
from maf_gateway.stores import Stores
from maf_gateway.upstreams.echoes.filter import REDACTED
from maf_pii import Finding, ScanError
from maf_pii.restore.restorer import Restorer, TooLarge
from maf_pii.restore.search import masks_in

# A result may hold its document and more, but a write can hold no more than a request.
_RESULT_BYTES_A_REQUEST_BYTE = 2
_MEMORY_A_BYTE = 6
_MOST_SEARCHES = 100
_WORD = re.compile(r"\w+")


@dataclass(repr=False)
class _Attempt:
    source: Source
    read: Read
    original: Json
    arguments: Json
    result: Json
    restored: list[tuple[str, Finding]]
    masks_read: set[str] = field(default_factory=set)
    plain_text: set[str] = field(default_factory=set)
    masks_left: int = 0


class RoundTrips:
    def __init__(self, stores: Stores, finder: Finder) -> None:
        self.reads, self._finder = Reads(stores), finder
        self._fingerprints, self._clock = stores.fingerprints, stores.clock

    async def keep(self, call: Call, sources: Iterable[Source]) -> None:
        assert call.answer
        body, value = call.answer.body, call.result.value
        if len(body) > call.policy.limits.max_request_bytes * _RESULT_BYTES_A_REQUEST_BYTE:
            return
        scan = call.result_scan if call.tool.pii != "off" else None
        texts = await bodies.work_on(len(body), scan.texts_for, call.agent.level) if scan else []
        # Text that only looks like a mask must be known too, so that it can be saved again.
        if not texts and not await bodies.work_on(len(body), any, masks_in(value)):
            return
        arguments = (await call.body()).value
        for names in {source.read_names for source in sources}:
            others = {k: forms.as_text(v) for k, v in arguments.items() if k not in names}
            now, scope, has_echo = self._clock.time(), call.placeholder_scope, call.answer.has_echo
            read = Read(now, scope, others, body, call.output, texts, has_echo)
            key = self.reads.key(call, call.name, names, list(map(arguments.get, names)))
            await self.reads.keep(call, key, read)

    async def restore(self, call: Call) -> None:
        body, ticket = await call.body(), current_ticket()
        if not await bodies.work_on(body.size, any, masks_in(call.arguments)):
            return
        try:
            if attempt := await self._best_attempt(call):
                await self._require_still_masked(call, attempt)
                size = body.size + len(attempt.read.original)
                await bodies.work_on(size, self._apply, call, attempt)
        except TooLarge:
            detail = "With their real values, the arguments are too large."
            raise Refusal(Code.ERR723, detail) from None
        except (RecursionError, ScanError):
            raise Refusal(Code.ERR723, "The request cannot be scanned.") from None
        finally:
            ticket.release_decoding()
        await ticket.reserve(call.pii.added_bytes * _MEMORY_A_BYTE, seconds=0)

    async def _best_attempt(self, call: Call) -> _Attempt | None:
        """The newest read that accounts for every mask, or else the one that leaves fewest."""
        assert call.tool.restore
        found = []
        for source in call.tool.restore.sources:
            values = list(map(call.arguments.get, source.write_names))
            key = self.reads.key(call, source.read_tool, source.read_names, values)
            reads = await self.reads.find(call, key)
            found += [(source, read) for read in reads if _is_same_resource(call, source, read)]
        best, body = None, await call.body()
        for source, read in sorted(found, key=lambda pair: -pair[1].time):
            size = body.size + len(read.original)
            await current_ticket().reserve_to_decode(size, has_effect=False)
            attempt = await bodies.work_on(size, _attempt, call, source, read)
            if best is None or attempt.masks_left < best.masks_left:
                best = attempt
            if not best.masks_left:
                break
        return best

    async def _require_still_masked(self, call: Call, attempt: _Attempt) -> None:
        """An agent that renamed `password` to `note` could read the value on its next call."""
        size = len(attempt.read.original) + (await call.body()).size
        if not attempt.restored or attempt.result == attempt.original:
            return
        tool, values = call.policy.tools[attempt.source.read_tool], attempt.restored

        async def missed_in(result: Json) -> list[tuple[str, Finding]]:
            body, ner = bodies.Body(result, size), tool.pii == "ner"
            scan = await self._finder.scan(call.policy, body, tool.result_fields, None, ner=ner)
            return await bodies.work_on(size, _missed, values, scan.findings)

        if values := await missed_in(attempt.result):
            # A value that was masked because its call had met it elsewhere is no worse off.
            values = list({finding.text: (path, finding) for path, finding in values}.values())
            never_found = {finding.text for _, finding in await missed_in(attempt.original)}
            for path, finding in values:
                if finding.text not in never_found:
                    raise _would_be_exposed(path, self._named(attempt.read, finding)[1])

    def _apply(self, call: Call, attempt: _Attempt) -> None:
        pii, read, most = call.pii, attempt.read, call.policy.audit.max_findings
        pii.masks_read, pii.plain_text = attempt.masks_read, attempt.plain_text
        if not attempt.restored:
            return
        # A password such as "postgres" that was read in the clear elsewhere is not hidden now.
        seen = " ".join([read.masked.decode(), *(text.masked for text in read.texts)])
        words = set(_WORD.findall(seen.lower()))
        listed: dict[PiiFinding, RestoredValue] = {}
        for path, finding in attempt.restored:
            fingerprint, placeholder = self._named(read, finding)
            is_secret = finding.type == "secret"
            if not (is_secret and finding.text.lower() in words):
                pii.restored[placeholder] = finding.text
            pii.added_bytes += len(finding.text)
            if (found := PiiFinding(fingerprint, finding.type, path)) in listed:
                continue
            if len(listed) == most:
                call.record.lineage_partial = True
            else:
                value = None if is_secret else finding.text
                listed[found] = RestoredValue(path, finding.type, placeholder, value)
        call.record.restored, pii.restored_list = list(listed), list(listed.values())
        pii.as_sent, call.arguments = call.arguments, attempt.arguments

    def _named(self, read: Read, finding: Finding) -> tuple[str, str]:
        fingerprint = value_fingerprint(self._fingerprints, finding.type, finding.canonical)
        return fingerprint, placeholder_of(
            self._fingerprints, read.scope, finding.type, fingerprint
        )


def _is_same_resource(call: Call, source: Source, read: Read) -> bool:
    """Where the policy does not say which arguments name the resource, any of them may."""
    assert call.tool.restore
    sent = call.arguments
    return not call.tool.restore.is_inferred or all(
        forms.as_text(sent[name]) == text if name in sent else bool(source.read_names)
        for name, text in read.other_arguments.items()
    )


def _attempt(call: Call, source: Source, read: Read) -> _Attempt:
    original, masked = jsondata.decode(read.original), jsondata.decode(read.masked)
    literal = Counter(mask for _, mask in masks_in(original))
    if read.has_echo:
        del literal[REDACTED]
    masks_read = set(Counter(mask for _, mask in masks_in(masked)) - literal)

    def judged(arguments: Json, result: Json, restored: list[tuple[str, Finding]]) -> _Attempt:
        left = Counter(mask for _, mask in masks_in(arguments))
        plain = {m for m in left if m in literal and (m not in masks_read or left[m] <= literal[m])}
        count = sum(times for mask, times in left.items() if mask not in plain)
        return _Attempt(
            source, read, original, arguments, result, restored, masks_read, plain, count
        )

    best, same = judged(call.arguments, original, []), source.write_names
    for aligned in alignment.alignments(call.tool, call.arguments, masked, same):
        restorer = Restorer(read.texts, call.policy.limits.max_request_bytes)
        new = alignment.restored(restorer, aligned, call.arguments, original, masked, same)
        if len(restorer.restored) > len(best.restored):
            best = judged(*new, restorer.restored)
        if best.restored and not best.masks_left:
            break
    return best


def _missed(
    restored: Sequence[tuple[str, Finding]], findings: Collection[Finding]
) -> list[tuple[str, Finding]]:
    """The restored values that a scan has not found as often as they were put in."""
    secrets = Counter(finding.text for finding in findings if finding.type == "secret")
    every = Counter(finding.text for finding in findings)
    missed = []
    for path, finding in restored:
        found = secrets if finding.type == "secret" else every
        found[finding.text] -= 1
        if found[finding.text] < 0:
            missed.append((path, finding))
    # Words that were added after a value may now be masked along with it.
    longer = {
        is_secret: "\0".join(text for text, left in found.items() if left > 0)
        for is_secret, found in ((True, secrets), (False, every))
    }
    searched = islice(missed, _MOST_SEARCHES)
    missing = [pair for pair in searched if pair[1].text not in longer[pair[1].type == "secret"]]
    return missing + missed[_MOST_SEARCHES:]


def _would_be_exposed(path: str, placeholder: str) -> Refusal:
    detail = (
        f"Nothing was saved. After your edit, the value behind {placeholder} in '{path}' would no "
        "longer be recognised as confidential. Leave its line, and the name, label or heading "
        "that it stands under, as you read them."
    )
    errors = [{"field": path, "placeholder": placeholder}]
    return Refusal(Code.ERR725, detail, reason="a restored value would be exposed", errors=errors)
