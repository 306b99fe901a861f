"""What an MCP server's sandbox gets from the host: its granted paths, and its state folder."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from maf_gateway.policy.compile.host_paths import HostPaths
from maf_gateway.upstreams.sandbox.grants import SHARED, STATE, Grants, Route

# bubblewrap takes 9,000 arguments.
MAX_MOUNTS = 2000


class NotGranted(OSError):
    """Its message names paths from the policy, and nothing else."""


class User(NamedTuple):
    uid: int
    gid: int


NOBODY = User(65534, 65534)


@dataclass
class Mounts:
    options: dict[PurePath, list[str]] = field(default_factory=dict)
    """bubblewrap's, for each path in the sandbox."""
    listed: list[Path] = field(default_factory=list)
    """Folders whose entries are mounted one by one. They are made read-only afterwards."""
    inodes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """What was checked, which the supervisor compares with what was mounted."""
    user: User = NOBODY
    """Whom a gateway that runs as root hands over to."""


def user_for(paths: HostPaths) -> User:
    """The owner of the first path that `nobody` could not use, so that new files are theirs."""
    for path in paths.granted:
        found = path.stat()
        needed = stat.S_IROTH | (stat.S_IXOTH if stat.S_ISDIR(found.st_mode) else 0)
        if path in paths.writable or found.st_mode & needed != needed:
            return User(found.st_uid, found.st_gid)
    return NOBODY


def mounts_for(paths: HostPaths, grants: Grants) -> Mounts:
    routes = {path: Route.of(path) for path in paths.granted}
    if errors := grants.errors(paths):
        raise NotGranted(" ".join(errors))
    mounts = Mounts(user=user_for(paths))
    private = [Route.of(path).real for path in grants.private]
    whole: list[Path] = []
    # Writable folders come first, and parents before their children, which they make needless.
    for path in sorted(routes, key=lambda path: (path not in paths.writable, routes[path].real)):
        real, writable = routes[path].real, path in paths.writable
        if grants.error(routes[path], writable):
            raise NotGranted(f"{path} was replaced while the sandbox started.")
        if not any(map(real.is_relative_to, whole)):
            _mount(mounts, real, "--bind" if writable else "--ro-bind", private)
            whole.append(real)
    for link in {link for route in routes.values() for link in route.links}:
        if not any(map(link.is_relative_to, [*whole, *map(Path, SHARED)])):
            mounts.options[link] = _link(link)
    state = _state_folder(grants.state, paths.server, mounts.user)
    mounts.options[PurePath(STATE)] = ["--bind", str(state), STATE]
    return mounts


def _mount(mounts: Mounts, path: Path, option: str, private: list[Path]) -> None:
    if path in private or path in mounts.options:
        return
    if len(mounts.options) >= MAX_MOUNTS:
        raise NotGranted(
            f"{path.parent} holds the gateway's files among over {MAX_MOUNTS} others; "
            "grant the folders in it instead."
        )
    if any(inner.is_relative_to(path) for inner in private):
        # A mount that covered a private file would come off when an editor replaced that file.
        mounts.options[path] = ["--size", str(2**20), "--tmpfs", str(path)]
        mounts.listed.append(path)
        for entry in path.iterdir():
            if entry.is_symlink():
                mounts.options[entry] = _link(entry)
            elif entry.is_dir() or entry.is_file():
                _mount(mounts, entry, option, private)
    else:
        mounts.options[path] = [option, str(path), str(path)]
        mounts.inodes[str(path)] = _inode(path)


def _link(path: Path) -> list[str]:
    """Relative, since bubblewrap may mount through it before the sandbox's root is in place."""
    target = path.readlink()
    relative = os.path.relpath(target, path.parent) if target.is_absolute() else str(target)
    return ["--symlink", relative, str(path)]


def _inode(path: Path) -> tuple[int, int]:
    """Follows no link, since the path had none when it was checked."""
    opened = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if Path(f"/proc/self/fd/{opened}").readlink() != path:
            raise NotGranted(f"{path} was replaced while the sandbox started.")
        found = os.fstat(opened)
    finally:
        os.close(opened)
    return found.st_dev, found.st_ino


def _state_folder(state: Path, server: str, user: User) -> Path:
    folder = state / "servers" / server
    for path in (state, folder.parent, folder):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.geteuid() == 0 and folder.stat().st_uid != user.uid:
        # The server made these, so no link among them is followed.
        for _, folders, files, parent in os.fwalk(folder):
            for name in (*folders, *files):
                os.chown(name, *user, dir_fd=parent, follow_symlinks=False)
        os.chown(folder, *user)
    return folder
