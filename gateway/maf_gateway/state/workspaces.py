"""A task's workspace: a chain of encrypted archives in the ledger, one for each change.

So any replica can run a task's next call, no file lies on a disk in plain, and the version before
a change is its snapshot. The gateway never opens an archive; the sandbox does.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from maf_gateway.call import Call
from maf_gateway.keys import Keyring
from maf_gateway.principal import Task
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.stores.sealed import Sealed

_BY_UNDO = b"~"


class Workspace(NamedTuple):
    version: bytes | None = None
    """The id of the call that last changed it."""
    archive: bytes = b""


def _key(task: Task, *parts: str) -> str:
    return "/".join(("workspace", task.key, *parts))


class Workspaces:
    def __init__(self, ledger: Ledger, keyring: Keyring) -> None:
        self._ledger = ledger
        self._archives = Sealed(ledger, keyring, bytes)

    async def load(self, task: Task) -> Workspace:
        version = await self._ledger.get(_key(task))
        archive = await self._archives.get(_key(task, version.decode())) if version else None
        return Workspace(version, archive or b"")

    def saving(self, call: Call, task: Task, old: Workspace, archive: bytes) -> list[Change]:
        before = (_BY_UNDO if call.record.undoes else b"") + (old.version or b"")
        return [
            Change(_key(task), old.version, call.id.encode(), _until(call)),
            self._archives.put(_key(task, call.id), archive, _until(call)),
            Change.put(_key(task, call.id, "before"), before, _until(call)),
        ]

    async def restoring(self, order: Call, task: Task, call_id: str) -> list[Change]:
        """Empty if the call changed no file, or is undone. Fails if a later change still stands."""
        link = _key(task, call_id, "before")
        if (before := await self._ledger.get(link)) is None:
            return []
        current = version = await self._ledger.get(_key(task))
        # What undos wrote since goes with the change that they undid.
        while version and (older := await self._ledger.get(_key(task, version.decode(), "before"))):
            if not older.startswith(_BY_UNDO):
                break
            version = older.removeprefix(_BY_UNDO)
        expected = current if version == call_id.encode() else call_id.encode()
        return [
            Change(_key(task), expected, before or None, _until(order)),
            Change(link, before, None),
        ]


def _until(call: Call) -> float:
    return time.time() + max(call.policy.task.ttl_s, call.policy.task.rollback_s)
