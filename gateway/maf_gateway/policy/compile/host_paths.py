"""The host's files that a stdio MCP server is granted, each at its own path."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema import spec

SERVER_KEYS = ("code", "cwd", "readable", "writable")


@dataclass(frozen=True, slots=True)
class HostPaths:
    """Paths are absolute. Their links are followed each time that the server starts."""

    server: str
    code: tuple[Path, ...]
    readable: tuple[Path, ...]
    writable: tuple[Path, ...]
    cwd: Path | None

    @property
    def granted(self) -> tuple[Path, ...]:
        return (*self.writable, *self.readable, *self.code)


def absolute(written: str | Path, base: Path) -> Path:
    # `resolve` would follow links, and `Path.expanduser` raises for an unknown user.
    return Path(os.path.abspath(base / os.path.expanduser(written)))  # noqa: PTH100, PTH111


def compile_host_paths(server: str, sandbox: spec.SandboxSpec, place: Place) -> HostPaths:
    def paths(key: str, written: list[str]) -> tuple[Path, ...]:
        if all(text and "\0" not in text and "${" not in text for text in written):
            return tuple(absolute(text, place.file.parent) for text in written)
        (place / key).error("write a path, with no reference in it")
        return ()

    found = HostPaths(
        server,
        paths("code", sandbox.code),
        paths("readable", sandbox.readable),
        paths("writable", sandbox.writable),
        next(iter(paths("cwd", [sandbox.cwd] if sandbox.cwd else [])), None),
    )
    if found.cwd and not any(
        found.cwd.is_relative_to(path) or path.is_relative_to(found.cwd) for path in found.granted
    ):
        (place / "cwd").error("the server cannot see this folder; list it under 'readable' too")
    return found
