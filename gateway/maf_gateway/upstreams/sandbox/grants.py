"""Which of the host's paths an MCP server may be granted."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import maf_gateway
import maf_pii
from maf_gateway.policy.compile.credentials import FileCredential
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.host_paths import HostPaths
from maf_gateway.policy.compile.programs import Program
from maf_gateway.policy.load.files import function_files, functions_folder, policy_files
from maf_gateway.policy.model import Policy

INSIDE = "/maf"
STATE = "/state"
SHARED = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64",
    "/etc/alternatives", "/etc/ld.so.cache", "/etc/ssl/certs", "/etc/pki/tls/certs",
    "/etc/pki/ca-trust/extracted", sys.base_prefix, sys.prefix,
)  # fmt: skip
"""What every sandbox can read."""

_OF_THE_SANDBOX = ("/dev", "/files", "/proc", "/sys", INSIDE, STATE)
_MOST_LINKS = 40


def packages_folder() -> Path:
    """Where `import mcp` installs servers."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")  # noqa: PTH111
    return Path(data, "maf", "packages").absolute()


def credentials_folder() -> Path:
    """Where `import mcp` keeps the values that it leaves out of a policy."""
    return packages_folder().with_name("credentials")


class Route(NamedTuple):
    """Where a path leads, and each symbolic link on the way there."""

    real: Path
    links: tuple[Path, ...]

    @classmethod
    def of(cls, path: Path) -> Route:
        real, links = Path("/"), list[Path]()
        ahead = list(reversed(path.absolute().parts))
        while ahead:
            step = real.parent if (name := ahead.pop()) == ".." else real / name
            if os.path.islink(step) and len(links) < _MOST_LINKS:  # noqa: PTH114
                links.append(step)
                ahead += reversed(step.readlink().parts)
            else:
                real = step
        return cls(real, tuple(links))

    def is_changeable_from(self, folder: Path) -> bool:
        """Whoever writes in the folder can change what this path holds, or where it leads."""
        inside = any(path.is_relative_to(folder) for path in (self.real, *self.links))
        return inside or folder.is_relative_to(self.real)


@dataclass(frozen=True)
class Grants:
    """Nothing is cached, since a path may lead elsewhere the next time that a server starts."""

    state: Path
    secrets: tuple[Path, ...] = ()
    """The policy's files and its credentials."""
    servers: tuple[HostPaths, ...] = ()
    programs: tuple[Path, ...] = ()
    """The scripts that local tools run."""

    @classmethod
    def of(cls, policy: Policy, state: Path, private: Iterable[Path]) -> Grants:
        programs = [tool.runs for tool in policy.upstreams if isinstance(tool.runs, Program)]
        return cls(
            state.absolute(),
            (*_with_policy_files(private), *_secret_files(policy)),
            tuple(program.host_paths for program in programs if program.host_paths),
            tuple(program.script.path for program in programs if program.script),
        )

    @property
    def private(self) -> tuple[Path, ...]:
        return self.state, credentials_folder(), *self.secrets

    def forbidden(self) -> list[str]:
        """What makes the policy unfit to load. A server cannot bring any of it about."""
        return [
            _worded(paths, path, reason)
            for paths in self.servers
            for path in paths.granted
            if not self._swappable(route := Route.of(path))
            and (reason := self.refusal(route.real, path in paths.writable))
        ]

    def errors(self, paths: HostPaths) -> list[str]:
        """Why the server cannot start."""
        return [
            _worded(paths, path, reason)
            for path in paths.granted
            if (reason := self.error(Route.of(path), path in paths.writable))
        ]

    def error(self, route: Route, writable: bool) -> str | None:
        if link := self._swappable(route):
            return f"a server can change the link {link}; grant the path that it leads to"
        if reason := self.refusal(route.real, writable):
            return reason
        if not os.path.exists(route.real):  # noqa: PTH110
            return "it does not exist"
        if not (route.real.is_dir() or (route.real.is_file() and not writable)):
            return "it is not a folder" if writable else "it is neither a folder nor a file"
        return None

    def refusal(self, real: Path, writable: bool) -> str | None:
        """A folder that holds a private path can be read, since that path is then left out."""
        if real == real.parent or any(map(real.is_relative_to, _OF_THE_SANDBOX)):
            return "the sandbox needs that path for itself"
        for private in self.private:
            route = Route.of(private)
            if route.is_changeable_from(real) if writable else real.is_relative_to(route.real):
                what = "state" if private == self.state else "policy or credentials"
                return f"that would expose the gateway's {what} in {private}"
        for code in self._code() if writable else ():
            if Route.of(code).is_changeable_from(real):
                return f"that would let it change the programs in {code}"
        # Python imports from these, and one of them may be the working folder.
        for folder in map(Path, sys.path) if writable else ():
            if Route.of(folder).real.is_relative_to(real):
                return f"that would let it change the programs in {folder}"
        return None

    def _code(self) -> Iterator[Path]:
        yield from map(Path, (*SHARED, "/etc", *maf_gateway.__path__, *maf_pii.__path__))
        yield from (packages_folder(), *self.programs)
        yield from (path for paths in self.servers for path in paths.code)

    def _swappable(self, route: Route) -> Path | None:
        folders = [Route.of(folder).real for paths in self.servers for folder in paths.writable]
        return next((link for link in route.links if any(map(link.is_relative_to, folders))), None)


def _worded(paths: HostPaths, path: Path, reason: str) -> str:
    verb = "write to" if path in paths.writable else "read"
    return f"The MCP server '{paths.server}' cannot {verb} {path}: {reason}."


def _with_policy_files(paths: Iterable[Path]) -> Iterator[Path]:
    """A file in a policy's folder may be a link to somewhere else."""
    for path in paths:
        yield path.absolute()
        if functions := function_files(path):
            yield functions_folder(path).absolute()
        files = [*policy_files(path), *functions]
        yield from (file.absolute() for file in files if Route.of(file).links)


def _secret_files(policy: Policy) -> Iterator[Path]:
    credentials = policy.credentials
    credentials += (c for webhook in policy.webhooks.values() for c in webhook.url.credentials())
    yield from {c.path for c in credentials if isinstance(c, FileCredential)}
    for tool in policy.upstreams:
        if isinstance(tool.runs, Endpoint):
            yield from tool.runs.key_files
