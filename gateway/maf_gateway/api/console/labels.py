"""A task's or a user's id may be personal, so forms post it, and addresses get its label."""

from __future__ import annotations

import re

from maf_gateway.api.console.context import ViewContext
from maf_gateway.audit import record

_FINGERPRINTED = re.compile(r"<TASK_[0-9a-f]{20}>|<ERASED>")
_USER_PLACEHOLDER = re.compile(r"<\w+>")


def task_label(ctx: ViewContext, id_or_label: str) -> str:
    if is_fingerprinted(id_or_label):
        return id_or_label
    return record.task_label(ctx.gateway.stores.fingerprints, id_or_label)


def is_fingerprinted(label: str) -> bool:
    return _FINGERPRINTED.fullmatch(label) is not None


def user_label(ctx: ViewContext, id_or_label: str) -> str:
    if not id_or_label or _USER_PLACEHOLDER.fullmatch(id_or_label):
        return id_or_label
    return ctx.gateway.env.users.label_of(ctx.policy, id_or_label)
