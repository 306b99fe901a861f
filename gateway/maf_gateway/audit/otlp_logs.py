"""Sends the audit feed to a collector as OTLP logs, at least once.

The SDK's log processor queues in memory, and drops what does not fit. Here the ledger is the queue,
and holds the cursor, which moves only after the collector has accepted a page.
"""

from __future__ import annotations

import logging
import os
import ssl
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

import aiohttp
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.util.re import parse_env_headers
from yarl import URL

from maf_gateway import jsondata
from maf_gateway.audit import feed
from maf_gateway.audit.otlp import service_resource
from maf_gateway.errors import SetupError
from maf_gateway.logs import log
from maf_gateway.metrics import Metrics
from maf_gateway.outbound.client import Client
from maf_gateway.outbound.proxy import Proxy, ProxyFailed
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.trace_context import span_id

_CURSOR = "audit/otlp-cursor"
_PAGE = 500
_LONGEST_PAUSE_S = 30
_TIMEOUT = aiohttp.ClientTimeout(total=10)
_PROTOBUF = "application/x-protobuf"
_MOST_REPLY_BYTES = 64 * 1024
_ATTRIBUTES = ("chain", "seq", "call_id", "kind", "agent", "task", "tool", "decision", "code")


class _Failed(Exception):
    """The message is safe to log."""


class OtlpLogExporter:
    def __init__(
        self, collector: str, ledger: Ledger, metrics: Metrics, proxy: Callable[[], Proxy | None]
    ) -> None:
        self._url, self._tls = _endpoint(collector), _tls()
        self._headers = {**parse_env_headers(_setting("HEADERS"), liberal=True)}
        self._headers["content-type"] = _PROTOBUF
        self._resource = Resource(attributes=_key_values(service_resource().attributes))
        self._ledger, self._metrics, self._proxy = ledger, metrics, proxy
        self._http = Client()
        self._limit, self._pause, self._due = _PAGE, 0, 0.0

    async def export(self) -> None:
        """One replica sends at a time, and another takes over when it dies."""
        backend = self._ledger.backend
        if time.monotonic() < self._due:
            return
        if not (backend.holds(_CURSOR) or await backend.hold(_CURSOR)):
            return
        try:
            while await self._export_page():
                self._pause = 0
            self._limit, self._pause = _PAGE, 0
        except _Failed as failure:
            log(logging.WARNING, "audit_export_failed", cause=str(failure))
            self._metrics.audit_exports.labels("failed").inc()
            self._pause = min(self._pause * 2 or 1, _LONGEST_PAUSE_S)
            self._due = time.monotonic() + self._pause

    async def close(self) -> None:
        await self._http.close()

    async def _export_page(self) -> bool:
        """True if there may be more."""
        stored = await self._ledger.get(_CURSOR)
        after = feed.Cursor.parse(stored.decode()) if stored else None
        try:
            page = await feed.read(self._ledger.backend, after, self._limit)
        except feed.Gap as gap:
            await self._send([_gap_record(gap)])
            self._alert("audit_gap", gap=gap.reason)
            cursor, has_more = gap.resume, True
        else:
            if page.links:
                await self._send([_log_record(record) for record in page.records])
            cursor, has_more = page.next, page.is_full
        change = Change(_CURSOR, stored, str(cursor).encode())
        return cursor != after and await self._ledger.commit(None, [change]) and has_more

    async def _send(self, records: list[logs_pb2.LogRecord]) -> None:
        logs = logs_pb2.ScopeLogs(scope=InstrumentationScope(name="maf.audit"), log_records=records)
        resource_logs = logs_pb2.ResourceLogs(resource=self._resource, scope_logs=[logs])
        try:
            async with self._http.request(
                "POST",
                self._url,
                proxy=self._proxy(),
                headers=self._headers,
                data=ExportLogsServiceRequest(resource_logs=[resource_logs]).SerializeToString(),
                tls=self._tls,
                timeout=_TIMEOUT,
            ) as response:
                if response.status == 413:
                    self._limit = max(len(records) // 2, 1)
                if response.status // 100 != 2:
                    raise _Failed(f"status {response.status}")
                reply = await _reply(response)
        except ProxyFailed as failure:
            raise _Failed(str(failure)) from None
        except (aiohttp.ClientError, OSError, ValueError, DecodeError) as error:
            raise _Failed(type(error).__name__) from None
        self._metrics.audit_exports.labels("delivered").inc()
        # OTLP forbids sending such a request again, and does not say which records were rejected.
        if rejected := reply.partial_success.rejected_log_records:
            self._alert("audit_export_rejected", records=rejected)

    def _alert(self, kind: str, **fields: object) -> None:
        log(logging.ERROR, "alert", kind=kind, **fields)
        self._metrics.alerts.labels(kind).inc()


async def _reply(response: aiohttp.ClientResponse) -> ExportLogsServiceResponse:
    if response.content_type == "text/html":
        raise _Failed("a web page answered, not a collector")
    body = b""
    if response.content_type == _PROTOBUF:
        while part := await response.content.read(_MOST_REPLY_BYTES - len(body)):
            body += part
    reply = ExportLogsServiceResponse()
    reply.ParseFromString(body)
    return reply


def _log_record(record: dict[str, Any]) -> logs_pb2.LogRecord:
    """The body is JSON text, since OTLP's own values cannot hold every JSON number."""
    is_warning = record.get("alert") or record.get("damaged")
    attributes = {f"maf.{name}": record[name] for name in _ATTRIBUTES if name in record}
    logged = _event("maf.audit", jsondata.encode(record).decode(), attributes, bool(is_warning))
    if "time" in record:
        logged.time_unix_nano = (
            round(datetime.fromisoformat(record["time"]).timestamp() * 1e6) * 1000
        )
    if "trace_id" in record:
        logged.trace_id = bytes.fromhex(record["trace_id"])
        logged.span_id = bytes.fromhex(span_id(record["call_id"]))
    return logged


def _gap_record(gap: feed.Gap) -> logs_pb2.LogRecord:
    return _event("maf.audit.gap", str(gap), {"maf.gap": gap.reason}, is_warning=True)


def _event(
    name: str, body: str, attributes: Mapping[str, object], is_warning: bool
) -> logs_pb2.LogRecord:
    severity = logs_pb2.SEVERITY_NUMBER_WARN if is_warning else logs_pb2.SEVERITY_NUMBER_INFO
    return logs_pb2.LogRecord(
        event_name=name,
        observed_time_unix_nano=time.time_ns(),
        severity_number=severity,
        severity_text="WARN" if is_warning else "INFO",
        body=AnyValue(string_value=body),
        attributes=_key_values(attributes),
    )


def _key_values(attributes: Mapping[str, object]) -> list[KeyValue]:
    return [
        KeyValue(
            key=key,
            value=AnyValue(int_value=v) if isinstance(v, int) else AnyValue(string_value=str(v)),
        )
        for key, v in attributes.items()
    ]


def _endpoint(collector: str) -> URL:
    try:
        url = URL(collector.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError("--otlp-logs takes a URL, such as http://collector:4318.")
    path = url.path.rstrip("/").removesuffix("/v1/logs") + "/v1/logs"
    return url.with_path(path).with_query(url.query)


def _setting(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_LOGS_{name}") or general


def _tls() -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=_setting("CERTIFICATE") or None)
        if certificate := _setting("CLIENT_CERTIFICATE"):
            context.load_cert_chain(certificate, _setting("CLIENT_KEY") or None, password="")
    except OSError as error:
        raise SetupError(
            f"Cannot load the PEM files that OTEL_EXPORTER_OTLP_… names: {error.strerror}."
        ) from None
    return context
