"""Reloads a policy when its files change, and keeps the last good one when they do not load."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from maf_gateway.admission.scheduler import thread_at_work
from maf_gateway.errors import SetupError
from maf_gateway.logs import log
from maf_gateway.policy.compile.compiler import load_policy
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.load.files import function_files, policy_files
from maf_gateway.policy.model import Policy

# Polling sees a ConfigMap's symlink swap and a network mount's changes, where inotify may not.
_POLL_S = 0.25

_Stamp = list[tuple[Path, int, int, int, int]] | None


class PolicyWatcher:
    def __init__(
        self,
        path: Path,
        prepare: Callable[[Policy], None],
        load: Callable[[Path], Policy] = load_policy,
    ) -> None:
        """`prepare` runs before a policy takes effect, and raises SetupError to reject it."""
        self._path = path
        self._prepare = prepare
        self._read = load
        self._scripts: list[Path] = []
        self._loaded = self._stamp()
        self.current = self._load()
        self.error: str | None = None

    def reload_soon(self) -> None:
        self._loaded = []

    async def watch(self) -> None:
        previous = self._loaded
        while True:
            await asyncio.sleep(_POLL_S)
            stamp = await asyncio.to_thread(self._stamp)
            # A file that is still being written could load without its last rules.
            if stamp == previous and stamp != self._loaded:
                with thread_at_work():
                    await asyncio.to_thread(self._reload, stamp)
            previous = stamp

    def _load(self) -> Policy:
        policy = self._read(self._path)
        self._prepare(policy)
        programs = (tool.runs for tool in policy.upstreams if isinstance(tool.runs, Program))
        self._scripts = [program.script.path for program in programs if program.script]
        for warning in policy.warnings:
            log(logging.WARNING, "policy_warning", warning=str(warning))
        return policy

    def _reload(self, stamp: _Stamp) -> None:
        try:
            policy = self._load()
        except Exception as error:
            self.error = str(error) if isinstance(error, SetupError) else type(error).__name__
            kept = self.current.version
            log(logging.ERROR, "policy_rejected", faults=self.error.splitlines(), kept=kept)
        else:
            if self._stamp() != stamp:
                return  # The files changed while they were read, so this may mix two versions.
            self.current, self.error = policy, None
            log(logging.INFO, "policy_loaded", version=policy.version)
        self._loaded = stamp

    def _stamp(self) -> _Stamp:
        try:
            files = policy_files(self._path) + function_files(self._path) + self._scripts
            stats = [
                (file, file.stat()) for file in files if file not in self._scripts or file.exists()
            ]
        except OSError:
            return None
        return [(file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]
