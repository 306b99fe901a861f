"""Finds the placeholders in a call's arguments, and tells which would overwrite real data."""

from __future__ import annotations

from collections.abc import Collection

from maf_gateway import bodies
from maf_gateway.call import Call
from maf_gateway.jsondata import Json
from maf_gateway.policy.model import Policy
from maf_gateway.state.mask_origins import MaskOrigins
from maf_gateway.state.vault import type_of
from maf_gateway.stores import Stores
from maf_gateway.upstreams.echoes.filter import REDACTED
from maf_pii import PLACEHOLDER
from maf_pii.restore.search import masks_in


class Placeholders:
    def __init__(self, stores: Stores) -> None:
        self.origins = MaskOrigins(stores)

    async def note(self, call: Call) -> None:
        """Leaves out each mask whose origin could never decide a call under this policy."""
        assert call.answer
        policy, scan = call.policy, call.result_scan
        masks = {REDACTED} if call.answer.has_echo else set()
        matters = policy.has_several_upstreams or policy.pii.masks
        if matters and scan and (policy.has_overwriting_tool or "secret" in scan.types):
            # In a shared task, a hand-off may mask for another agent what this one can see.
            level = 1 if call.task and call.task.shared else call.agent.level
            masks |= await bodies.work_on(scan.size, scan.masks_for, level)
        if masks:
            await self.origins.note(call, masks)

    async def left_in(self, call: Call) -> dict[str, str]:
        """Each mask that stands for a value, with the first field that holds it."""
        size, pii = (await call.body()).size + call.pii.added_bytes, call.pii
        found = await bodies.work_on(size, _masks, call.arguments, call.policy, pii.plain_text)
        # Text such as <EMAIL> or A*** is a mask only if a result had it as one.
        doubted = {m for m in found if m not in pii.masks_read and not PLACEHOLDER.fullmatch(m)}
        if doubted:
            doubted -= (await self.origins.of(call, doubted)).keys()
        return {mask: field for mask, field in found.items() if mask not in doubted}

    async def overwriting(self, call: Call, masks: Collection[str]) -> list[str]:
        """A mask of unknown origin is taken to come from the upstream that it is sent to."""
        tool = call.tool
        suspects = [mask for mask in masks if may_overwrite(call, mask)]
        if not (suspects and call.policy.has_several_upstreams):
            return suspects
        origins, read = await self.origins.of(call, suspects), call.pii.masks_read
        here = {tool.upstream}
        return [mask for mask in suspects if mask in read or here & origins.get(mask, here)]


def may_overwrite(call: Call, mask: str) -> bool:
    is_secret = mask == REDACTED or type_of(mask) == "secret"
    return call.tool.overwrites or (is_secret and call.tool.effect != "read")


def _masks(arguments: Json, policy: Policy, plain_text: Collection[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for field, mask in masks_in(arguments):
        if PLACEHOLDER.fullmatch(mask):
            may_be_ours = type_of(mask) in policy.pii_types
        else:
            may_be_ours = mask == REDACTED or bool(policy.pii.masks)
        if may_be_ours and mask not in plain_text:
            found.setdefault(mask, field)
    return found
