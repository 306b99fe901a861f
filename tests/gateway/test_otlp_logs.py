import json
from datetime import datetime

import pytest
from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)

from maf_gateway.audit import record, retention
from maf_gateway.errors import SetupError
from tests.support.lab import eventually

POLICY = """
tools: [{name: look, endpoint: $TOOL/look, permission_level: 1}]
agents: [{name: bot, level: 2, tools: [look]}]
"""
TRACE = "0af7651916cd43dd8448eb211c80319c"


class Collector:
    def __init__(self, tool):
        self.status, self.most, self.rejected, self.logs = 200, 100, 0, []
        tool.answers["/v1/logs"] = self.answer

    def answer(self, seen):
        (resource,) = ExportLogsServiceRequest.FromString(seen.body).resource_logs
        logs = resource.scope_logs[0].log_records
        if self.status != 200 or len(logs) > self.most:
            return web.Response(status=413 if self.status == 200 else self.status)
        self.logs += logs
        self.resource = {pair.key: pair.value.string_value for pair in resource.resource.attributes}
        reply = ExportLogsServiceResponse(partial_success={"rejected_log_records": self.rejected})
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

    async def has(self, count):
        await eventually(lambda: len(self.logs) >= count)


async def counts(gateway, series):
    async def is_there():
        return series in (await gateway.admin("GET", "/metrics")).text

    await eventually(is_there)


async def test_records_reach_the_collector_once_across_outages_and_restarts(lab, tool, monkeypatch):
    monkeypatch.setattr("maf_gateway.server._EXPORT_S", 0.02)
    monkeypatch.setattr("maf_gateway.audit.otlp_logs._LONGEST_PAUSE_S", 0.02)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "Authorization=Bearer%20planted")
    collector = Collector(tool)
    gateway = await lab.start(POLICY, otlp_logs=tool.url)
    headers = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}
    await gateway.call("look", {"to": "ines@example.com", "n": 2**70}, headers=headers)
    await collector.has(1)
    collector.status = 503
    other = await lab.start(otlp_logs=tool.url + "/v1/logs") if lab.stores.postgres else None
    await gateway.codes(4, "look")
    await gateway.call("invented")
    await counts(gateway, 'maf_audit_export_attempts_total{outcome="failed"}')
    await gateway.stop()

    collector.status, collector.most = 200, 2
    gateway = other or await lab.start(otlp_logs=tool.url)
    await collector.has(6)
    records, _ = await gateway.follow()
    assert [json.loads(log.body.string_value) for log in collector.logs] == records
    first, time = collector.logs[0], datetime.fromisoformat(records[0]["time"])
    assert (first.trace_id.hex(), len(first.span_id), first.event_name) == (TRACE, 8, "maf.audit")
    assert first.time_unix_nano / 1e9 == pytest.approx(time.timestamp(), abs=1e-5)
    assert {pair.key: pair.value for pair in first.attributes}["maf.seq"].int_value == 1
    assert [log.severity_text for log in collector.logs] == ["INFO"] * 5 + ["WARN"]
    assert collector.resource["service.name"] == "maf-gateway"
    for seen in tool.at("/v1/logs"):
        assert (seen.headers["Authorization"], b"ines" in seen.body) == ("Bearer planted", False)

    collector.status = 401
    await gateway.call("look")
    stores = gateway.gateway.stores
    await retention.prune(stores.ledger.backend, stores.keyring, record.now())
    collector.status, collector.rejected = 200, 1
    await counts(gateway, 'maf_alerts_total{kind="audit_gap"}')
    await counts(gateway, 'maf_alerts_total{kind="audit_export_rejected"}')
    assert collector.logs[-1].event_name == "maf.audit.gap"


async def test_a_collector_that_is_no_url_stops_the_start(embedded_lab):
    with pytest.raises(SetupError, match="--otlp-logs takes a URL"):
        await embedded_lab.start(POLICY, otlp_logs="collector:4318")
