"""One agent's sessions: a new message, resuming, and the calls that wait for a person."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from maf import jsontext
from maf.agent import context, loop
from maf.agent.gateway_client import unverified_claims
from maf.agent.live import LiveRun
from maf.agent.profile import Profile, with_delegates
from maf.agent.results import unmasked
from maf.agent.runtime import Resources
from maf.agent.scope import Scope, new_id
from maf.agent.session import Run, Session, State
from maf.agent.streaming import Stream
from maf.contracts import Document, Failure, Json, Listener, Result
from maf.errors import ConfigError, GatewayError, Halt, NotFound, SessionError
from maf.settings import DERIVE, scope_list

MAX_ATTACHMENTS = 32

# After these errors the gateway accepts no more calls in the task.
_TASK_ENDING_CODES = ("ERR711", "ERR712", "ERR742")
_TASK_ID = re.compile(r"[A-Za-z0-9_.:@/+=-]{1,128}")
_JWT = re.compile(r"[A-Za-z0-9_.=-]+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_REQUESTS_KEPT = 5
_PLACEHOLDERS_LAST_S = 86400
_WITHDRAWN = "The user withdrew this call, so it has not run."


@dataclass(frozen=True)
class Asked:
    message: str
    session_id: str | None = None
    user: str | None = None
    user_claims: Mapping[str, Json] | None = None
    task_id: str | None = None
    writes: Sequence[str] | None = None
    attachments: Sequence[Document | Path] = ()


@dataclass(repr=False)
class Chat:
    profile: Profile
    resources: Resources
    listener: Listener | None
    unmask: bool
    user_token: str | None = None
    wait_s: float = 0
    stream: Stream | None = None
    _since: float = field(default_factory=time.monotonic)

    async def load(self, session_id: str) -> Session | None:
        self._stored = self.resources.stored(Session, "session", self.profile.name, session_id)
        return await self._stored.load()

    async def send(self, asked: Asked) -> Result:
        run = Run(new_id(), new_id(), asked.message, from_user=True)
        run.attached = (
            await asyncio.to_thread(self._wrapped, asked.attachments) if asked.attachments else ""
        )
        if _SURROGATE.search(f"{asked.message}{asked.session_id}{asked.user}{run.attached}"):
            raise ConfigError("The text holds bytes that are not UTF-8.")
        if asked.task_id is not None and not _TASK_ID.fullmatch(asked.task_id):
            raise ConfigError("task_id has 1 to 128 letters, digits or any of _ . : @ / + = -")
        task_id = asked.task_id or unverified_claims(self.resources.gateway().token).get("task")
        session_id = asked.session_id or new_id()
        self._stored = self.resources.stored(Session, "session", self.profile.name, session_id)
        if not asked.session_id or (session := await self._stored.load()) is None:
            session = Session(session_id, asked.user, task_id or new_id(), run, user_claims={})
            session.signed_in_as = _subject(self.user_token)
        elif session.user != asked.user:
            raise SessionError("This session is another user's.")
        else:
            has_ended = session.run.failure and session.run.failure.code in _TASK_ENDING_CODES
            loop.begin_run(session, run)
            _move_on(session, task_id or (new_id() if has_ended else session.task_id))
        if session.user_claims is not None:
            session.user_claims = dict(asked.user_claims or {})
        scopes = [agent.writes for agent in with_delegates([self.profile]).values()]
        if DERIVE in scopes:
            session.requests = [*session.requests[1 - _REQUESTS_KEPT :], asked.message]
        if asked.writes is not None or scopes.count(None) < len(scopes):
            run.writes, run.scope_from = scope_list(asked.writes), session.requests
        return await self._run(session)

    async def resume(self, session: Session) -> Result:
        is_answered = session.state is State.WAITING_INPUT and session.run.answer is not None
        if is_answered and session.waiting_for:
            loop.begin_run(session, Run(new_id(), new_id(), ""))
        return await self._run(session)

    async def wait(self, session_id: str) -> bool:
        session = await self._require(session_id)
        scope, agents = self._scope(session), with_delegates([self.profile])
        waits = [wait for wait in session.waiting_for if "approval_id" in wait]
        try:
            while waits:
                for wait in waits:
                    client = await scope.client_for(agents[wait["agent"]])
                    if not await client.is_pending(wait["approval_id"]):
                        return True
                if not scope.wait_s:
                    break
                await client.until_decided(
                    [wait["approval_id"]], min(scope.wait_s, 60 if len(waits) == 1 else 1)
                )
        except Halt as halt:
            raise GatewayError(halt.failure) from None
        return False

    async def withdraw(self, session_id: str, approval_id: str | None) -> list[str]:
        session = await self._require(session_id)
        scope, agents, run = self._scope(session), with_delegates([self.profile]), session.run
        withdrawn: list[str] = []
        try:
            for pending in (p for p in (*session.held, *run.pending) if p.content is None):
                waits = [w for w in pending.waits or run.waiting_for if "approval_id" in w]
                if waits and approval_id in (None, *(wait["approval_id"] for wait in waits)):
                    for wait in waits:
                        await (await scope.client_for(agents[wait["agent"]])).withdraw(
                            wait["approval_id"]
                        )
                        withdrawn.append(wait["approval_id"])
                    pending.content, pending.waits = _WITHDRAWN, []
        except Halt as halt:
            if halt.failure.code == "ERR773":
                raise SessionError(f"{halt.failure.message} Resume the session.") from None
            raise GatewayError(halt.failure) from None
        finally:
            if withdrawn:
                left = [w for w in run.waiting_for if w.get("approval_id") not in withdrawn]
                if run.waiting_for and not left:
                    run.failure = Failure("WITHDRAWN", "Its held call was withdrawn.", True)
                run.waiting_for = left
                await self._stored.save(session)
        return withdrawn

    async def _require(self, session_id: str) -> Session:
        if session := await self.load(session_id):
            return session
        raise NotFound("There is no such session.")

    def _scope(self, session: Session) -> Scope:
        if session.signed_in_as != _subject(self.user_token):
            raise SessionError("Give a user_token of the user who began this session, if any did.")
        return Scope(
            self.resources,
            session.task_id,
            session.run.trace_id,
            self.listener,
            self._since + self.wait_s,
            is_shared=bool(self.profile.delegates),
            user=None if session.user_claims is None else session.user,
            user_claims=session.user_claims or {},
            user_token=self.user_token,
        )

    async def _run(self, session: Session) -> Result:
        scope, stream, session.active_at = self._scope(session), self.stream, time.time()
        scope.request = session.run.message if session.run.from_user else None
        if self.unmask:
            await scope.require_orchestrator()
            if stream:
                stream.unmask = scope.own_client().unmask
        path, emit = (self.profile.name,), stream.emit if stream else None
        try:
            result = await LiveRun(
                self.profile, scope, self._stored, session, path, emit
            ).run_until_stopped()
        except asyncio.CancelledError:
            if stream and session.state is not State.WAITING_INPUT:
                session.run.failure = Failure("CANCELLED", "Its stream was closed.", True)
                await self._stored.save(session)
            raise
        return await unmasked(self.profile, scope, result) if self.unmask else result

    def _wrapped(self, attachments: Sequence[Document | Path]) -> str:
        if len(attachments) > MAX_ATTACHMENTS:
            raise ConfigError(f"A message has at most {MAX_ATTACHMENTS} attachments.")
        room = self.profile.budget.working // 2 // len(attachments)
        documents = map(_document, attachments)
        return "\n\n".join(
            context.wrap_untrusted(f"document:{d.name}", d.text, room) for d in documents
        )


def _document(given: object) -> Document:
    if isinstance(given, Document):
        return given
    if not isinstance(given, Path):
        raise ConfigError("An attachment is a Document(name, text), or the Path of a text file.")
    try:
        return Document(given.name, given.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot attach {given} as UTF-8 text: {error}.") from None


def _move_on(session: Session, task_id: str) -> None:
    """Placeholders and held calls are a task's own, and the gateway forgets an idle task."""
    is_stale = time.time() - (session.active_at or time.time()) > _PLACEHOLDERS_LAST_S
    if task_id != session.task_id or is_stale:
        session.earlier = context.without_placeholders(session.earlier)
        session.messages = jsontext.loads(
            context.without_placeholders(jsontext.dumps(session.messages))
        )
    if task_id != session.task_id:
        for pending in session.held:
            pending.content, pending.waits = pending.content or "Its task has ended.", []
    session.task_id = task_id


def _subject(user_token: str | None) -> str | None:
    if user_token is None:
        return None
    claims = unverified_claims(user_token)
    if not (_JWT.fullmatch(user_token) and "sub" in claims):
        raise ConfigError("user_token is the user's OIDC token, without 'Bearer'.")
    return f"{claims.get('iss')} {claims['sub']}"
