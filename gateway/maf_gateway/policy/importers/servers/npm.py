"""Installs what an `npx` command would fetch each time that it starts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.servers.packages import draft_folder, keep, split_options
from maf_gateway.policy.importers.servers.runtimes import Launch, Shell, launch_of

_WITH_VALUE = {"-p": "package", "--package": "package", "--registry": "registry"}
_IGNORED = (
    "-y", "--yes", "-q", "--quiet", "-s", "--silent", "--no", "--no-install", "--prefer-online",
    "--prefer-offline", "--ignore-existing", "--bun",
)  # fmt: skip
_INSTALL = (
    "install", "--save-exact", "--ignore-scripts", "--install-links", "--no-audit", "--no-fund",
    "--no-update-notifier", "--loglevel=error", "--package-lock", "--no-global",
)  # fmt: skip


def npx_launch(shell: Shell, launcher: str, words: Sequence[str]) -> Launch:
    options, (target, *arguments) = split_options("npx", words, _WITH_VALUE, _IGNORED)
    if beside := shell.which(launcher):
        shell = Shell(shell.folder, {**shell.env, "PATH": str(beside.parent)})
    if not options["package"] and (local := _in_project(shell.folder, target)):
        return launch_of(shell, local, arguments)
    with draft_folder() as draft:
        (draft / "package.json").write_text("{}")
        registry = [f"--registry={url}" for url in options["registry"]]
        wanted = [
            str(shell.path(one)) if one.startswith((".", "~")) else one
            for one in options["package"] or [target]
        ]
        settings = {k: v for k, v in shell.env.items() if k.lower().startswith("npm_config_")}
        npm = shell.require("npm")
        shell.run(npm, *_INSTALL, "--prefix", draft, *registry, "--", *wanted, **settings)
        locked = json.loads((draft / "package-lock.json").read_bytes())["packages"]
        name = next(iter(locked.pop("")["dependencies"]))
        main = locked[f"node_modules/{name}"]
        program = target if options["package"] else _program_of(name, main.get("bin", {}))
        if not (draft / "node_modules/.bin" / program).exists():
            raise SetupError(f"The package {name} has no program called {program}.")
        folder = keep(draft, name, main["version"], locked)
    launch = launch_of(shell, folder / "node_modules/.bin" / program, arguments)
    launch.code.append(folder)
    launch.notes.append(f"Installed {name} {main['version']} in {folder}.")
    if unbuilt := [
        path.rpartition("node_modules/")[2]
        for path, package in locked.items()
        if package.get("hasInstallScript") and (folder / path).exists()
    ]:
        launch.notes.append(
            f"The install scripts of {', '.join(unbuilt)} were not run. If it needs them and you "
            f"trust them, run: npm rebuild --prefix {folder}"
        )
    return launch


def _in_project(folder: Path, target: str) -> Path | None:
    """As for npx, what the project has installed comes before the registry."""
    if "@" in target[1:] or target.startswith((".", "/", "~")):
        return None
    for modules in (parent / "node_modules" for parent in (folder, *folder.parents)):
        if (manifest := modules / target / "package.json").is_file():
            programs = json.loads(manifest.read_bytes()).get("bin", {})
            name = target.rpartition("/")[2]
            programs = {name: programs} if isinstance(programs, str) else programs
            return manifest.parent / str(programs[_program_of(target, programs)])
        if (program := modules / ".bin" / target).is_file():
            return program
    return None


def _program_of(package: str, programs: dict[str, str]) -> str:
    if len(set(programs.values())) == 1:
        return next(iter(programs))
    if (name := package.rpartition("/")[2]) in programs:
        return name
    raise SetupError(f"The package {package} has no one program. Write: npx -p {package} PROGRAM")
