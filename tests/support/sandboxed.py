"""Local tools for the tests, each of which presses on one limit of the sandbox."""

import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Annotated, Literal


def add(a: int, b: Annotated[float, "What to add"] = 1, unit: Literal["kg", "g"] | None = None):
    """Add two numbers."""
    print("this is not the result")
    return {"sum": a + b, "unit": unit}


async def fail(message: str):
    raise ValueError(message)


def write(path: str, text: str = "x", times: int = 1, then_fail: bool = False):
    with Path(path).open("a") as file:
        file.write(text * times)
    assert not then_fail


def read(path: str):
    return Path(path).read_text()


def fill(files: int, megabytes: int, sparse: bool = False):
    for number in range(files):
        with Path(str(number)).open("wb") as file:
            file.truncate(megabytes * 2**20) if sparse else file.write(bytes(megabytes * 2**20))


def spin():
    while True:
        pass


def allocate(megabytes: int):
    return len(bytearray(megabytes * 2**20))


def spawn(count: int):
    children = []
    try:
        while len(children) < count:
            children.append(subprocess.Popen(["sleep", "60"]))
    except BlockingIOError:
        pass
    return len(children)


def linger(seconds: str):
    Path("left").touch()
    subprocess.Popen(["sleep", seconds], start_new_session=True)
    time.sleep(60)


def shout(size: int):
    return "a " * size


def look_around():
    processes = [path for path in Path("/proc").iterdir() if path.name.isdigit()]
    nested = subprocess.run(["unshare", "--user", "true"], capture_output=True, check=False)
    return {"env": dict(os.environ), "processes": len(processes), "nested": nested.returncode == 0}


def connect(port: int):
    socket.create_connection(("127.0.0.1", port), timeout=5).close()


def fetch(url: str, ca: str | None = None):
    import ssl

    try:
        context = ssl.create_default_context(cadata=ca) if ca else None
        return urllib.request.urlopen(url, context=context).read().decode()
    except urllib.error.URLError as error:
        return str(error)
