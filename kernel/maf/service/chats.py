"""The service's routes for chat sessions. A session's name holds its user, so no other finds it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import suppress

import msgspec
from aiohttp import web

from maf import jsontext
from maf.agent.agent import Agent
from maf.agent.runtime import Resources
from maf.contracts import Document, Json, StreamEvent
from maf.errors import ConfigError, MafError, NotFound
from maf.service.http import CALLER, EVENT_STREAM, body_of, convert, reply, status_of

_LONGEST_NAME = 256
_OF_A_RESULT = ("status", "summary", "output", "error", "waiting_for", "trace_id", "usage")


class _Message(msgspec.Struct):
    message: str
    attachments: list[Document] = []


class _Resume(msgspec.Struct):
    wait_s: float = 0


class _Withdrawal(msgspec.Struct):
    approval_id: str | None = None


class ChatApi:
    def __init__(
        self, resources: Resources, agents: Mapping[str, Agent], applications: Collection[str]
    ) -> None:
        self._resources, self._agents, self._applications = resources, agents, applications

    def routes(self) -> list[web.RouteDef]:
        at = "/v1/agents/{agent}/sessions/{session}"
        return [
            web.post(f"{at}/messages", self._send),
            web.post(f"{at}/resume", self._resume),
            web.post(f"{at}/withdraw", self._withdraw),
        ]

    async def _send(self, request: web.Request) -> web.StreamResponse:
        (agent, session, user), body = (
            self._named(request),
            convert(_Message, await body_of(request)),
        )
        more: Json = {"session_id": session, "user": user, "attachments": body.attachments}
        return await _relay(
            request, agent.run_stream(body.message, user_token=_user_token(request), **more)
        )

    async def _resume(self, request: web.Request) -> web.StreamResponse:
        (agent, session, _), body = self._named(request), convert(_Resume, await body_of(request))
        token = _user_token(request)
        if body.wait_s:
            # Unlike a run that waits, this leaves the session free for the user's next message.
            await agent.wait(session, min(body.wait_s, 60), user_token=token)
        return await _relay(request, agent.resume_stream(session, user_token=token))

    async def _withdraw(self, request: web.Request) -> web.Response:
        (agent, session, _), body = (
            self._named(request),
            convert(_Withdrawal, await body_of(request)),
        )
        ids = await agent.withdraw(session, body.approval_id, user_token=_user_token(request))
        return reply({"withdrawn": ids})

    def _named(self, request: web.Request) -> tuple[Agent, str, str]:
        caller, name = request[CALLER], request.match_info["session"]
        user = request.headers.get("MAF-User", caller)
        if user != caller and caller not in self._applications:
            raise web.HTTPForbidden(reason="Only a caller in --application may name another user.")
        if (agent := self._agents.get(request.match_info["agent"])) is None:
            raise NotFound(f"The agents are: {', '.join(self._agents)}.")
        if not 0 < len(user) <= _LONGEST_NAME or len(name) > _LONGEST_NAME:
            raise ConfigError(f"A user's or a session's name has 1 to {_LONGEST_NAME} characters.")
        return agent, self._resources.keys.digest("chat", user, name), user


def _user_token(request: web.Request) -> str | None:
    return request.headers.get("MAF-User-Token", "").rpartition(" ")[2] or None


async def _relay(request: web.Request, events: AsyncIterator[StreamEvent]) -> web.StreamResponse:
    """The run goes on to its end if the client leaves, so that no write is cut off."""
    response = web.StreamResponse(headers=EVENT_STREAM | {"X-Accel-Buffering": "no"})

    async def write(name: str, data: Json) -> None:
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(
                b"event: %s\ndata: %s\n\n" % (name.encode(), jsontext.encode(data))
            )

    try:
        async for event in events:
            await write(event.type, _shown(event))
    except MafError as error:
        if not response.prepared:
            raise
        await write("error", {"status": status_of(error), "detail": str(error)})
    return response


def _shown(event: StreamEvent) -> Json:
    """A tool's result is for the agent, whose level may be above its user's."""
    if event.result:
        return {name: getattr(event.result, name) for name in _OF_A_RESULT}
    if event.call:
        status = {"status": event.tool_result.status} if event.tool_result else {}
        return {"id": event.call.id, "tool": event.call.name, **status}
    return {"text": event.text}
