"""Finds personal data with a policy's scanner, and with its name models where it has them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import maf_pii
from maf_gateway import bodies
from maf_gateway.admission.pool import FairPool
from maf_gateway.admission.scheduler import thread_at_work
from maf_gateway.admission.tickets import current_ticket
from maf_gateway.bodies import Body
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.policy.model import Policy
from maf_pii import Fields, Finding, Known, ModelMissing, Scan
from maf_pii.scan.scanner import scan_with

# Together these keep the scans below the 256 that the model's own queue holds.
_QUEUE_BYTES = 64 * 1024
_LIGHTEST, _HEAVIEST = 512, 16 * 1024
_WAIT_S = 30


def _identity(models: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(models.items())


class Finder:
    def __init__(self) -> None:
        # Models outlive a reload: they take seconds to load, and calls in flight still use them.
        self._models: dict[frozenset[tuple[str, str]], maf_pii.Ner] = {}
        self._queue = FairPool(_QUEUE_BYTES)

    def prepare(self, policy: Policy) -> None:
        models = policy.ner_models
        if models and _identity(models) not in self._models:
            try:
                self._models[_identity(models)] = maf_pii.Ner(models)
            except ModelMissing as error:
                raise SetupError(str(error)) from None

    async def scan(
        self,
        policy: Policy,
        body: Body,
        fields: Fields | None,
        known: Known | None,
        *,
        ner: bool,
        earlier: Sequence[Finding] = (),
    ) -> Scan:
        """Raises ScanError when the value cannot be scanned."""
        scanner, value = policy.scanner, body.value
        if not (ner and policy.ner_models):
            return await bodies.work_on(
                body.size, scan_with, scanner, value, fields, known, None, earlier
            )
        model, ticket = self._models[_identity(policy.ner_models)], current_ticket()
        # The model takes turns between the scans that it has, so it gets few from any one agent.
        weight, self._queue.is_shared = min(max(body.size, _LIGHTEST), _HEAVIEST), policy.is_shared
        if not await self._queue.take(ticket.owner, weight, _WAIT_S):
            raise Unavailable("the queue for the name model is full")
        try:
            with thread_at_work():
                return await model.scan(scanner, value, fields=fields, known=known, earlier=earlier)
        finally:
            self._queue.give_back(ticket.owner, weight)

    def close(self) -> None:
        for model in self._models.values():
            model.close()
