"""Hands a call to whatever runs its tool."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from multidict import CIMultiDict
from yarl import URL

from maf_gateway import bodies, jsondata, media
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.call import Call, Kind, Sender
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.keys import Unreadable
from maf_gateway.logs import log
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.compile.remotes import McpTool
from maf_gateway.principal import Task
from maf_gateway.state.pins import Pins
from maf_gateway.state.workspaces import Workspaces
from maf_gateway.upstreams.answer import Answer, TransportError
from maf_gateway.upstreams.decoding import Decoder
from maf_gateway.upstreams.http import HttpUpstream
from maf_gateway.upstreams.mcp.exchange import Caller
from maf_gateway.upstreams.mcp.reading import read
from maf_gateway.upstreams.mcp.session import Forbidden
from maf_gateway.upstreams.mcp.upstream import McpUpstream
from maf_gateway.upstreams.mcp.user_sessions import UserSessions
from maf_gateway.upstreams.oauth import NoToken
from maf_gateway.upstreams.on_behalf_of import OnBehalfOf
from maf_gateway.upstreams.request import Framing, Request, build_request
from maf_gateway.upstreams.sandbox.command_line import build_command
from maf_gateway.upstreams.sandbox.egress import Egress
from maf_gateway.upstreams.sandbox.local import LocalUpstream
from maf_gateway.upstreams.sandbox.run import Run

_WATCH_S = 0.25
_NO_BODY = Framing(None)
# These differ between two tokens that give a user the same rights.
_OF_ONE_TOKEN = {"iat", "exp", "nbf", "jti"}


def _for_provider(call: Call, base: Endpoint) -> Request:
    async def on_headers(headers: Mapping[str, str], is_stream: bool) -> bool:
        call.reply_headers = headers
        return not (is_stream and call.on_stream) or await call.on_stream()

    target = call.prompt.target
    path, query = base.path[0].rstrip("/") + target.path, (base.own_query[0], target.query)
    endpoint = replace(
        base, method=target.method, path=(path,), own_query=("&".join(filter(None, query)),)
    )
    request = build_request(endpoint, call.arguments, None if target.method == "POST" else _NO_BODY)
    for name, value in target.headers:
        request.headers.setdefault(name, value)
    request.reads_failures, request.keeps_events, request.on_headers = True, False, on_headers
    return request


async def _open_session(call: Call, server: str, upstream: McpUpstream) -> Answer:
    """A server that turns one user away has not failed. If it has, sending the call will say so."""
    with suppress(TimeoutError, Unavailable):
        try:
            async with asyncio.timeout(call.tool.timeout_s):
                await upstream.session(call.policy, server)
        except Forbidden:
            detail = "The tool's server does not admit this user. Nothing was sent."
            raise Refusal(Code.ERR703, detail, reason="the server refused the user") from None
    return Answer()


def _wrong_route(call: Call) -> Refusal:
    if call.tool.runs_in_client:
        detail = "This tool runs in its caller, which must call it at /v1/client-tools."
    else:
        detail = "The gateway runs this tool. To run it yourself, the policy needs runs_in: client."
    return Refusal(Code.ERR721, detail, reason="it runs elsewhere")


class Dispatcher:
    def __init__(
        self,
        env: Environment,
        http: HttpUpstream,
        local: LocalUpstream,
        mcp: McpUpstream,
        pins: Pins,
        user_sessions: UserSessions,
        decoder: Decoder,
    ) -> None:
        self.user_sessions, self.decoder = user_sessions, decoder
        self.env, self.http, self.local, self.mcp, self.pins = env, http, local, mcp, pins
        self.workspaces = Workspaces(env.ledger, env.stores.keyring)

    def sender(self, call: Call) -> Sender:
        runs, endpoint = call.tool.runs, call.policy.user_endpoint(call.tool)
        client = endpoint.oauth if endpoint else None
        if client and client.exchanges_user_token and not call.signed_in:
            detail = "This tool needs the user's own token. Send it as MAF-User-Token."
            raise Refusal(Code.ERR703, detail, reason="no token of the user's")
        if call.tool.runs_in_client != (call.to_client is not None):
            raise _wrong_route(call)
        if call.tool.runs_in_client:
            return partial(self._ask_client, call)
        if isinstance(runs, Endpoint) and call.kind is Kind.MODEL:
            return partial(self._request, call, _for_provider(call, runs))
        if isinstance(runs, Endpoint):
            request = build_request(runs, call.arguments, call.framing, call.uploads)
            return partial(self._request, call, request)
        if isinstance(runs, McpTool):
            return partial(self._ask_server, call, runs)
        assert isinstance(runs, Program)
        self.local.require_sandbox(call.policy)
        return partial(self._execute, call, runs, build_command(runs, call.arguments))

    async def authorize(self, call: Call) -> None:
        """The credentials are cached, so the request that follows finds them."""
        endpoint = call.policy.user_endpoint(call.tool)
        assert endpoint
        is_mcp = isinstance(call.tool.runs, McpTool)
        request = (
            build_request(endpoint, {}) if is_mcp else Request(endpoint, URL(), CIMultiDict(), None)
        )
        request.names_resource, request.on_behalf_of = is_mcp, self._user_of(call)
        try:
            await self.http.authorizer.of(call.policy, request)
        except NoToken as error:
            self.env.revocations.require_live(call.token_refs)
            if error.is_refused:
                detail = "The issuer gives this user no token for this tool. Nothing was sent."
                raise Refusal(Code.ERR703, detail, reason="token exchange refused") from None
            detail = "The tool's issuer gave no token. Nothing was sent."
            raise Refusal(Code.ERR762, detail, reason="token exchange failed") from None
        if isinstance(runs := call.tool.runs, McpTool) and (user := request.on_behalf_of):
            opening = partial(_open_session, call, runs.server)
            await self.user_sessions.run(call.policy, runs.server, user, opening)

    def _user_of(self, call: Call) -> OnBehalfOf | None:
        if not ((user := call.user) and call.policy.user_endpoint(call.tool)):
            return None
        stores, revocations, refs = self.env.stores, self.env.revocations, call.token_refs
        signed = call.signed_in.claims if call.signed_in else {}
        lasting = [
            {name: value for name, value in claims.items() if name not in _OF_ONE_TOKEN}
            for claims in (user.claims, signed)
        ]
        return OnBehalfOf(
            key=stores.fingerprints.of("rights", user.key, data=jsondata.encode_sorted(lasting)),
            user_id=user.id,
            claims=user.claims,
            agent=call.agent.name,
            token=call.user_token if call.signed_in else None,
            keys=stores.keyring.current,
            is_revoked=lambda: revocations.covering(refs) is not None,
        )

    def _request(self, call: Call, request: Request) -> Awaitable[Answer]:
        request.on_behalf_of = self._user_of(call)
        if call.attempt:
            request.headers["Idempotency-Key"] = call.attempt.upstream_key
        if call.traceparent:
            request.headers["traceparent"] = call.traceparent.child(call.id)
        request.reads_failures |= call.framing is not None
        request.on_event = call.on_event
        send = self.http.send if call.kind is Kind.MODEL else self.http.call_tool
        return send(call.policy, call.tool, request)

    async def _ask_client(self, call: Call) -> Answer:
        """Once the caller may have been told, its silence says nothing of what it did."""
        tool, results, ticket = call.tool, self.env.client_results, current_ticket()
        assert call.to_client
        if ticket.has_left:
            return Answer(error=TransportError.BUSY)
        expected = (call.id, call.agent.name, tool.max_result_bytes, tool.timeout_s)
        with results.expecting(*expected) as token:
            key = call.attempt.upstream_key if call.attempt else call.id
            order = {"arguments": call.arguments, "idempotency_key": key, "result_token": token}
            try:
                async with asyncio.timeout(tool.timeout_s):
                    if not await call.to_client(order | {"timeout_s": tool.timeout_s}):
                        return Answer(error=TransportError.CUT_OFF, cause="the caller left")
                    status, data = await results.wait(call.id)
            except TimeoutError:
                return Answer(error=TransportError.TIMEOUT)
        if data is None:
            return Answer(status, error=TransportError.TOO_LARGE)
        await ticket.reserve_to_decode(len(data), has_effect=tool.effect != "read")
        given = (call.policy, tool, status, data, media.JSON, "utf-8")
        return await bodies.work_on(len(data), self.decoder.decode, *given)

    async def _ask_server(self, call: Call, pinned: McpTool) -> Answer:
        meta = {"idempotency-key": call.attempt.upstream_key} if call.attempt else {}
        if call.traceparent:
            meta["traceparent"] = call.traceparent.child(call.id)
        # A skill's steps and their undos must end, whatever becomes of its caller.
        caller = Caller(
            owner=(call.agent.name, call.task),
            may_cancel=call.parent is None,
            on_progress=call.on_progress,
            ask=call.on_question,
            modes=call.elicitation_modes,
        )
        policy, tool, arguments = call.policy, call.tool, call.arguments

        def ask(upstream: McpUpstream) -> Awaitable[Answer]:
            if pinned.kind == "tool":
                return upstream.send(policy, tool, pinned, arguments, meta, caller)
            return read(upstream, policy, tool, pinned, arguments, caller)

        if user := self._user_of(call):
            # A server may list other tools to each user, so a mismatch disables it for nobody else.
            return await self.user_sessions.run(policy, pinned.server, user, ask)
        answer = await ask(self.mcp)
        if answer.error is TransportError.CHANGED:
            with suppress(Unavailable):
                await self.pins.disable(call.policy, call.tool.name, pinned)
        return answer

    async def _execute(self, call: Call, program: Program, command: list[str]) -> Answer:
        tool, call.record.local = call.tool, True
        stdin = jsondata.encode(call.arguments)
        egress = Egress(tool.name, program.hosts, call.policy.outbound_proxy)
        keep = call.task is not None and tool.effect != "read"
        run = Run(program, command, stdin, b"", keep, tool.max_result_bytes, egress)
        try:
            if call.task and keep:
                return await self._change_workspace(call, call.task, run)
            if call.task:
                run.archive = (await self.workspaces.load(call.task)).archive
            return await self._run(call, run, tool.timeout_s)
        except Unreadable as error:
            log(logging.ERROR, "workspace_unreadable", call_id=call.id, cause=str(error))
            return Answer(error=TransportError.UNREACHABLE)
        except Unavailable:
            # Whether the workspace was saved is then as unknown as a dropped connection's effect.
            return Answer(error=TransportError.CUT_OFF if run.started else TransportError.BUSY)
        finally:
            call.record.hosts = sorted(egress.reached) or None

    async def _change_workspace(self, call: Call, task: Task, run: Run) -> Answer:
        old = await self.workspaces.load(task)
        run.archive = old.archive
        answer = await self._run(call, run, call.tool.timeout_s)
        if answer.status == 200 and run.new_archive not in (None, old.archive):
            saving = self.workspaces.saving(call, task, old, run.new_archive or b"")
            if not await self.env.ledger.commit(None, saving):
                return Answer(
                    error=TransportError.CUT_OFF if run.egress.reached else TransportError.ABORTED
                )
        return answer

    def _run(self, call: Call, run: Run, wait_s: float) -> Awaitable[Answer]:
        cut_off = partial(self._until_forbidden, call, run.program)
        return self.local.send(call.policy, call.tool, run, wait_s, cut_off)

    async def _until_forbidden(self, call: Call, program: Program) -> None:
        while True:
            await asyncio.sleep(_WATCH_S)
            tool = self.env.policy().tools.get(call.name)
            if not (tool and tool.spec.enabled) or self.env.kill_switches.is_disabled(call.name):
                return
            if not (isinstance(tool.runs, Program) and tool.runs.hosts >= program.hosts):
                return
            # An undo is the operator's call, and runs for a stopped agent and a closed task.
            if call.kind is not Kind.UNDO and (
                self.env.kill_switches.get("stopped", call.agent.name)
                or (call.task and await self.env.tasks.was_closed(call.task))
            ):
                return
