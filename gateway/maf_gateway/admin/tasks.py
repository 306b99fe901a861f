"""Opening a task for several agents, and closing it."""

from __future__ import annotations

import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import msgspec

from maf_gateway import jsondata
from maf_gateway.admin.rollback import Rollback
from maf_gateway.call import Call, Outcome, Task
from maf_gateway.controls import grants
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.jsondata import Json
from maf_gateway.pipeline.checkpoints import Inspector
from maf_gateway.pipeline.desk import RequestHandler
from maf_gateway.pipeline.provenance import MAX_REQUEST_BYTES, Provenance
from maf_gateway.state.tasks import CLOSED_FOR_S, Tasks
from maf_gateway.state.vault import Vault
from maf_gateway.tokens import Role, Tokens


class _Opening(msgspec.Struct, forbid_unknown_fields=True):
    agents: Annotated[list[str], msgspec.Meta(min_length=1, max_length=256)]
    task_id: str | None = None
    ttl_s: Annotated[float, msgspec.Meta(gt=0)] | None = None
    request: Json = None


class _Closing(msgspec.Struct, forbid_unknown_fields=True):
    compensate: bool = False


@dataclass(frozen=True)
class TaskService:
    handler: RequestHandler
    tokens: Tokens
    tasks: Tasks
    vault: Vault
    checkpoints: Inspector
    provenance: Provenance
    rollback: Rollback

    async def open_task(self, call: Call) -> Outcome:
        return await self.handler.handle(call, "action", self._open)

    async def close_task(self, call: Call) -> Outcome:
        return await self.handler.handle(call, "action", self._close)

    async def close(self, task: Task) -> None:
        await self.tasks.close(task)
        await self.vault.empty(task)
        await self.provenance.vouchers.empty(task)

    async def stop_for_invented_tool(self, call: Call) -> Refusal:
        if call.task:
            # Were this to end as ERR765, the agent would be told to retry, not to stop.
            with suppress(Unavailable):
                await self.close(call.task)
                return grants.unregistered(closed_task=True)
        return grants.unregistered(closed_task=False)

    async def _open(self, call: Call) -> bytes:
        call.record.action = "open_task"
        self.handler.identify_operator(call, Role.ORCHESTRATOR)
        opening = await call.body_as(_Opening)
        for index, name in enumerate(opening.agents):
            if name not in call.policy.agents:
                raise Refusal(Code.ERR721, f"agents[{index}] is not an agent in the policy.")
        task_id = secrets.token_hex(16) if opening.task_id is None else opening.task_id
        task = self.tasks.named(task_id, None)
        call.join(task)
        await self.tasks.require_never_closed(task)
        # No token may outlive the record that its task was closed.
        seconds = min(opening.ttl_s or CLOSED_FOR_S, call.policy.task.ttl_s, CLOSED_FOR_S)
        terms = call.record.arguments = {"agents": opening.agents, "ttl_s": seconds}
        if (request := opening.request) is not None:
            if len(jsondata.encode(request)) > MAX_REQUEST_BYTES:
                raise Refusal(Code.ERR723, f"'request' is over {MAX_REQUEST_BYTES} bytes.")
            await self.checkpoints.note_opening(call, terms | {"request": request})
            await self.provenance.note_request(call, task, request)
        tokens = {name: self.tokens.for_agent(name, seconds, task_id) for name in opening.agents}
        return jsondata.encode({"task_id": task_id, "tokens": tokens, "ttl_s": seconds})

    async def _close(self, call: Call) -> bytes:
        """An orchestrator closes a shared task; an agent closes one that it made up itself."""
        call.record.action = "close_task"
        if self.tokens.is_operators(call.token):
            self.handler.identify_operator(call, Role.ORCHESTRATOR)
            call.join(self.tasks.named(call.task_id or "", None))
        else:
            self.handler.identify_agent(call)
        if call.task is None or (call.task.shared and not call.record.operator):
            raise Refusal(Code.ERR771, "A shared task is closed by an orchestrator.")
        compensate = (await call.body_as(_Closing)).compensate
        if compensate and not call.record.operator:
            # An undo is a change that no rule judges and no person approves.
            raise Refusal(Code.ERR771, "Compensation is for an orchestrator to ask.")
        await self.close(call.task)
        reply: dict[str, object] = {"task_id": call.task_id, "status": "closed"}
        if compensate:
            reply["compensation"] = await self.rollback.compensate(call, call.task)
        return jsondata.encode(reply)
