"""The demo's scripted models. Like a real model, each uses only what is in its prompt."""

from __future__ import annotations

import json

from maf.agent.models.scripted import ScriptedModel
from maf.contracts import Json, ModelRequest, ToolRequest


def _untrusted_content(request: ModelRequest) -> str:
    return str(request.messages[-1]["content"]).split("\n")[-2]


def _query(request: ModelRequest) -> ToolRequest:
    asked = request.messages[-1]["content"].rpartition("Request: ")[2]
    return ToolRequest("query_sales", json.loads(asked))


def _summarise(request: ModelRequest) -> str:
    sales = json.loads(_untrusted_content(request))
    summary = {"summary_orders": sales["orders"], "summary_revenue": sales["revenue"]}
    return json.dumps(summary | {"raw_top_customer": sales["top_customer"]})


def _analyse(request: ModelRequest) -> str:
    commands, revenue = json.loads(_untrusted_content(request)).values()
    return f"{commands} orders brought in {revenue:.2f}, or {revenue / commands:.2f} each."


def _post(request: ModelRequest) -> ToolRequest:
    return ToolRequest("send_to_channel", {"text": _untrusted_content(request)})


MODELS: dict[str, Json] = {
    "data_fetcher": ScriptedModel(_query, _summarise),
    "analyst": ScriptedModel(_analyse),
    "reporter": ScriptedModel(_post, "The report is posted."),
}
