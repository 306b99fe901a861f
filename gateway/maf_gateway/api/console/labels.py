"""A task's or a user's id may be personal, so forms post it, and addresses get its label."""

from __future__ import annotations

import re

from maf_gateway.api.console.context import ViewContext
from maf_gateway.audit import record

_FINGERPRINTED = re.compile(r"<TASK_[0-9a-f]{20}>|<ERASED>")


def task_label(ctx: ViewContext, id_or_label: str) -> str:
    if is_fingerprinted(id_or_label):
        return id_or_label
    return record.task_label(ctx.gateway.stores.fingerprints, id_or_label)


def is_fingerprinted(label: str) -> bool:
    return _FINGERPRINTED.fullmatch(label) is not None


def user_label(ctx: ViewContext, id_or_label: str) -> str:
    return id_or_label and ctx.gateway.env.users.as_label(ctx.policy, id_or_label)
