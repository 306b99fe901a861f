"""Does a kubelet's work for rendered pods, with plain processes on loopback.

A container's paths move into a folder, and its ports to free ones. All else is as rendered.
"""

import asyncio
import base64
import itertools
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from testbed.servers import free_port
from tests.deploy.chart import containers_of, pod_of
from tests.support.lab import eventually

_PATHS = re.compile(r"(?<![\w/.])/(?:etc/maf|var/lib/maf|run/maf|(?:var/)?run/secrets)\b")
_PORTS = re.compile(r"(?:^|(?<=127\.0\.0\.1:))1?80(?:80|81|90)\b")
_versions = itertools.count()


def project(folder, files):
    """As a kubelet writes a ConfigMap: into a new hidden folder, then a symlink is swapped."""
    version = folder / f"..{next(_versions)}"
    version.mkdir(parents=True)
    for name, text in files.items():
        (version / name).write_text(text)
    (folder / "..data_tmp").symlink_to(version.name)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def search_path(*folders):
    return os.pathsep.join(map(str, [Path(sys.executable).parent, *folders, os.environ["PATH"]]))


async def start_process(stack, command, env, log):
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            env=env,
            cwd=log.parent,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    async def end():
        if process.returncode is None:
            os.killpg(process.pid, 9)
        await process.wait()

    stack.push_async_callback(end)
    return process


@dataclass
class Container:
    spec: dict
    root: Path
    ports: dict
    addresses: dict
    env: dict = None
    process: asyncio.subprocess.Process = None

    def moved(self, text):
        for address, here in self.addresses.items():
            text = text.replace(address, here)
        text = _PATHS.sub(lambda path: f"{self.root}{path[0]}", text)
        text = _PORTS.sub(lambda port: str(self.ports[int(port[0])]), text)
        return text.replace("0.0.0.0", "127.0.0.1")

    def url(self, port, scheme="http"):
        return f"{scheme}://127.0.0.1:{self.ports[port]}"

    async def passes(self, probe):
        get = self.spec[probe]["httpGet"]
        url = self.url(get["port"], get.get("scheme", "http").lower()) + get["path"]
        try:
            async with aiohttp.ClientSession() as http, http.get(url, ssl=False) as response:
                return response.status == 200
        except aiohttp.ClientError:
            return False

    async def execute(self, *command):
        """As `kubectl exec`."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *command, env=self.env, cwd=self.root, stdout=pipe, stderr=asyncio.subprocess.STDOUT
        )
        output = (await process.communicate())[0].decode().strip()
        assert process.returncode == 0, output
        return output


class Node:
    def __init__(self, folder, stack, objects, issue_token, addresses):
        """`addresses` maps the cluster's addresses to servers of the test."""
        self.objects, self.addresses = objects, addresses
        self._folder, self._stack, self._issue_token = folder, stack, issue_token
        self._numbers = itertools.count()
        self._projected = []

    def add(self, kind, name, **data):
        if kind == "Secret":
            data = {key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
        self.objects[kind, name] = {"data": data}

    def read(self, kind, name):
        data = self.objects[kind, name]["data"]
        if kind == "Secret":
            return {key: base64.b64decode(text).decode() for key, text in data.items()}
        return data

    def sync(self):
        for folder, volume, account, container in self._projected:
            files = self._files(volume, account)
            if "configMap" in volume:
                files = {name: container.moved(text) for name, text in files.items()}
            project(folder, files)

    async def run(self, deployment):
        """Starts each container of the project's images. The others are set up for `execute`."""
        pod = pod_of(self.objects["Deployment", deployment])
        ports = {port: free_port() for port in (8080, 8081, 8090, 18080, 18081)}
        containers = {}
        for name, spec in containers_of(pod).items():
            root = self._folder / f"container-{next(self._numbers)}"
            container = containers[name] = Container(spec, root, ports, self.addresses)
            self._mount(container, pod)
            container.env = {"PATH": search_path()} | dict(self._environment(container))
            if image := re.search(r"/maf(-gateway|-kernel):", spec["image"]):
                await self._start(container, "maf" + image[1].removesuffix("-kernel"))
        return containers

    async def _start(self, container, entrypoint):
        log = container.root / "log"
        command = [entrypoint, *map(container.moved, container.spec["args"])]
        container.process = await start_process(self._stack, command, container.env, log)

        async def started():
            assert container.process.returncode is None, log.read_text()
            return await container.passes("startupProbe")

        await eventually(started, 120)
        assert await container.passes("readinessProbe")
        assert await container.passes("livenessProbe")

    def _environment(self, container):
        for variable in container.spec["env"]:
            if "value" in variable:
                yield variable["name"], container.moved(variable["value"])
                continue
            reference = variable["valueFrom"]["secretKeyRef"]
            secret = self.read("Secret", reference["name"])
            if reference["key"] in secret or not reference.get("optional"):
                yield variable["name"], secret[reference["key"]]

    def _mount(self, container, pod):
        volumes = {volume["name"]: volume for volume in pod["volumes"]}
        for mount in container.spec["volumeMounts"]:
            volume, at = volumes[mount["name"]], container.root / mount["mountPath"].lstrip("/")
            at.parent.mkdir(parents=True, exist_ok=True)
            if claim := volume.get("persistentVolumeClaim", {}).get("claimName"):
                assert ("PersistentVolumeClaim", claim) in self.objects
                (kept := self._folder / f"claim-{claim}").mkdir(exist_ok=True)
                at.symlink_to(kept)
            elif "emptyDir" in volume:
                at.mkdir()
            else:
                assert "subPath" not in mount
                self._projected.append((at, volume, pod["serviceAccountName"], container))
        self.sync()

    def _files(self, source, account):
        if projected := source.get("projected"):
            parts = (self._files(part, account) for part in projected["sources"])
            return {name: text for part in parts for name, text in part.items()}
        if token := source.get("serviceAccountToken"):
            return {token["path"]: self._issue_token(account, token.get("audience"))}
        kind, named = (
            ("Secret", source["secret"])
            if "secret" in source
            else ("ConfigMap", source["configMap"])
        )
        data = self.read(kind, named.get("secretName") or named["name"])
        if "items" in named:
            return {item["path"]: data[item["key"]] for item in named["items"]}
        return data
