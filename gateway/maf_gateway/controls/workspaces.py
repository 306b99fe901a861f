"""A task's workspace: a chain of encrypted archives in the ledger, one for each change.

So any replica can run a task's next call, no file lies on a disk in plain, and the version before
a change is its snapshot. The gateway never opens an archive; the sandbox does.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from maf_gateway.call import Task
from maf_gateway.keys import Keyring
from maf_gateway.stores.ledger import Change, Ledger
from maf_gateway.stores.sealed import Sealed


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

    def saving(self, task: Task, old: Workspace, new: Workspace, kept_s: float) -> list[Change]:
        call_id, until = (new.version or b"").decode(), time.time() + kept_s
        return [
            Change(_key(task), old.version, new.version, until),
            self._archives.put(_key(task, call_id), new.archive, until),
            Change.put(_key(task, call_id, "before"), old.version or b"", until),
        ]

    async def restoring(self, task: Task, call_id: str, kept_s: float) -> list[Change]:
        """Empty if the call changed no file, or is undone. Fails if a later change still stands."""
        link = _key(task, call_id, "before")
        if (before := await self._ledger.get(link)) is None:
            return []
        return [
            Change(_key(task), call_id.encode(), before or None, time.time() + kept_s),
            Change(link, before, None),
        ]
