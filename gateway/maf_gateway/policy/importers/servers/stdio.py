"""The entry of a server that is started as a command, with what its sandbox must let it have."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.programs import FILES, literal
from maf_gateway.policy.importers.servers.config_file import Server
from maf_gateway.policy.importers.servers.npm import npx_launch
from maf_gateway.policy.importers.servers.pypi import python_tool_launch
from maf_gateway.policy.importers.servers.runtimes import Launch, Shell, launch_of
from maf_gateway.policy.importers.servers.values import SecretFiles, is_setting, names_a_secret
from maf_gateway.upstreams.sandbox.grants import SHARED, STATE
from maf_gateway.upstreams.sandbox.launch import PATH
from maf_pii import Scanner

# Servers that write beside their own code unless a variable says otherwise.
_STATE_FILES = {"@modelcontextprotocol/server-memory": ("MEMORY_FILE_PATH", "memory.jsonl")}
_OF_THE_SANDBOX = ("HOME", "PATH", "PWD", "TMPDIR")
_PATH_NAME = re.compile(r"(?:conf|config|db|dir|directory|file|folder|path|repo|repository|root)$")
_PATH_START = re.compile(r"/|~(?:/|$)|\.\.?(?:/|$)")
_BEFORE_A_VALUE = re.compile(r"\A(?:--?[\w.-]+=)?(?:sqlite:///(?=/)|file://(?=/))?")


@dataclass(frozen=True)
class Options:
    """What the command line adds to each server."""

    writable: Sequence[Path] = ()
    files: Sequence[Path] = ()
    hosts: Sequence[str] = ()
    memory_mb: int | None = None
    config: Path | None = None
    """The client's own file, which holds every server's secrets."""


@dataclass
class StdioEntry:
    server: Server
    options: Options
    secrets: SecretFiles
    named: list[Path] = field(default_factory=list)
    """The paths in its arguments and variables, whether or not they exist."""
    writable: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        server = self.server
        self._shell = Shell(server.folder, server.env)
        self._launch = launch = _resolve(self._shell, server.command)
        self._cwd = launch.cwd or server.cwd
        self._shell = Shell(self._cwd or server.folder, server.env)
        self.notes += launch.notes
        self.named += [server.cwd] if server.cwd else []
        words = launch.arguments
        arguments = map(self._argument, ["", *words], words)
        self._command = [literal(word) for word in (*launch.program, *arguments)]
        self._plain: list[str] = []
        self._env = dict(launch.env)
        given = {k: v for k, v in server.env.items() if k not in _OF_THE_SANDBOX}
        if launch.package in _STATE_FILES:
            name, file = _STATE_FILES[launch.package]
            if not given.get(name, "").startswith(("/", "~", "${")):
                self._env[name] = f"{STATE}/{Path(given.pop(name, '') or file).name}"
        for name, value in given.items():
            self._set(name, value)
        folder = os.path.dirname(launch.program[0])  # noqa: PTH120
        if folder and folder not in PATH.split(os.pathsep):
            self._env["PATH"] = os.pathsep.join([folder, PATH])

    @property
    def keeps_state(self) -> bool:
        return any(value.startswith(f"{STATE}/") for value in self._env.values())

    def names(self, folder: Path) -> bool:
        real = folder.resolve()
        named = [path.resolve() for path in self.named]
        return any(path.is_relative_to(real) or real.is_relative_to(path) for path in named)

    def grant(self, folder: Path) -> None:
        self.writable.append(folder)
        repositories = (path for path in (*self.named, folder) if (path / ".git").exists())
        if (repository := next(repositories, None)) and "GIT_AUTHOR_NAME" not in self._env:
            self._commit_as_user(repository)

    def written(self) -> dict[str, Any]:
        launch, options = self._launch, self.options
        apart = [path.resolve() for path in (*options.writable, options.config) if path]
        projects = (part for folder in launch.projects for part in _without(folder, apart))
        code = _outermost(path for path in (*launch.code, *projects) if path.exists())
        readable = [path for path in (*self.named, *options.files) if path.exists()]
        sandbox = {
            "code": _outside(code, map(Path, SHARED)),
            "readable": _outside(_outermost(readable), [*code, *self.writable]),
            "writable": [str(path) for path in self.writable],
            "cwd": str(self._cwd or ""),
            "files": [str(path) for path in options.files],
            "env": self._env,
            "plain_env": self._plain,
            "hosts": list(options.hosts),
            "memory_mb": options.memory_mb,
        }
        entry = {"name": self.server.name, "command": self._command}
        given = {key: value for key, value in sandbox.items() if value}
        return entry | ({"sandbox": given} if given else {})

    def _argument(self, before: str, word: str) -> str:
        start = str(_BEFORE_A_VALUE.findall(word)[0])
        value = word.removeprefix(start)
        flag = start.partition("=")[0] if start.startswith("-") else before
        flag = flag if flag.startswith("-") and "=" not in flag else ""
        if not value.startswith("-") and (path := self._path(flag, value)):
            return start + path
        is_secret = names_a_secret(flag) and not re.fullmatch(r"-.*|[a-z]{0,8}|[0-9]{1,6}", value)
        if is_secret or any(span.type == "secret" for span in Scanner().spans(value)):
            moved = self.secrets.without_login("password", value)
            name = flag.strip("-") or "argument"
            return start + (moved if moved != value else self.secrets.refer_to(name, value))
        return self.secrets.without_login("password", word)

    def _set(self, name: str, value: str) -> None:
        parts = value.split(os.pathsep) if name.endswith("PATH") else [value]
        if all(paths := [self._path(name, part) or "" for part in parts]):
            self._env[name], is_plain = os.pathsep.join(paths), names_a_secret(name)
        else:
            self._env[name] = self.secrets.refer_to(name, value)
            is_plain = self._env[name] != value and is_setting(name, value)
        self._plain += [name] if is_plain else []

    def _path(self, name: str, text: str) -> str | None:
        """The text as an absolute path, if it names one on the host."""
        if not text or "${" in text or len(text) > 1024 or Path(text).is_relative_to(FILES):
            return None
        path = self._shell.path(text)
        given = path in (*self.options.writable, *self.options.files)
        if not (given or _is_path(name, text, path)):
            return None
        self.named.append(path)
        return text if text.startswith("/") else str(path)

    def _commit_as_user(self, repository: Path) -> None:
        """The sandbox has no ~/.gitconfig."""
        for key in ("name", "email"):
            with suppress(SetupError):
                git = self._shell.require("git")
                value = self._shell.run(git, "-C", repository, "config", f"user.{key}")
                for role in ("AUTHOR", "COMMITTER"):
                    if (name := f"GIT_{role}_{key.upper()}") not in self._env:
                        self._env[name] = self.secrets.refer_to(name, value)
                        self._plain.append(name)


def _resolve(shell: Shell, command: Sequence[str]) -> Launch:
    program, *arguments = command
    name = Path(program).name.removesuffix(".cmd").removesuffix(".exe")
    if name == "cmd" and arguments[1:] and arguments[0].lower() == "/c":
        return _resolve(shell, arguments[1:])
    if name in ("docker", "podman"):
        raise SetupError(
            "A container cannot start in the sandbox. Run it with an HTTP port and import its "
            "URL, or give the server's npx or uvx command."
        )
    if name in ("npx", "bunx", "pnpx"):
        return npx_launch(shell, program, arguments)
    if (name, *arguments[:1]) in (("npm", "exec"), ("pnpm", "dlx"), ("yarn", "dlx")):
        return npx_launch(shell, program, arguments[1:])
    if name in ("uv", "uvx", "pipx"):
        return python_tool_launch(shell, program, arguments)
    # Such a command is written for the sandbox, where `python` is the gateway's own.
    if any(Path(word).is_relative_to(FILES) for word in command[:2]):
        return Launch([program], arguments)
    return launch_of(shell, shell.require(program), arguments)


def _is_path(name: str, text: str, path: Path) -> bool:
    """`name` is that of the option or variable, and `path` is where the text would lead."""
    is_for_paths, starts_so = bool(_PATH_NAME.search(name.lower())), bool(_PATH_START.match(text))
    # The sandbox has its own /dev, and `--base-path /` is a URL's.
    if path.is_relative_to("/dev") or (text == "/" and name):
        return False
    if os.path.exists(path):  # noqa: PTH110
        return is_for_paths or starts_so or "/" in text or bool(path.suffix)
    if starts_so and path.parent.name and os.path.exists(path.parent):  # noqa: PTH110
        return True
    # A URL's path, or a key in base64, may start with a slash too.
    return starts_so and (is_for_paths or text[0] != "/") and not names_a_secret(name)


def _without(path: Path, apart: Sequence[Path]) -> Iterator[Path]:
    """A project's folder, or its entries if it holds something that is not code."""
    real = path.resolve()
    if real in apart:
        return
    if any(inner.is_relative_to(real) for inner in apart):
        for entry in sorted(path.iterdir()):
            if not entry.is_symlink() and (entry.is_dir() or entry.is_file()):
                yield from _without(entry, apart)
    else:
        yield path


def _outermost(paths: Iterable[Path]) -> list[Path]:
    """A link stays, since what it leads to may lie elsewhere."""
    found = list(dict.fromkeys(paths))
    return [
        path
        for path in found
        if not any(other != path and _is_within(path, other) for other in found)
    ]


def _outside(paths: Iterable[Path], folders: Iterable[Path]) -> list[str]:
    folders = list(folders)
    return [str(path) for path in paths if not any(_is_within(path, f) for f in folders)]


def _is_within(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and path.resolve().is_relative_to(folder.resolve())
