"""The ledger keys of a call's claim, which are the same however its request is spelled."""

from __future__ import annotations

import re
from decimal import MAX_PREC, Context, Decimal

import msgspec

from maf_gateway import jsondata
from maf_gateway.call import Call
from maf_gateway.claim import KEY_KEPT_S, ClaimAttempt
from maf_gateway.errors import Code, Refusal
from maf_gateway.jsondata import Json
from maf_gateway.keys import Fingerprints
from maf_gateway.policy.compile.endpoints import Endpoint

_MAY_HOLD_FRACTION = re.compile(rb"[0-9][.eE]")
_SCALAR = re.compile(r"true|false|0|-?[1-9][0-9]{0,99}|-?(?:0|[1-9][0-9]{0,99})\.[0-9]{0,99}[1-9]")
_EXACT = Context(prec=MAX_PREC)


def attempt_for(call: Call, fingerprints: Fingerprints, now: float) -> ClaimAttempt | None:
    """None for a read without a key, which needs no claim."""
    of, owner, key, tool = fingerprints.of, call.owner, call.idempotency_key, call.tool
    if change := call.undoes:
        name, kept_s = of("undo", change), call.policy.task.rollback_s
        return ClaimAttempt(f"claim/{name}", call.id, change, True, name, kept_s, undoing=True)
    if key is None and tool.spec.idempotency_key == "required":
        detail = "Send an Idempotency-Key header with calls to this tool."
        raise Refusal(Code.ERR731, detail, at=("tools", tool.name, "idempotency_key"))
    if key is None and tool.effect == "read" and not tool.is_skill:
        return None

    spelled = jsondata.encode_sorted(call.arguments)
    canonical = _canonical(call, spelled)
    arguments, task = of("arguments", data=canonical), call.task.key if call.task else None
    # A call in another task must not take the place of a skill that waits to resume.
    run = (task,) if tool.is_skill and task else ()
    name = (
        of("key", owner, tool.name, key) if key else of("retry", owner, tool.name, arguments, *run)
    )
    attempt = ClaimAttempt(
        key=f"claim/{name}",
        call_id=call.id,
        arguments=arguments,
        keyed=key is not None,
        upstream_key=name if key else of("upstream", call.id),
        kept_s=KEY_KEPT_S,
        task=task,
        arrived=now,
    )
    if tool.effect != "read":
        attempt.latest_key = _latest_key(call, fingerprints)
    if canonical != spelled:
        attempt.as_spelled = of("arguments", data=spelled)
        if not key:
            attempt.spelled_key = f"claim/{of('retry', owner, tool.name, attempt.as_spelled, *run)}"
    if tool.is_skill or call.parent:
        attempt.kept_s, attempt.renews = _skill_kept_s(call), call.parent is not None
    return attempt


def shared_attempt(call: Call, fingerprints: Fingerprints, now: float) -> ClaimAttempt:
    shared = call.shared_claim
    assert shared
    canonical = _canonical(call, jsondata.encode_sorted(call.arguments))
    kept_s = _skill_kept_s(call) if call.tool.is_skill else KEY_KEPT_S
    return ClaimAttempt(
        key=shared.key,
        call_id=call.id,
        arguments=fingerprints.of("arguments", data=canonical),
        keyed=shared.is_queued or shared.has_token,
        upstream_key=shared.upstream_key,
        # While the approval lasts, nothing but this claim says that the call was sent.
        kept_s=max(kept_s, shared.expires_at - now),
        task=call.task.key if call.task else None,
        arrived=now,
        latest_key=None if call.stored_caller else _latest_key(call, fingerprints),
        is_shared=True,
    )


def _latest_key(call: Call, fingerprints: Fingerprints) -> str:
    task = call.task.key if call.task else ""
    return f"latest/{fingerprints.of('latest in task', call.owner, call.tool.name, task)}"


def _skill_kept_s(call: Call) -> float:
    """Finished steps must outlast any approval that a later step waits for."""
    return KEY_KEPT_S + call.policy.approvals.ttl_s + call.policy.approvals.token_ttl_s


def _canonical(call: Call, spelled: bytes) -> bytes:
    """The arguments' JSON, with sorted names and one spelling for each number."""
    if isinstance(endpoint := call.tool.runs, Endpoint) and (typed := _texts(endpoint, call)):
        spelled = jsondata.encode_sorted(call.arguments | typed)
    return jsondata.encode(_decode(spelled)) if _MAY_HOLD_FRACTION.search(spelled) else spelled


def _texts(endpoint: Endpoint, call: Call) -> dict[str, Json]:
    """In a URL, a header or a form, "7" and 7 are one value. In a query or a form, so is [7]."""
    typed = {}
    for name, value in call.arguments.items():
        location, _ = endpoint.placements.get(name) or (endpoint.default_location, name)
        is_form = endpoint.encoding in ("form", "multipart")
        if name == endpoint.whole_body or (location == "body" and not is_form):
            continue
        if isinstance(value, list) and location != "header":
            items = list(map(_typed, value))
            typed[name] = items[0] if len(items) == 1 and not isinstance(items[0], list) else items
        else:
            typed[name] = _typed(value)
    return typed


def _typed(value: Json) -> Json:
    is_scalar = isinstance(value, str) and _SCALAR.fullmatch(value)
    return jsondata.decode(value) if is_scalar else value


def _number(text: str) -> int | float | Decimal:
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return int(exact)
    return number if Decimal(repr(number := float(text))) == exact else exact.normalize(_EXACT)


_decode = msgspec.json.Decoder(float_hook=_number).decode
