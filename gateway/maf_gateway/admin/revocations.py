"""Revokes one token, or all that an agent, an operator or an end user has had until now."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from maf_gateway import jsondata
from maf_gateway.admin.approvals import Note
from maf_gateway.audit.record import now
from maf_gateway.call import Call, Outcome
from maf_gateway.environment import Environment
from maf_gateway.errors import Code, Refusal, Unavailable
from maf_gateway.identity.issuers import Issuers
from maf_gateway.state.revocations import FORMAT_VERSION, Revocation
from maf_gateway.tokens import MAX_USER_ID, RefKind, Role, token_id

_KINDS: tuple[RefKind, ...] = ("token", "agent", "operator", "user")
_USAGE = "Give one of 'token', 'agent', 'operator' and 'user' as text, and perhaps a 'reason'."


class _Request(Note):
    token: str | None = None
    agent: str | None = None
    operator: str | None = None
    user: str | None = None


@dataclass(frozen=True)
class RevocationService:
    env: Environment
    issuers: Issuers

    async def revoke(self, call: Call) -> Outcome:
        return await self.env.handler.handle(call, self._revoke)

    async def page(self, after: str, limit: int) -> list[dict[str, Any]]:
        """Oldest first."""
        if not (after or "0").isdigit() or len(after) > 12:
            raise Refusal(Code.ERR721, "'after' is an earlier page's 'next'.")
        page = []
        async for entry in self.env.revocations.after(int(after or 0)):
            page.append(_shown(entry))
            if len(page) == limit:
                break
        return page

    async def _revoke(self, call: Call) -> bytes:
        env, revocations, call.record.action = self.env, self.env.revocations, "revoke"
        by = env.handler.identify_operator(call, Role.ADMIN).name
        asked = await _read(call)
        given = [(kind, value) for kind in _KINDS if (value := getattr(asked, kind)) is not None]
        if len(given) != 1 or not given[0][1].strip():
            raise Refusal(Code.ERR721, _USAGE)
        ((kind, name),), reason = given, asked.reason
        if kind == "token":
            # A terminal may have wrapped the token, or it may be copied from a header.
            token = "".join(word for word in name.split() if word.lower() != "bearer")
            name, subject = await self._identify(call, token)
            for part in (token, *filter(None, token.split("."))):
                reason = reason and reason.replace(part, "<SECRET>")
        else:
            subject = self._subject(call, kind, name)
        said = {"reason": await env.inspector.mask_text(call, reason)} if reason else {}
        fingerprint = revocations.fingerprint(kind, name)
        while True:
            await revocations.refresh()
            number = revocations.count + 1
            entry = Revocation(
                FORMAT_VERSION, number, kind, fingerprint, subject, now(), by, call.id
            )
            call.record.arguments = {"revocation": number, "kind": kind, "subject": subject} | said
            if await env.handler.commit_action(call, [revocations.adding(entry)]):
                break
        await revocations.refresh()
        if kind != "token" and call.policy.issuers:
            # Other issuers state whole seconds, and a token issued after this reply must work.
            await asyncio.sleep(int(entry.time.timestamp()) + 1.01 - time.time())
        return jsondata.encode(_shown(entry))

    def _subject(self, call: Call, kind: RefKind, name: str) -> str:
        if kind == "agent":
            if name not in call.policy.agents:
                raise Refusal(Code.ERR772, "The policy has no such agent.")
            call.record.agent = name
        elif len(name) > MAX_USER_ID or name != name.strip():
            detail = f"'{kind}' has up to {MAX_USER_ID} characters, and no space at either end."
            raise Refusal(Code.ERR721, detail)
        elif kind == "user":
            call.record.user = self.env.users.label_of(call.policy, name)
            return call.record.user
        return name

    async def _identify(self, call: Call, token: str) -> tuple[str, str | None]:
        """The token's id and its subject. A token that was copied wrongly would revoke nothing."""
        tokens = self.env.tokens
        if not (tokens.is_signed_here(token) or await self.issuers.may_have_signed(token)):
            detail = (
                "Neither this gateway nor an issuer in its policy signed this token for an agent, "
                "an operator or a user. Check that it is whole. Nothing was revoked."
            )
            raise Refusal(Code.ERR721, detail)
        subject = None
        with suppress(Refusal, Unavailable):
            subject = call.record.agent = tokens.agent(token).name
        with suppress(Refusal, Unavailable):
            subject = subject or tokens.operator(token).name
        with suppress(Refusal, Unavailable):
            if subject is None:
                user = await self.issuers.user(token)
                subject = call.record.user = self.env.users.label_of(call.policy, user.id)
        return token_id(token), subject


async def _read(call: Call) -> _Request:
    """The usual message quotes an unknown key, which here may be the token."""
    try:
        return msgspec.convert((await call.body()).value, _Request)
    except msgspec.ValidationError:
        raise Refusal(Code.ERR721, _USAGE) from None


def _shown(entry: Revocation) -> dict[str, Any]:
    shown = {name: getattr(entry, name) for name in ("kind", "subject", "time", "by", "call_id")}
    return {"id": str(entry.id)} | shown
