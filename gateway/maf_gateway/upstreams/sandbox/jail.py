"""The bubblewrap command line: what a local tool can see, and as whom it runs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath

from maf_gateway.upstreams.sandbox.grants import INSIDE, SHARED, Grants
from maf_gateway.upstreams.sandbox.mounts import Mounts, User

PYTHON = sys.executable
WORKSPACE = "/workspace"

_APART = (
    "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
    "--hostname", "sandbox", "--new-session", "--die-with-parent",
)  # fmt: skip

# No process limit binds root, so a root gateway hands over to nobody. In a user namespace with no
# mapping, that user's processes are counted apart from the host's, and it can make no further one.
_AS_ROOT = ("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID")
_AS_USER = ("--unshare-user", "--disable-userns")

_PROBE_S = 20


class Jail:
    def __init__(self, grants: Grants) -> None:
        """Private paths stay out of sight even where they lie inside one that is mounted."""
        self.grants = grants
        self._bwrap = shutil.which("bwrap")
        self._is_root = os.geteuid() == 0
        # An application's folder, such as /usr/src/app, often holds its settings.
        home = [] if str(Path.cwd()) in SHARED else [Path.cwd()]
        self._private = sorted({path.resolve() for path in (*grants.private, *home)})
        self._mounts = {PurePath(path): Path(path) for path in SHARED if Path(path).exists()}
        self._mounts[PurePath(INSIDE)] = Path(__file__).with_name("inside")

    @property
    def own_processes(self) -> int:
        """Those that count against a tool's limit without being the tool's."""
        return 1 if self._is_root else 2

    def command(
        self, files: Mapping[PurePath, Path], granted: Mounts, workspace_bytes: int, *run: str
    ) -> list[str]:
        line = [str(self._bwrap), *_APART, *(_AS_ROOT if self._is_root else _AS_USER)]
        line += ["--proc", "/proc", "--dev", "/dev"]
        for scratch in (WORKSPACE, "/tmp"):
            line += ["--size", str(workspace_bytes), "--perms", "0777", "--tmpfs", scratch]
        shared = {**self._mounts, **files}.items()
        mounts = [(at, list(self._mounting(at, outside.resolve()))) for at, outside in shared]
        made: set[PurePath] = set()
        for inside, options in sorted([*mounts, *granted.options.items()], key=lambda m: m[0]):
            # bubblewrap would make them for their owner alone.
            for parent in sorted(set(inside.parents[:-1]) - made):
                line += ["--dir", str(parent)]
            made.update(inside.parents)
            line += options
        for path in (*granted.listed, "/dev", "/"):
            line += ["--remount-ro", str(path)]
        if self._is_root and granted.user.uid == 0:
            line += ["--remount-ro", "/proc"]
        hand_over = _handing_over(granted.user) if self._is_root else []
        return [*line, "--chdir", WORKSPACE, "--", *hand_over, PYTHON, "-I", "-S", *run]

    def error(self) -> str | None:
        """Why no tool can run in it, and how to fix that."""
        if self._bwrap is None:
            return "bwrap is not on the path. Install 0.8 or later: apt install bubblewrap"
        command = self.command({}, Mounts(), 2**20, "-c", f"open('{INSIDE}/supervise.py')")
        try:
            probe = subprocess.run(
                command, env={}, capture_output=True, timeout=_PROBE_S, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"bubblewrap does not start: {type(error).__name__}"
        if probe.returncode == 0:
            return None
        return (
            f"bubblewrap failed: {probe.stderr.decode(errors='replace').strip()[-300:]}\n"
            "It needs version 0.8 or later, and a host or container that allows user namespaces."
        )

    def _mounting(self, inside: PurePath, outside: Path) -> Iterator[str]:
        yield from ("--ro-bind", str(outside), str(inside))
        covered: list[Path] = []
        for path in self._private:
            within = path.is_relative_to(outside) and not any(map(path.is_relative_to, covered))
            if within and path.exists():
                covered.append(path)
                at = str(inside / path.relative_to(outside))
                if path.is_dir():
                    # bubblewrap must still be able to mount a virtual environment that lies in it.
                    yield from ("--size", "4096", "--tmpfs", at)
                else:
                    yield from ("--ro-bind", os.devnull, at)


def _handing_over(user: User) -> list[str]:
    ids = [f"--reuid={user.uid}", f"--regid={user.gid}", "--clear-groups"]
    return ["setpriv", *ids, "unshare", "--user"]
