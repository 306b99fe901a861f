"""Runs a local tool, and tells its outcome as an HTTP tool's would be told."""

from __future__ import annotations

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from maf_gateway import bodies, media
from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.tickets import CallerLeft, current_ticket
from maf_gateway.errors import SetupError, tool_disabled
from maf_gateway.logs import log
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.model import Policy, Tool
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.sandbox.grants import Grants
from maf_gateway.upstreams.sandbox.jail import Jail
from maf_gateway.upstreams.sandbox.run import Run

_STDERR_SHOWN = 4096
_REFUSED, _FAILED = 422, 500


class _Prepared(NamedTuple):
    jail: Jail
    error: str | None


def has_local_tools(policy: Policy) -> bool:
    return any(isinstance(tool.runs, Program) for tool in policy.upstreams)


class LocalUpstream:
    def __init__(self, decoder: Decoder, state: Path, private: Iterable[Path]) -> None:
        self._decoder = decoder
        self._state = state
        self._private = list(private)
        self._prepared: WeakKeyDictionary[Policy, _Prepared] = WeakKeyDictionary()
        self._places = FairPool(0)

    def prepare(self, policy: Policy) -> None:
        if has_local_tools(policy):
            grants = Grants.of(policy, self._state, self._private)
            if forbidden := grants.forbidden():
                raise SetupError("\n".join(forbidden))
            jail = Jail(grants)
            if error := jail.error():
                log(logging.ERROR, "sandbox_unavailable", cause=error)
            self._prepared[policy] = _Prepared(jail, error)

    def require_sandbox(self, policy: Policy) -> Jail:
        if self._prepared[policy].error:
            raise tool_disabled("there is no working sandbox; run: maf-gateway doctor")
        return self._prepared[policy].jail

    async def send(
        self,
        policy: Policy,
        tool: Tool,
        run: Run,
        wait_s: float,
        cut_off: Callable[[], Awaitable[None]],
    ) -> Answer:
        """The tool is killed as soon as `cut_off` returns."""
        jail, places, ticket = self._prepared[policy].jail, self._places, current_ticket()
        places.resize(policy.limits.max_sandboxes, is_shared=policy.is_shared)
        try:
            with ticket.interruptible():
                has_place = await places.take(ticket.owner, 1, wait_s)
        except CallerLeft:
            has_place = False
        if not has_place:
            return Answer(error=TransportError.BUSY)
        running, watching = (
            asyncio.ensure_future(run.execute(jail)),
            asyncio.ensure_future(cut_off()),
        )
        try:
            await asyncio.wait(
                [running, watching], timeout=tool.timeout_s, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            running.cancel()
            watching.cancel()
            try:
                with ticket.uninterrupted():
                    ending, _ = await asyncio.gather(running, watching, return_exceptions=True)
            finally:
                places.give_back(ticket.owner)

        if isinstance(ending, bodies.TooLarge):
            return Answer(200, error=TransportError.TOO_LARGE)
        if not run.started and not isinstance(ending, asyncio.CancelledError):
            log(logging.ERROR, "sandbox_failed", ending, tool=tool.name)
            return Answer(error=TransportError.UNREACHABLE)
        if ending or run.status is None:
            return Answer(
                error=TransportError.TIMEOUT if run.egress.reached else TransportError.ABORTED
            )
        if not await bodies.room_for_result(len(run.stdout), has_effect=tool.effect != "read"):
            return Answer(200, error=TransportError.TOO_LARGE)
        return await bodies.work_on(len(run.stdout), self._answer, policy, tool, run, run.status)

    def _answer(self, policy: Policy, tool: Tool, run: Run, status: int) -> Answer:
        if status == 0 and run.new_archive is not None:
            printed = media.JSON if run.program.prints_json else "text/plain"
            return self._decoder.decode(policy, tool, 200, bytes(run.stdout), printed, "utf-8")
        if run.egress.reached and tool.effect != "read":
            return Answer(_FAILED)  # It may have acted before it failed.
        # Whole lines, since a value that is cut in two would not be recognised and masked.
        start = run.stderr.rfind(b"\n", 0, max(len(run.stderr) - _STDERR_SHOWN, 0)) + 1
        stderr = run.stderr[start:]
        failure = {"exit_code": status, "stderr": stderr.decode(errors="replace")}
        if status == 0:
            failure["error"] = "the workspace is past its limit, or holds a file that is unreadable"
        elif -status in signal.valid_signals():
            failure["error"] = signal.strsignal(-status)
        return self._decoder.clean(policy, _REFUSED, failure)
