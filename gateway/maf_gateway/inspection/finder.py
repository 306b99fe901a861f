"""Finds personal data with a policy's scanner, and with its name models where it has them."""

from __future__ import annotations

from collections.abc import Mapping

import maf_pii
from maf_gateway import bodies
from maf_gateway.bodies import Body
from maf_gateway.errors import SetupError, Unavailable
from maf_gateway.policy.model import Policy
from maf_pii import Fields, Known, ModelMissing, Overloaded, Scan


def _identity(models: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(models.items())


class Finder:
    def __init__(self) -> None:
        # Models outlive a reload: they take seconds to load, and calls in flight still use them.
        self._models: dict[frozenset[tuple[str, str]], maf_pii.Ner] = {}

    def prepare(self, policy: Policy) -> None:
        models = policy.ner_models
        if models and _identity(models) not in self._models:
            try:
                self._models[_identity(models)] = maf_pii.Ner(models)
            except ModelMissing as error:
                raise SetupError(str(error)) from None

    async def scan(
        self, policy: Policy, body: Body, fields: Fields | None, known: Known | None, *, ner: bool
    ) -> Scan:
        """Raises ScanError when the value cannot be scanned."""
        scanner, value = policy.scanner, body.value
        if not (ner and policy.ner_models):
            return await bodies.work_on(body.size, scanner.scan, value, fields=fields, known=known)
        try:
            model = self._models[_identity(policy.ner_models)]
            return await model.scan(scanner, value, fields=fields, known=known)
        except Overloaded:
            raise Unavailable("the queue for the name model is full") from None

    def close(self) -> None:
        for model in self._models.values():
            model.close()
