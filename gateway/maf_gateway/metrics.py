"""Prometheus metrics. Label values come from policy or a fixed table, never from a caller."""

from __future__ import annotations

from functools import lru_cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._calls = Counter(
            "maf_calls", "Calls, by registered tool and code", ["tool", "code"], registry=registry
        )
        self._seconds = Histogram(
            "maf_call_duration_seconds",
            "Time from request to reply",
            ["tool"],
            buckets=_BUCKETS,
            registry=registry,
        )
        self.alerts = Counter("maf_alerts", "Alerts raised", ["kind"], registry=registry)
        self.shadow_matches = Counter(
            "maf_shadow_matches", "Calls that a shadow rule matched", ["rule"], registry=registry
        )
        self.approvals = Counter(
            "maf_approvals", "Approvals that reached a state", ["state"], registry=registry
        )
        self.tokens = Counter(
            "maf_model_tokens", "Tokens that models used", ["model", "agent"], registry=registry
        )
        self.cost = Counter(
            "maf_model_cost",
            "What models cost, by their price",
            ["model", "agent"],
            registry=registry,
        )
        self.deliveries = Counter(
            "maf_webhook_attempts", "Deliveries tried", ["webhook", "outcome"], registry=registry
        )
        self.audit_exports = Counter(
            "maf_audit_export_attempts", "Pages of OTLP logs tried", ["outcome"], registry=registry
        )
        self.in_flight = Gauge("maf_calls_in_flight", "Calls being handled", registry=registry)
        self.memory = Gauge(
            "maf_memory_reserved_bytes", "The part of the memory budget in use", registry=registry
        )
        self.ready = Gauge("maf_ready", "1 while the gateway takes calls", registry=registry)
        self.policy_stale = Gauge(
            "maf_policy_stale", "1 while the files on disk do not load", registry=registry
        )
        # Looking a series up by its labels costs more than updating it.
        self._series = lru_cache(maxsize=None)(self._find_series)

    def _find_series(self, tool: str, code: str) -> tuple[Counter, Histogram]:
        return self._calls.labels(tool, code), self._seconds.labels(tool)

    def count_call(self, tool: str, code: str, seconds: float) -> None:
        calls, duration = self._series(tool, code)
        calls.inc()
        duration.observe(seconds)
