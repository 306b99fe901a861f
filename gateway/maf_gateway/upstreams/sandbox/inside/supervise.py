"""Sets the limits, unpacks the workspace, runs the tool, and packs the workspace again.

It talks to the gateway on the socket whose number is its argument:

    in   the job as a line of JSON, then the workspace as a tar
    out  one byte when it is set up, with the proxy's listener if the tool has hosts;
         then the tool's exit status as a line, and the workspace if it is to be kept

The tool runs as the same user, so the gateway trusts nothing that comes after the first byte.
"""

from __future__ import annotations

import base64
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import tarfile
from contextlib import suppress
from io import BufferedRWPair
from pathlib import Path
from typing import Any

_CANNOT_RUN = 127


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    with control.makefile("rwb") as link:
        job = json.loads(link.readline())
        _check_mounts(job["inodes"])
        try:
            _furnish(job, link)
            fits = True
        except OSError:
            print("the task's workspace does not fit in this tool's workspace_mb", file=sys.stderr)
            fits = False
        link.read()
        for name, limits in job["limits"].items():
            resource.setrlimit(getattr(resource, name), limits)
        _report_ready(control, job)
        status = _run(job) if fits else _CANNOT_RUN
        link.write(b"%d\n" % status)
        if status == 0 and job["keep"]:
            _pack(link)


def _check_mounts(inodes: dict[str, list[int]]) -> None:
    """A path may have been swapped for a link between the gateway's check and the mount."""
    for path, checked in inodes.items():
        found = Path(path).lstat()
        if [found.st_dev, found.st_ino] != checked:
            sys.exit(f"{path} was replaced while the sandbox started")


def _furnish(job: dict[str, Any], link: BufferedRWPair) -> None:
    if job["has_workspace"]:
        _unpack(link)
    files = {Path("/tmp/tools", name): source.encode() for name, source in job["sources"].items()}
    if job["script"] is not None:
        files[Path(job["command"][0])] = base64.b64decode(job["script"])
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o755)


def _report_ready(control: socket.socket, job: dict[str, Any]) -> None:
    if not job["proxy"]:
        control.sendall(b"+")
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            job["env"][name] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        socket.send_fds(control, [b"+"], [listener.fileno()])


def _run(job: dict[str, Any]) -> int:
    try:
        tool = subprocess.Popen(
            job["command"], env=job["env"], cwd=job["cwd"], start_new_session=True
        )
    except OSError as error:
        print(f"cannot run {job['command'][0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_RUN
    status = tool.wait()
    with suppress(ProcessLookupError):
        os.killpg(tool.pid, signal.SIGKILL)
    return status


def _unpack(link: BufferedRWPair) -> None:
    with tarfile.open(fileobj=link, mode="r|") as archive:
        # The sandbox is the boundary, and the tool made these files.
        archive.extraction_filter = lambda member, _: member
        archive.extractall()


def _pack(link: BufferedRWPair) -> None:
    """The same files give the same bytes, so that a call that changed none stores nothing."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mtime, member.uid, member.gid = int(member.mtime), 0, 0
        return member

    if paths := sorted(Path().iterdir()):
        with tarfile.open(fileobj=link, mode="w|") as archive:
            for path in paths:
                archive.add(path, filter=plain)


if __name__ == "__main__":
    main()
