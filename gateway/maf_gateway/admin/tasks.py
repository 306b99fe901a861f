"""Opening a task for several agents, and closing it."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import Annotated

import msgspec

from maf_gateway import jsondata
from maf_gateway.admin.rollback import Rollback
from maf_gateway.admin.scopes import ScopeService, Writes, tools_in
from maf_gateway.bodies import Body
from maf_gateway.call import Call, Outcome
from maf_gateway.checks.authenticate import authenticate
from maf_gateway.checks.kill_switch import agent_enabled
from maf_gateway.checks.task import close_task
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.state.tasks import CLOSED_FOR_S
from maf_gateway.tokens import MAX_USER_ID, Role, UserClaims

MAX_REQUEST_BYTES = 16 * 1024
MAX_USER_BYTES = 8 * 1024


class _User(msgspec.Struct, forbid_unknown_fields=True):
    id: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_USER_ID)]
    claims: dict[str, Json] = {}


class _OpenRequest(msgspec.Struct, forbid_unknown_fields=True):
    agents: Annotated[list[str], msgspec.Meta(min_length=1, max_length=256)]
    task_id: str | None = None
    ttl_s: Annotated[float, msgspec.Meta(gt=0)] | None = None
    request: Json = None
    user: _User | None = None
    writes: Writes | None = None


class _CloseRequest(msgspec.Struct, forbid_unknown_fields=True):
    compensate: bool = False


@dataclass(frozen=True)
class TaskService:
    env: Environment

    async def open_task(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._open)

    async def close_task(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._close)

    async def _open(self, call: Call) -> bytes:
        if self.env.tokens.is_agents(call.token):
            return await ScopeService(self.env).narrow(call)
        call.record.action = "open_task"
        orchestrator = self.env.handler.identify_operator(call, Role.ORCHESTRATOR)
        opening = await call.body_as(_OpenRequest)
        for index, name in enumerate(opening.agents):
            if name not in call.policy.agents:
                raise Refusal(Code.ERR721, f"agents[{index}] is not an agent in the policy.")
        task_id = secrets.token_hex(16) if opening.task_id is None else opening.task_id
        task = self.env.tasks.named(task_id, None)
        stated = UserClaims(opening.user.id, opening.user.claims) if opening.user else None
        if len(jsondata.encode(opening.user)) > MAX_USER_BYTES:
            raise Refusal(Code.ERR723, f"'user' is over {MAX_USER_BYTES} bytes.")
        user = self.env.users.named(call.policy, stated) if stated else None
        call.act_as(call.principal._replace(task=task, user=user))
        writes = None if opening.writes is None else tools_in(call, opening.writes)
        if len(jsondata.encode(request := opening.request)) > MAX_REQUEST_BYTES:
            raise Refusal(Code.ERR723, f"'request' is over {MAX_REQUEST_BYTES} bytes.")
        await self.env.tasks.require_never_closed(task)
        await self.env.users.bind(task, user)
        # No token may outlive the record that its task was closed.
        seconds = min(opening.ttl_s or CLOSED_FOR_S, call.policy.task.ttl_s, CLOSED_FOR_S)
        terms = call.record.arguments = {"agents": opening.agents, "ttl_s": seconds}
        if writes is not None:
            call.record.writes = writes
            await self.env.scopes.state(task, writes)
        if request is not None:
            said = Body(terms | {"request": request}, (await call.body()).size)
            await self.env.inspector.scan_request(call, said, None, {}, ner=True)
            await self.env.trusted_values.note_request(call.policy, task, request)
        tokens = {
            name: self.env.tokens.for_agent(name, seconds, task_id, stated, orchestrator.refs)
            for name in opening.agents
        }
        return jsondata.encode({"task_id": task_id, "tokens": tokens, "ttl_s": seconds})

    async def _close(self, call: Call) -> bytes:
        """An orchestrator closes a shared task; an agent closes one that it made up itself."""
        call.record.action = "close_task"
        if self.env.tokens.is_operators(call.token):
            self.env.handler.identify_operator(call, Role.ORCHESTRATOR)
            call.act_as(
                call.principal._replace(task=self.env.tasks.named(call.task_id or "", None))
            )
        else:
            await authenticate(call, self.env)
            await agent_enabled(call, self.env)
        if call.task is None or (call.task.shared and not call.principal.operator):
            raise Refusal(Code.ERR771, "A shared task is closed by an orchestrator.")
        compensate = (await call.body_as(_CloseRequest)).compensate
        if compensate and not call.principal.operator:
            # An undo is a change that no rule judges and no person approves.
            raise Refusal(Code.ERR771, "Compensation is for an orchestrator to ask.")
        await close_task(self.env, call.task)
        reply: dict[str, object] = {"task_id": call.task_id, "status": "closed"}
        if compensate:
            reply["compensation"] = await Rollback(self.env).compensate(call, call.task)
        return jsondata.encode(reply)
