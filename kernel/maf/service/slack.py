"""Slack's Events API as an entry to chat sessions."""

from __future__ import annotations

import asyncio
import hmac
import html
import logging
import re
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakValueDictionary

import aiohttp
import msgspec
from aiohttp import web

from maf.agent.agent import Agent
from maf.agent.runtime import Resources
from maf.contracts import Result, Status
from maf.errors import ConfigError, InUse, MafError, SessionError
from maf.service.http import SLACK_EVENTS, problem, reply

MAX_ANSWERING = 200

_FRESH_S = 300
_SEEN_S = 2 * 86400
_WAIT_S = 3600
_LONGEST_TEXT = 12_000
_MENTION = re.compile(r"\A\s*<@\w+>\s*")
_LINK = re.compile(r"<(?:mailto:|tel:)?([^<>|@#!][^<>|]*)(?:\|[^<>]*)?>")

_log = logging.getLogger("maf")


class _Event(msgspec.Struct):
    type: str
    user: Any = None
    text: str = ""
    channel: Any = None
    channel_type: str | None = None
    thread_ts: str | None = None
    subtype: str | None = None
    bot_id: str | None = None
    user_team: str | None = None

    @property
    def is_direct(self) -> bool:
        return self.type == "message" and self.channel_type == "im"


class _Delivery(msgspec.Struct):
    type: str
    challenge: str = ""
    team_id: str = ""
    event_id: str = ""
    event: _Event | None = None


@dataclass(repr=False)
class SlackEntry:
    resources: Resources
    agent: Agent
    signing_secret: str
    bot_token: str
    api_url: str
    _answering: set[asyncio.Task[None]] = field(default_factory=set)
    _waiting: dict[str, asyncio.Task[None]] = field(default_factory=dict)
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def routes(self) -> list[web.RouteDef]:
        return [web.post(SLACK_EVENTS, self._receive)]

    async def close(self) -> None:
        if self._answering:
            await asyncio.wait(self._answering, timeout=20)
        for task in (tasks := [*self._answering, *self._waiting.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive(self, request: web.Request) -> web.Response:
        """Slack wants its reply within three seconds, so the answer follows by its Web API."""
        if not self._is_signed(request, body := await request.read()):
            return problem(401, "The signature is wrong, or over five minutes old.")
        try:
            delivery = msgspec.json.decode(body, type=_Delivery)
        except (RecursionError, ValueError):
            raise ConfigError("The body is not an event of Slack's.") from None
        if delivery.type == "url_verification":
            return reply({"challenge": delivery.challenge})
        event = delivery.event
        if not (event and event.user) or event.bot_id or event.subtype:
            return reply({})
        # Someone from another workspace can reach a shared channel.
        is_own = event.user_team in (None, delivery.team_id)
        if not (is_own and (event.is_direct or event.type == "app_mention")):
            return reply({})
        if len(self._answering) >= MAX_ANSWERING:
            return problem(503, "Too many messages are being answered.")
        with suppress(InUse):  # Slack sends an event again if its reply was slow.
            await self.resources.stored(bool, "slack", delivery.event_id).save(True, _SEEN_S)
            self._answering.add(task := _started(self._answer(delivery.team_id, event)))
            task.add_done_callback(self._answering.discard)
        return reply({})

    def _is_signed(self, request: web.Request, body: bytes) -> bool:
        stamp = request.headers.get("X-Slack-Request-Timestamp", "")
        if not re.fullmatch(r"[0-9]{1,12}", stamp) or abs(time.time() - int(stamp)) > _FRESH_S:
            return False
        signed = b"v0:%s:%s" % (stamp.encode(), body)
        wanted = f"v0={hmac.digest(self.signing_secret.encode(), signed, 'sha256').hex()}"
        return hmac.compare_digest(ascii(wanted), ascii(request.headers.get("X-Slack-Signature")))

    async def _answer(self, team: str, event: _Event) -> None:
        user = f"slack:{team}:{event.user}"
        session = self.resources.keys.digest(
            "slack", user, str(event.channel), event.thread_ts or ""
        )
        text = html.unescape(_LINK.sub(r"\1", _MENTION.sub("", event.text)))
        async with self._locks.setdefault(session, asyncio.Lock()):
            try:
                result = await self.agent.run(text, session_id=session, user=user)
            except SessionError:
                # A process died during the last message, which must be answered first.
                await self._post(event, await self.agent.resume(session))
                result = await self.agent.run(text, session_id=session, user=user)
            await self._post(event, result)
        if result.waiting_for and session not in self._waiting:
            self._waiting[session] = task = _started(self._follow(session, event))
            task.add_done_callback(lambda _: self._waiting.pop(session))

    async def _follow(self, session: str, event: _Event) -> None:
        while await self.agent.wait(session, _WAIT_S):
            async with self._locks.setdefault(session, asyncio.Lock()):
                # The user's next message may have got there first.
                if await self.agent.wait(session, 0):
                    await self._post(event, result := await self.agent.resume(session))
                    if result.error:
                        return

    async def _post(self, event: _Event, result: Result) -> None:
        """In a channel, only its user sees the answer, which may draw on their memory."""
        text = result.summary if result.status is Status.COMPLETED else "That waits for approval."
        text = f"That failed ({result.error.code})." if result.error else text
        method = "chat.postMessage" if event.is_direct else "chat.postEphemeral"
        to = {"channel": event.channel} | ({} if event.is_direct else {"user": event.user})
        to |= {"thread_ts": event.thread_ts} if event.thread_ts else {}
        for start in range(0, len(text), _LONGEST_TEXT):
            # Escaped, it can mention nobody. With no preview, a planted link is not fetched.
            shown = {"text": html.escape(text[start : start + _LONGEST_TEXT], quote=False)}
            async with aiohttp.request(
                "POST",
                f"{self.api_url}/{method}",
                json=to | shown | {"unfurl_links": False, "unfurl_media": False},
                headers={"Authorization": f"Bearer {self.bot_token}"},
                timeout=aiohttp.ClientTimeout(30),
                allow_redirects=False,
            ) as response:
                if not (answer := await response.json(content_type=None)).get("ok"):
                    raise MafError(f"Slack answered {answer.get('error')!r}.")


def _started(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    async def logged() -> None:
        try:
            await work
        except Exception as error:
            # Only the kernel's own error messages are known to contain no user data.
            cause = error if isinstance(error, MafError) else type(error).__name__
            _log.error("A Slack message was not answered: %s", cause)

    return asyncio.create_task(logged())
