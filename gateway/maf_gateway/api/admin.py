"""The admin port's routes for reading: the audit, lineage, the policy's state and metrics."""

from __future__ import annotations

import hmac
from collections.abc import Sequence

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from maf_gateway import jsondata
from maf_gateway.api import wire
from maf_gateway.audit import feed, lineage, reading, record
from maf_gateway.call import Call, Outcome
from maf_gateway.errors import Code, Refusal
from maf_gateway.gateway import Gateway
from maf_gateway.tokens import Role


class _LineageQuery(msgspec.Struct, forbid_unknown_fields=True):
    value: str | int


class AdminApi:
    def __init__(self, gateway: Gateway, metrics_token: str | None) -> None:
        self._gateway = gateway
        self._metrics_token = metrics_token

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/metrics", self._metrics),
            web.get("/admin/audit", self._audit),
            web.get("/admin/audit/feed", self._feed),
            web.get("/admin/policy", self._policy),
            web.post("/admin/lineage", self._lineage),
        ]

    async def _metrics(self, request: web.Request) -> web.Response:
        wanted, given = self._metrics_token, wire.bearer(request) or ""
        if wanted is not None and not (given and hmac.compare_digest(ascii(given), ascii(wanted))):
            raise Refusal(Code.ERR701, "Send the metrics token as 'Authorization: Bearer TOKEN'.")
        body = generate_latest(self._gateway.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _policy(self, request: web.Request) -> web.Response:
        self._gateway.tokens.operator(wire.bearer(request)).require(Role.AUDITOR)
        policies = self._gateway.policies
        errors = policies.error.splitlines() if policies.error else []
        return wire.json_reply({"version": policies.current.version, "reload_faults": errors})

    async def _audit(self, request: web.Request) -> web.Response:
        self._gateway.tokens.operator(wire.bearer(request)).require(Role.AUDITOR)
        stores, query = self._gateway.stores, dict(request.query)
        limit = wire.number(query.pop("limit", "100"), "limit", wire.MAX_PAGE)
        before = (
            wire.number(query.pop("before"), "before", 2**63 - 1) if "before" in query else None
        )
        if not query.keys() <= record.FACETS.keys():
            raise Refusal(
                Code.ERR721, f"The filters are {', '.join(record.FACETS)}, limit and before."
            )
        if "task" in query:
            query["task"] = record.task_label(stores.fingerprints, query["task"])
        if "user" in query:
            policy = self._gateway.policies.current
            query["user"] = self._gateway.env.users.as_label(policy, query["user"])
        terms = [record.term(facet, value) for facet, value in query.items()]
        page = await stores.ledger.backend.search(terms, before, limit)
        records = [reading.shown(link) for _, link in page]
        more = len(page) == limit
        return wire.json_reply({"records": records, "next": page[-1][0] if more else None})

    async def _feed(self, request: web.Request) -> web.Response:
        self._gateway.tokens.operator(wire.bearer(request)).require(Role.AUDITOR)
        query = request.query
        usage = Refusal(Code.ERR721, "This takes 'limit', and as 'after' an earlier page's 'next'.")
        if not set(query) <= {"after", "limit"}:
            raise usage
        try:
            after = feed.Cursor.parse(query["after"]) if query.get("after") else None
        except ValueError:
            raise usage from None
        limit = wire.number(query.get("limit", "100"), "limit", wire.MAX_PAGE)
        try:
            page = await feed.read(self._gateway.stores.ledger.backend, after, limit)
        except feed.Gap as gap:
            detail = f"{gap} To go on, pass this reply's 'next' as 'after'."
            raise Refusal(Code.ERR773, detail, gap=gap.reason, next=str(gap.resume)) from None
        return wire.json_reply({"records": page.records, "next": str(page.next)})

    async def _lineage(self, request: web.Request) -> web.Response:
        call = wire.call_from(request, "admin", self._gateway.policies.current)
        return wire.reply(await trace(self._gateway, call))


async def trace(
    gateway: Gateway, call: Call, sought: Sequence[lineage.Sought] | None = None
) -> Outcome:
    """The lineage of what is `sought`, or else of the value in the call's body."""
    backend, fingerprints = gateway.stores.ledger.backend, gateway.stores.fingerprints

    async def steps(call: Call) -> bytes:
        call.record.action = "lineage"
        gateway.handler.identify_operator(call, Role.AUDITOR)
        if sought is not None:
            return jsondata.encode(await lineage.trace(backend, sought))
        value, types = str((await call.body_as(_LineageQuery)).value), call.policy.pii_types
        return jsondata.encode(await lineage.trace_value(backend, fingerprints, value, types))

    return await gateway.handler.handle(call, steps)
