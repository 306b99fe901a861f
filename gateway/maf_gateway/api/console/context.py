"""What a view receives (a signed-in operator's request) and what it returns (a page)."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from aiohttp import web
from multidict import MultiDict

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.api.console.sessions import Session
from maf_gateway.audit import search
from maf_gateway.bodies import Body
from maf_gateway.call import Call, Kind, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.jsondata import Json
from maf_gateway.keys import Unreadable
from maf_gateway.policy.model import Policy
from maf_gateway.stores.backend import Backend

API = "console"
ROOT = "/console"

_T = TypeVar("_T")


@dataclass(frozen=True)
class Page:
    template: str
    variables: dict[str, Any] = field(default_factory=dict)
    status: int = 200


def call_with(policy: Policy, token: str | None, **body: Json) -> Call:
    """The call that an admin route would make of this token and body."""

    async def read_body() -> Body:
        return Body(body, len(jsondata.encode(body)))

    return Call(Kind.ACTION, API, policy, token, read_body)


async def result_of(action: Awaitable[Outcome]) -> Json:
    if isinstance(result := (await action).result, Refusal):
        raise result
    return jsondata.decode(result)


@dataclass(frozen=True)
class ViewContext:
    gateway: Gateway
    request: web.Request
    policy: Policy
    session: Session
    form: MultiDict[str]

    def call(self, **body: Json) -> Call:
        return call_with(self.policy, self.session.token, **body)

    def form_field(self, name: str) -> str:
        """A browser sends each line break in a form as CRLF."""
        return self.form.get(name, "").replace("\r\n", "\n").strip()

    @property
    def reason(self) -> str | None:
        return self.form_field("reason") or None

    def query(self, name: str) -> str:
        return self.request.query.get(name, "").strip()

    def number(self, name: str) -> int | None:
        return wire.number(self.query(name), name, 2**63 - 1) if self.query(name) else None

    @property
    def ledger(self) -> Backend:
        return self.gateway.stores.ledger.backend

    async def find(self, query: search.Query, limit: int) -> search.Found:
        return await search.find(self.ledger, query, limit, self.number("before"))

    def page_of(self, things: Sequence[_T], size: int) -> tuple[Sequence[_T], dict[str, int]]:
        """With `page`, `pages` and `skipped`, for the template."""
        pages = max(math.ceil(len(things) / size), 1)
        skipped = ((page := min(self.number("page") or 1, pages)) - 1) * size
        return things[skipped : skipped + size], {"page": page, "pages": pages, "skipped": skipped}

    def seal(self, value: object) -> str:
        """For an address that Back must return to, and that shows nothing to a log or a history."""
        sealed = self.gateway.stores.keyring.seal_as_text(jsondata.encode(value), self.session.key)
        return sealed.rstrip("=")

    def unseal(self, name: str) -> Json:
        try:
            sealed = self.query(name) + "=="
            return jsondata.decode(
                self.gateway.stores.keyring.unseal_text(sealed, self.session.key)
            )
        except (Unreadable, ValueError):
            raise Refusal(
                Code.ERR772, "This address is from another session. Start again."
            ) from None
