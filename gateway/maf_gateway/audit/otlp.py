"""The tracer, on the OpenTelemetry SDK."""

from __future__ import annotations

import os
from collections.abc import Callable

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import (
    NonRecordingSpan,
    SpanContext,
    SpanKind,
    StatusCode,
    TraceFlags,
    set_span_in_context,
)

from maf_gateway.audit.record import AuditRecord
from maf_gateway.outbound.blocking import open_session
from maf_gateway.outbound.proxy import Proxy
from maf_gateway.trace_context import TraceParent, span_id


class _CallIds(IdGenerator):
    """A span is made when its call ends, with the ids that the tool has already been told."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


def service_resource() -> Resource:
    return Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "maf-gateway")})


class OtlpTracer:
    def __init__(self, collector: str, proxy: Callable[[], Proxy | None]) -> None:
        self._ids = _CallIds()
        self._provider = TracerProvider(resource=service_resource(), id_generator=self._ids)
        endpoint = collector.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        exporter = OTLPSpanExporter(endpoint, session=open_session(proxy))
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("maf_gateway")

    def report(self, record: AuditRecord, trace: TraceParent, code: str, seconds: float) -> None:
        self._ids.trace, self._ids.span = int(trace.trace_id, 16), int(span_id(record.call_id), 16)
        context = Context()
        if trace.parent_id:
            flags = TraceFlags(int(trace.flags, 16))
            parent = SpanContext(self._ids.trace, int(trace.parent_id, 16), True, flags)
            context = set_span_in_context(NonRecordingSpan(parent), context)
        operation = {"call": "execute_tool", "model": "chat"}.get(record.kind)
        subject = (record.tool or "").removeprefix("model:") if operation else record.action
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.tool.name": subject if record.kind == "call" else None,
            "gen_ai.request.model": subject if record.kind == "model" else None,
            "gen_ai.agent.name": record.agent,
            "maf.call_id": record.call_id,
            "maf.door": record.door,
            "maf.task": record.task,
            "maf.decision": record.decision,
            "maf.tokens": record.tokens,
            "error.type": None if code == "ok" else code,
        }
        name = f"{operation or record.kind} {subject or ''}".strip()
        start = int(record.time.timestamp() * 1e9)
        known = {key: value for key, value in attributes.items() if value is not None}
        span = self._tracer.start_span(name, context, SpanKind.SERVER, known, start_time=start)
        if code != "ok":
            span.set_status(StatusCode.ERROR)
        span.end(start + int(seconds * 1e9))

    def close(self) -> None:
        self._provider.shutdown()
