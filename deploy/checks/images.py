"""Builds the images with buildah, and runs them with no engine."""

import asyncio
import functools
import json
import os
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path

import psutil

from testbed import servers
from tests.deploy.chart import ROOT, program
from tests.deploy.node import start_process
from tests.support.lab import eventually

LIMITS = ("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096")


@contextmanager
def model_mirror(folder):
    """Serves the models that are installed here as wheels, laid out as their releases are."""
    for name in ("en_core_web_sm", "zh_core_web_sm"):
        installed = distribution(name)
        release, site = f"{name}-{installed.version}", Path(installed.locate_file(""))
        (folder / release).mkdir(parents=True)
        with zipfile.ZipFile(folder / release / f"{release}-py3-none-any.whl", "w") as wheel:
            for file in (*(site / name).rglob("*"), *(site / f"{release}.dist-info").iterdir()):
                if "__pycache__" not in file.parts:
                    wheel.write(file, file.relative_to(site))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Builder:
    def __init__(self, folder):
        self._folder = folder
        self._trust = ("--signature-policy", folder / "trust.json")
        (folder / "trust.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')

    def _buildah(self, *words):
        storage = ("--root", self._folder / "storage", "--runroot", self._folder / "run")
        command = [program("buildah"), "--storage-driver", "vfs", *storage, *words]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    def import_base(self, files):
        empty = self._buildah("from", *self._trust, "scratch")
        self._buildah("add", empty, files, "/")
        self._buildah("commit", *self._trust, "--rm", empty, "localhost/base")

    def build(self, name, context=ROOT, **arguments):
        """Gives the image's files and its settings."""
        given = {"BASE": "localhost/base", **arguments}
        self._buildah(
            *("build", *self._trust, *LIMITS, "--isolation", "chroot", "--pull=never"),
            # The OCI format has no health checks.
            *("--format", "docker", "--tag", name, "--file", context / f"Dockerfile.{name}"),
            *(f"--build-arg={key}={value}" for key, value in given.items()),
            context,
        )
        container = self._buildah("from", *self._trust, "--pull=never", f"localhost/{name}")
        settings = json.loads(self._buildah("inspect", "--type", "image", name))["Docker"]["config"]
        return Path(self._buildah("mount", container)), settings


class Container:
    """Runs an image's own entrypoint as process 1: as its user, with no capability, on a read-only
    root. It shares the machine's network, so give it loopback addresses and free ports."""

    def __init__(self, image, folder, env, mounts, masked_proc=False):
        self._files, self._settings = image
        Path(self._files, "etc/hosts").write_text("127.0.0.1 localhost\n")
        self._masked_proc, self.log = masked_proc, folder / "log"
        self._env = dict(pair.split("=", 1) for pair in self._settings["Env"]) | env
        self._user, self._group = self._settings["User"].split(":")
        (state := folder / "state").mkdir(parents=True, exist_ok=True)
        os.chown(state, int(self._user), int(self._group))
        self._mounts = ["--bind", state, "/var/lib/maf"]
        for inside, outside in mounts.items():
            self._mounts += ["--ro-bind", outside, inside]

    def _command(self, words):
        # As a container engine does, bubblewrap masks parts of /proc.
        unmask = "" if self._masked_proc else "mount -t proc proc /proc && "
        return [
            *(servers.program("bwrap"), "--unshare-pid", "--as-pid-1", "--cap-add", "ALL"),
            *("--ro-bind", self._files, "/", "--dev", "/dev", "--proc", "/proc"),
            *("--perms", "1777", "--tmpfs", "/tmp"),
            *(*self._mounts, "--chdir", self._settings["WorkingDir"]),
            *("sh", "-c", f'{unmask}exec "$@"', "sh", "setpriv", "--clear-groups"),
            *(f"--reuid={self._user}", f"--regid={self._group}", "--no-new-privs"),
            *("--bounding-set=-all", "--inh-caps=-all", *words),
        ]

    async def execute(self, *words):
        pipe, both = subprocess.PIPE, subprocess.STDOUT
        process = await asyncio.create_subprocess_exec(
            *self._command(words), env=self._env, stdout=pipe, stderr=both
        )
        output, _ = await process.communicate()
        return process.returncode, output.decode().strip()

    async def is_healthy(self):
        return (await self.execute(*self._settings["Healthcheck"]["Test"][1:]))[0] == 0

    async def start(self, stack, *arguments):
        words = [*self._settings["Entrypoint"], *(arguments or self._settings["Cmd"])]
        self._process = await start_process(stack, self._command(words), self._env, self.log)

        async def is_up():
            assert self._process.returncode is None, self.log.read_text()
            return await self.is_healthy()

        await eventually(is_up, 180)

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    async def stop(self):
        self.processes()[0].terminate()
        return await self._process.wait()
