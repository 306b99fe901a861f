"""Delivers the outbox, at least once, signed as Standard Webhooks."""

from __future__ import annotations

import asyncio
import logging
import time

import aiohttp
import msgspec
from msgspec.structs import replace
from standardwebhooks import Webhook as Signer
from yarl import URL

from maf_gateway.audit.record import now
from maf_gateway.errors import Unavailable
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.outbound.client import Client
from maf_gateway.outbound.proxy import Proxy, ProxyFailed
from maf_gateway.policy.compile.webhooks import Webhook
from maf_gateway.policy.model import Policy
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.webhooks import outbox, slack
from maf_gateway.webhooks.outbox import Delivery

_AT_ONCE = 16
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_LEASE_S = 15
_LONGEST_PAUSE_S = 3600


class WebhookSender:
    def __init__(self, ledger: Ledger, metrics: Metrics) -> None:
        self._ledger = ledger
        self._metrics = metrics
        self._rounds: dict[str, asyncio.Task[None]] = {}
        self._http = Client()
        self._proxy: Proxy | None = None
        self._console_url: str | None = None

    async def deliver(self, policy: Policy) -> None:
        """Each webhook is delivered independently, so that a dead one delays no other."""
        self._proxy, self._console_url = policy.outbound_proxy, policy.console_url
        for name, webhook in policy.webhooks.items():
            if (last := self._rounds.pop(name, None)) and not last.done():
                self._rounds[name] = last
                continue
            self._rounds[name] = asyncio.create_task(self._round(name, webhook))
            if last:
                last.result()

    async def close(self) -> None:
        for task in self._rounds.values():
            task.cancel()
        await asyncio.gather(*self._rounds.values(), return_exceptions=True)
        await self._http.close()

    async def _round(self, name: str, webhook: Webhook) -> None:
        while True:
            page = await self._ledger.backend.scan(outbox.prefix(name), "", _AT_ONCE)
            later = outbox.key_at(name, time.time())
            if not (due := [entry for entry in page.items() if entry[0] < later]):
                return
            await asyncio.gather(*(self._attempt(name, webhook, *entry) for entry in due))

    async def _attempt(self, name: str, webhook: Webhook, key: str, stored: bytes) -> None:
        delivery = msgspec.json.decode(stored, type=Delivery)
        delivery = replace(delivery, attempts=delivery.attempts + 1)
        # Rescheduling acts as a lease: other replicas skip it, and it is retried after a crash.
        lease = outbox.scheduling(name, delivery, time.time() + _LEASE_S)
        if not await self._ledger.commit(None, [Change(key, stored, None), lease]):
            return
        changes = [Change.put(lease.key, None)]
        if failure := await self._post(webhook, delivery):
            log(logging.WARNING, "webhook_failed", webhook=name, id=delivery.id, cause=failure)
            pause = min(2 ** (delivery.attempts - 1), _LONGEST_PAUSE_S)
            changes.append(outbox.scheduling(name, delivery, time.time() + pause))
        self._metrics.deliveries.labels(name, "failed" if failure else "delivered").inc()
        await self._ledger.commit(None, changes)

    async def _post(self, webhook: Webhook, delivery: Delivery) -> str | None:
        """Why it failed, if it did."""
        event, is_slack = delivery.event, webhook.spec.format == "slack"
        body = msgspec.json.encode(slack.message(event, self._console_url) if is_slack else event)
        sent_at = now()
        headers = {
            "Content-Type": "application/json",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(sent_at.timestamp())),
        }
        try:
            headers |= {name: value.render() for name, value in webhook.headers.items()}
            if webhook.secret:
                signer = Signer(webhook.secret.render())
                headers["webhook-signature"] = signer.sign(delivery.id, sent_at, body.decode())
            url = URL(webhook.url.render())
            async with self._http.request(
                "POST", url, proxy=self._proxy, data=body, headers=headers, timeout=_TIMEOUT
            ) as response:
                return None if response.status // 100 == 2 else f"status {response.status}"
        except ProxyFailed as failure:
            return str(failure)
        except (aiohttp.ClientError, OSError, Unavailable, ValueError) as error:
            return type(error).__name__
