"""Formats a trace as a timeline for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from maf import jsontext
from maf.contracts import Json
from maf.traces.store import Row, Total

_WIDTH = 110


def timeline(rows: Sequence[Row]) -> Iterator[str]:
    width = max(len(row.agent) for row in rows)
    for row in rows:
        if row.type != "state.change":
            detail = _detail(row, row.event().payload)
            detail = detail if len(detail) <= _WIDTH else detail[: _WIDTH - 1] + "…"
            yield f"{row.time - rows[0].time:8.3f}s  {row.agent:<{width}}  {row.type:<15}  {detail}"
    yield from tokens_by([Total(r.trace_id, r.task_id, r.agent, r.time, r.tokens) for r in rows])


def tokens_by(totals: Sequence[Total]) -> Iterator[str]:
    for what in ("agent", "task_id"):
        tokens: Counter[str] = Counter()
        for total in totals:
            tokens[getattr(total, what)] += total.tokens
        listed = ", ".join(f"{name} {count}" for name, count in tokens.most_common(20))
        yield f"Tokens by {what.removesuffix('_id')}: {listed}"


def _detail(row: Row, payload: Json) -> str:
    took = f"{payload['latency_ms']:.0f} ms  " if "latency_ms" in payload else ""
    match row.type, payload:
        case "llm.call", {"reply": reply}:
            calls = ", ".join(call["name"] for call in reply["calls"])
            return f"{took}{row.tokens} tokens  " + (
                f"calls {calls}" if calls else repr(reply["text"])
            )
        case "tool.call", {"tool": tool, "arguments": arguments, "result": result}:
            outcome = (result["error"] or {}).get("code", result["status"])
            return f"{took}{tool} {jsontext.as_text(arguments)} → {outcome}"
        case "scheduler.start", {"message": message}:
            return repr(message)
        case "scheduler.end", {"status": status, "summary": summary}:
            return f"{status} {summary!r}"
    return took + jsontext.dumps({k: v for k, v in payload.items() if k != "latency_ms"})
