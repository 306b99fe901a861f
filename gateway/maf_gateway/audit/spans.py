"""An OpenTelemetry span for each record, sent over OTLP. It holds no argument or result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from maf_gateway.audit.record import AuditRecord
from maf_gateway.extras import require_extra
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.trace_context import TraceParent


class Tracer(Protocol):
    def report(
        self, record: AuditRecord, trace: TraceParent, code: str, seconds: float
    ) -> None: ...

    def close(self) -> None: ...


def open_tracer(collector: str, proxy: Callable[[], Proxy | None]) -> Tracer:
    require_extra("otel", "--otlp")
    from maf_gateway.audit.otlp import OtlpTracer

    return OtlpTracer(collector, proxy)
