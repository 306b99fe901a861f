"""Finds a program's interpreter, and the files that both need in the sandbox."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.host_paths import absolute
from maf_gateway.policy.importers.writing import printable_line

INSTALL_S = 600

PYTHON = re.compile(r"python[0-9.]*")
_ASK_PYTHON = (
    "import json, site, sys; "
    "print(json.dumps([sys.executable, sys.base_prefix, site.getusersitepackages()]))"
)
_PYTHON_PROJECT = ("pyproject.toml", "setup.py", "requirements.txt")
_NODE_SCRIPTS = (".js", ".mjs", ".cjs", ".ts", ".mts")
_SHOWN_LINES = 20


@dataclass
class Launch:
    program: list[str]
    """The start of the command, which is final."""
    arguments: list[str]
    code: list[Path] = field(default_factory=list)
    """No server may write to any of these."""
    projects: list[Path] = field(default_factory=list)
    """Folders of code that may hold data too."""
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    package: str | None = None
    """The name in its package.json."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Shell:
    """Where the user's client would have started the command."""

    folder: Path
    env: Mapping[str, str]

    def which(self, program: str) -> Path | None:
        if "/" in program:
            return path if (path := self.path(program)).is_file() else None
        folders = [self.env.get("PATH"), os.environ.get("PATH"), str(Path(sys.executable).parent)]
        found = shutil.which(program, path=os.pathsep.join(filter(None, folders)))
        return absolute(found, Path.cwd()) if found else None

    def require(self, program: str) -> Path:
        if found := self.which(program):
            return found
        raise SetupError(f"Cannot find the program {program}.")

    def path(self, written: str) -> Path:
        """Clients differ in where they start a server, so the current folder is tried too."""
        paths = [absolute(written, folder) for folder in (self.folder, Path.cwd())]
        return next(filter(os.path.exists, paths), paths[0])

    def run(self, *command: str | Path, **env: str) -> str:
        name = Path(command[0]).name
        # A program's own folder comes first, since npm runs with the first `node` that it finds.
        path = os.pathsep.join([str(Path(command[0]).parent), os.environ.get("PATH", os.defpath)])
        try:
            ran = subprocess.run(
                command,
                cwd=self.folder,
                env={**os.environ, "PATH": path, **env},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=INSTALL_S,
                umask=0o022,
                check=False,
            )
        except OSError as error:
            raise SetupError(f"Cannot run {name} in {self.folder}: {error.strerror}.") from None
        except subprocess.TimeoutExpired:
            raise SetupError(f"{name} took over {INSTALL_S} s.") from None
        if ran.returncode:
            lines = ran.stderr.decode(errors="replace").strip().splitlines()[-_SHOWN_LINES:]
            raise SetupError("\n  ".join([f"{name} failed:", *map(printable_line, lines)]))
        return os.fsdecode(ran.stdout).strip()


def launch_of(shell: Shell, program: Path, arguments: Sequence[str]) -> Launch:
    if PYTHON.fullmatch(program.name):
        return python_launch(shell, program, arguments)
    if program.name in ("node", "nodejs"):
        return node_launch(shell, program, arguments)
    real = program.resolve()
    with real.open("rb") as file:
        head = os.fsdecode(file.read(512))
    words = head[2:].partition("\n")[0].split() if head.startswith("#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if word != "-S"]
    # For a long path, or one with a space, installers start an entry point through the shell.
    if words and "\n'''exec'" in head and (real.parent / "python").exists():
        words = [str(real.parent / "python")]
    if words and re.fullmatch(rf"{PYTHON.pattern}|node", Path(words[0]).name):
        return launch_of(shell, shell.require(words[0]), [*words[1:], str(real), *arguments])
    interpreter = [shell.require(words[0])] if words else []
    return Launch([str(program)], list(arguments), [program, *interpreter])


def python_launch(shell: Shell, python: Path, arguments: Sequence[str]) -> Launch:
    """The interpreter is asked, since it may be a shim. With -S, it runs no package's code."""
    try:
        executable, base, own = map(
            Path, json.loads(shell.run(python, "-I", "-S", "-c", _ASK_PYTHON))
        )
    except ValueError:
        raise SetupError(f"{python} does not answer as Python 3 does.") from None
    launch = Launch([str(executable)], list(arguments), [base, executable])
    prefix = executable.parent.parent
    if not (prefix / "pyvenv.cfg").exists():
        prefix = base
        if own.is_dir():
            launch.code.append(own)
            launch.env["PYTHONUSERBASE"] = str(own.parents[2])
    launch.code.append(prefix)
    launch.projects += _editable(prefix)
    at = _script_at(arguments, ("-W", "-X"), ("-m", "-c"))
    if at is not None and (script := shell.path(arguments[at])).exists():
        _take_script(launch, at, script)
        if not (folder := script.resolve().parent).is_relative_to(prefix.resolve()):
            if any((folder / name).exists() for name in _PYTHON_PROJECT):
                launch.projects.append(folder)
            else:
                launch.code += sorted(folder.glob("*.py"))
                launch.code += sorted(file.parent for file in folder.glob("*/__init__.py"))
    elif "-m" in arguments[:-1]:
        at = arguments.index("-m") + 2
        launch.program, launch.arguments = [*launch.program, *arguments[:at]], list(arguments[at:])
        top = arguments[at - 1].partition(".")[0]
        if found := [p for name in (top, f"{top}.py") if (p := shell.folder / name).exists()]:
            launch.code, launch.cwd = launch.code + found, shell.folder
    return launch


def node_launch(shell: Shell, node: Path, arguments: Sequence[str]) -> Launch:
    executable = Path(shell.run(node, "-p", "process.execPath"))
    prefix = executable.parent.parent
    # A Node.js from conda has its libraries beside it.
    launch = Launch([str(executable)], list(arguments), [executable])
    launch.code += [prefix] if (prefix / "include/node").is_dir() else []
    at = _script_at(arguments, ("-r", "--require", "--import", "--loader"), ("-e", "--eval", "-p"))
    if at is None or not (script := shell.path(arguments[at])).exists():
        return launch
    _take_script(launch, at, script)
    real = script.resolve()
    folders = [real, *real.parents] if real.is_dir() else list(real.parents)
    launch.code += (f / "node_modules" for f in folders if (f / "node_modules").is_dir())
    launch.code += (folder for folder in folders if folder.name == "node_modules")
    package = next((folder for folder in folders if (folder / "package.json").is_file()), None)
    if package and package != Path.home():
        launch.projects.append(package)
        with suppress(OSError, ValueError, LookupError, TypeError):
            launch.package = json.loads((package / "package.json").read_bytes())["name"]
    else:
        launch.code += sorted(f for f in folders[0].iterdir() if f.suffix in _NODE_SCRIPTS)
    return launch


def site_folders(prefix: Path) -> list[str]:
    return [str(folder) for folder in prefix.glob("lib/python*/site-packages")]


def _script_at(
    arguments: Sequence[str], with_value: Sequence[str], inline: Sequence[str]
) -> int | None:
    for index, word in enumerate(arguments):
        if word in inline:
            return None
        if not word.startswith("-") and not (index and arguments[index - 1] in with_value):
            return index
    return None


def _take_script(launch: Launch, at: int, script: Path) -> None:
    launch.program += [*launch.arguments[:at], str(script)]
    launch.arguments = launch.arguments[at + 1 :]
    launch.code.append(script)


def _editable(prefix: Path) -> Iterator[Path]:
    """The sources of packages that were installed with `-e`."""
    for package in distributions(path=site_folders(prefix)):
        match json.loads(package.read_text("direct_url.json") or "{}"):
            case {"url": str(url), "dir_info": {"editable": True}} if package.name != "maf-core":
                if (folder := Path(unquote(url.removeprefix("file://")))).is_dir():
                    yield folder
