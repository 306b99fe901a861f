"""Sets the limits, unpacks the workspace, runs the tool, and packs the workspace again.

It talks to the gateway on the socket whose number is its argument:

    in   the job as a line of JSON, then the workspace as a tar
    out  one byte when it is set up, with the proxy's listener if the tool has hosts;
         then the tool's exit status as a line, and the workspace if it is to be kept

The tool runs as the same user, so the gateway trusts nothing that comes after the first byte.
"""

from __future__ import annotations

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
        if job["has_workspace"]:
            _unpack(link)
        link.read()
        for name, source in job["sources"].items():
            path = Path("/tmp/tools", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
        for name, limits in job["limits"].items():
            resource.setrlimit(getattr(resource, name), limits)
        _report_ready(control, job)
        status = _run(job)
        link.write(b"%d\n" % status)
        if status == 0 and job["keep"]:
            _pack(link)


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
        tool = subprocess.Popen(job["command"], env=job["env"], start_new_session=True)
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
