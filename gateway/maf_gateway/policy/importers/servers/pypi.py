"""Installs what `uvx`, `pipx run` or `uv run` would fetch each time that it starts."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.servers.packages import draft_folder, keep, split_options
from maf_gateway.policy.importers.servers.runtimes import (
    PYTHON,
    Launch,
    Shell,
    launch_of,
    python_launch,
    site_folders,
)

_OF_THE_INDEX = (
    "--index", "--index-url", "--default-index", "--extra-index-url", "--find-links",
    "--prerelease", "--exclude-newer", "--constraints",
)  # fmt: skip
_WITH_VALUE = {
    **{flag: flag for flag in (*_OF_THE_INDEX, "--from", "--with", "--python", "--extra")},
    **{flag: flag for flag in ("--directory", "--project", "--with-requirements")},
    "--spec": "--from",
    "--with-editable": "--with",
    "-w": "--with",
    "-p": "--python",
    "-i": "--index-url",
    "-f": "--find-links",
    "-c": "--constraints",
}
_IGNORED = (
    "-q", "--quiet", "--refresh", "--isolated", "-n", "--no-cache", "--no-progress", "--offline",
    "--native-tls", "--frozen", "--locked", "--no-sync", "--script", "--no-project", "--no-dev",
)  # fmt: skip
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_AT_VERSION = re.compile(r"([\w.-]+(?:\[[^\]]*\])?)@(latest|[0-9][\w.+!-]*)")

_Options = Mapping[str, list[str]]


def python_tool_launch(shell: Shell, launcher: str, words: Sequence[str]) -> Launch:
    name, ran = Path(launcher).name, list(words)
    if name == "uvx":
        return _tool(shell, launcher, ran)
    _, rest = split_options(name, ran, _WITH_VALUE, _IGNORED)
    before = ran[: len(ran) - len(rest)]
    if rest[0] == "run" and name == "uv":
        return _project(shell, launcher, before + rest[1:])
    if rest[0] == "run" or rest[:2] == ["tool", "run"]:
        return _tool(shell, launcher, before + rest[rest.index("run") + 1 :])
    raise SetupError(f"Only '{name} run' starts a server.")


def _tool(shell: Shell, launcher: str, words: Sequence[str]) -> Launch:
    options, (target, *arguments) = split_options("uvx", words, _WITH_VALUE, _IGNORED)
    wanted = (options["--from"] or [target])[-1]
    if versioned := _AT_VERSION.fullmatch(wanted):
        wanted = versioned[1] + f"=={versioned[2]}" * (versioned[2] != "latest")
    if not (program := _NAME.match(target)) or "/" in target:
        raise SetupError("Name the program to run: uvx --from SOURCE PROGRAM")
    shell = _in_directory(shell, options)
    with draft_folder() as draft:
        _make_environment(shell, launcher, draft, options)
        _install(shell, launcher, draft, options, [wanted])
        folder, notes = _kept(draft, program[0])
    launch = _launch(shell, folder, program[0], arguments)
    launch.notes += notes
    return launch


def _project(shell: Shell, launcher: str, words: Sequence[str]) -> Launch:
    """The environment is a copy of its own, so the project's .venv may change or go."""
    if "-m" in words[:-1] and not any(map(PYTHON.fullmatch, words[: words.index("-m")])):
        words = [*words[: words.index("-m")], "python", *words[words.index("-m") :]]
    options, (target, *arguments) = split_options("uv run", words, _WITH_VALUE, _IGNORED)
    shell = _in_directory(shell, options)
    start = shell.path(options["--project"][-1]) if options["--project"] else shell.folder
    project = next((f for f in (start, *start.parents) if (f / "pyproject.toml").exists()), None)
    script = shell.path(target) if target.endswith(".py") else None
    declares = bool(script and script.is_file() and b"# /// script" in script.read_bytes())
    if declares or "--no-project" in words:
        project = None
    with draft_folder() as draft:
        _make_environment(shell, launcher, draft, options, project)
        _install(shell, launcher, draft, options, ["-r", str(script)] if declares else [])
        folder, notes = _kept(draft, (project or Path(target)).stem)
    if script:
        target, arguments = "python", [str(script), *arguments]
    launch = _launch(shell, folder, target, arguments)
    launch.notes += notes
    if project:
        launch.projects.append(project)
        launch.cwd = shell.folder if shell.folder.is_relative_to(project) else launch.cwd
    # As in `uv run --with mcp mcp run server.py`, which `mcp install` writes.
    launch.code += (p for word in arguments if (p := shell.path(word)).suffix == ".py")
    return launch


def _in_directory(shell: Shell, options: _Options) -> Shell:
    folders = options["--directory"]
    return Shell(shell.path(folders[-1]), shell.env) if folders else shell


def _uv(shell: Shell, launcher: str) -> Path | None:
    beside = shell.which(launcher)
    return shell.which(str(beside.with_name("uv")) if beside else "uv") or shell.which("uv")


def _make_environment(
    shell: Shell, launcher: str, draft: Path, options: _Options, project: Path | None = None
) -> None:
    python = _given(options, "--python")
    if not (uv := _uv(shell, launcher)):
        if project or python:
            raise SetupError("Cannot find the program uv.")
        shell.run(sys.executable, "-m", "venv", draft)
    elif project:
        chosen = [*python, *_given(options, "--extra", *_OF_THE_INDEX)]
        sync = ("sync", "--quiet", "--no-dev", "--compile-bytecode", "--project", project)
        shell.run(uv, *sync, *chosen, UV_PROJECT_ENVIRONMENT=str(draft))
    else:
        shell.run(uv, "venv", "--quiet", "--no-project", "--relocatable", *python, draft)


def _install(
    shell: Shell, launcher: str, draft: Path, options: _Options, wanted: list[str]
) -> None:
    for listed in options["--with"]:
        wanted += re.split(r",(?=\s*[A-Za-z])(?![^\[]*\])", listed)
    wanted += (f"--requirement={file}" for file in options["--with-requirements"])
    if not wanted:
        return
    python, wanted = draft / "bin/python", [*_given(options, *_OF_THE_INDEX), *wanted]
    settings = {k: v for k, v in shell.env.items() if k.startswith(("UV_", "PIP_"))}
    if uv := _uv(shell, launcher):
        # The sandbox cannot write bytecode, so each start would compile it again.
        install = ("pip", "install", "--quiet", "--compile-bytecode", "--python", python)
        shell.run(uv, *install, *wanted, **settings)
    else:
        shell.run(python, "-m", "pip", "install", "--quiet", *wanted, **settings)


def _given(options: _Options, *flags: str) -> list[str]:
    return [f"{flag}={value}" for flag in flags for value in options[flag]]


def _kept(draft: Path, program: str) -> tuple[Path, list[str]]:
    packages = list(distributions(path=site_folders(draft)))
    owners = (p for p in packages if program in (p.name, *p.entry_points.names))
    name, version = next(((p.name, p.version) for p in owners), (program, ""))
    # The record of a package's files has their hashes, which tell two builds of a version apart.
    contents = sorted(
        line
        for package in packages
        for line in (package.read_text("RECORD") or "").splitlines()
        if not line.startswith("../") and "uv_cache.json" not in line
    )
    folder = keep(draft, name, version, [(draft / "bin/python").resolve(), contents])
    return folder, [f"Installed {f'{name} {version}'.strip()} in {folder}."]


def _launch(shell: Shell, folder: Path, program: str, arguments: Sequence[str]) -> Launch:
    python, file = folder / "bin/python", folder / "bin" / program
    if PYTHON.fullmatch(program):
        return python_launch(shell, python, arguments)
    if not file.is_file():
        raise SetupError(f"What was installed in {folder} has no program called {program}.")
    with file.open("rb") as opened:
        head = opened.read(512)
    # An entry point's first line names the folder that it was installed in, which has moved.
    if head.startswith(b"#!") and b"python" in head:
        return python_launch(shell, python, [str(file), *arguments])
    launch = launch_of(shell, file, arguments)
    launch.code.append(folder)
    return launch
