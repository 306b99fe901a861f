"""Local tools: a command or a Python function, and what its sandbox lets it have."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import NamedTuple

from maf_gateway.policy.compile.credentials import (
    Credential,
    Template,
    compile_template,
    compile_templates,
    secrets_among,
)
from maf_gateway.policy.compile.host_paths import SERVER_KEYS, HostPaths, compile_host_paths
from maf_gateway.policy.compile.remotes import SERVER_PREFIX
from maf_gateway.policy.compile.schemas import Schema
from maf_gateway.policy.diagnostics import Place, unknown
from maf_gateway.policy.schema import spec

FILES = PurePosixPath("/files")
MAX_SCRIPT_BYTES = 2**19

# `{{name}}` is the text `{name}`, as in an awk program. Other braces need no escape.
_ARGUMENT = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
_HOST = re.compile(r"([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?")
_INTERPRETER = re.compile(r"(?:ba|da|z|k|a)?sh|python[0-9.]*|perl|ruby|node|php")
_SCRIPT_FOLLOWS = re.compile(r"-[A-Za-z]*[ceEr][A-Za-z]*|--eval")


class Script(NamedTuple):
    """A program from beside the policy, as it was when the policy loaded."""

    path: Path
    content: bytes


@dataclass(frozen=True, slots=True, repr=False)
class Program:
    command: tuple[tuple[str, ...], ...]
    """Each item has text at even indexes, and the names of arguments at odd ones."""
    script: Script | None
    function: str | None
    sources: Mapping[str, str]
    prints_json: bool
    limits: spec.SandboxSpec
    hosts: frozenset[tuple[str, int]]
    files: Mapping[PurePath, Path]
    """What is mounted read-only at each path in the sandbox."""
    env: Mapping[str, Template]
    credentials: tuple[Credential, ...]
    host_paths: HostPaths | None
    """None unless it is an MCP server."""
    references: Mapping[int, Template]
    """By index, the items of a server's command that hold a credential."""

    @property
    def workspace_bytes(self) -> int:
        return self.limits.workspace_mb * 2**20


def compile_program(
    tool: spec.ToolSpec,
    place: Place,
    inputs: Schema | None,
    sources: Mapping[str, str],
    *,
    resolve: bool,
) -> Program:
    sandbox, items = tool.sandbox, list(tool.command or ())
    mounted = [(path, place / "sandbox" / "files" / at) for at, path in enumerate(sandbox.files)]
    script = None
    if items and items[0].startswith(("./", "../")):
        script = _script(place.file.parent / items[0], place / "command", resolve)
        items[0] = f"/tmp/tools/{Path(items[0]).name}"
    command = tuple(map(_parts, items))
    _check_command(command, place / "command", inputs)

    env = compile_templates(sandbox.env, place / "sandbox" / "env", resolve)
    for name in env:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            (place / "sandbox" / "env" / name).error("a variable's name has letters, digits or _")
    for name in set(sandbox.plain_env) - env.keys():
        (place / "sandbox" / "plain_env").error(unknown("variable", name, env))
    host_paths, references = None, {}
    if tool.name.startswith(SERVER_PREFIX):
        server = tool.name.removeprefix(SERVER_PREFIX)
        host_paths = compile_host_paths(server, sandbox, place / "sandbox")
        references = {
            index: compile_template(parts[0], place / "command" / index, resolve=resolve)
            for index, parts in enumerate(command)
            if "${env:" in parts[0] or "${file:" in parts[0]
        }
    else:
        for key in sandbox.model_fields_set.intersection(SERVER_KEYS):
            (place / "sandbox" / key).error(f"'{key}' is for an MCP server; a tool has 'files'")
    secret = [(name, value) for name, value in env.items() if name not in sandbox.plain_env]
    secret += (("command", value) for value in references.values())
    stdout = tool.stdout or ("text" if tool.command and tool.output_schema is None else "json")
    return Program(
        command=command,
        script=script,
        function=tool.function,
        sources=sources if tool.function else {},
        prints_json=stdout == "json",
        limits=sandbox,
        hosts=_hosts(sandbox.hosts, place / "sandbox" / "hosts"),
        files=_files(mounted, resolve),
        env=env,
        credentials=tuple(secrets_among(secret)),
        host_paths=host_paths,
        references=references,
    )


def literal(text: str) -> str:
    """The item of a command that gives this text."""
    return re.sub(r"(?<!\$)\{[A-Za-z_]\w*\}", r"{\g<0>}", text)


def _script(path: Path, place: Place, resolve: bool) -> Script | None:
    try:
        if resolve and path.stat().st_size > MAX_SCRIPT_BYTES:
            place.error(f"it is over {MAX_SCRIPT_BYTES} bytes; mount it with sandbox.files")
        elif resolve:
            return Script(path, path.read_bytes())
    except OSError as error:
        place.error(f"cannot read it (paths start at this file's folder): {error.strerror}")
    return None


def _parts(item: str) -> tuple[str, ...]:
    pieces = _ARGUMENT.split(item)
    parts = [pieces[0]]
    for escaped, name, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if name:
            parts += [name, text]
        else:
            parts[-1] += escaped + text
    return tuple(parts)


def _check_command(
    command: tuple[tuple[str, ...], ...], place: Place, inputs: Schema | None
) -> None:
    interpreted = script_follows = False
    for index, parts in enumerate(command):
        if parts[1:] and index == 0:
            place.error("an argument cannot choose the program")
        elif parts[1:] and (script_follows or (interpreted and _SCRIPT_FOLLOWS.match(parts[0]))):
            place.error("an argument would run as code here; pass it as an item after the script")
        # Options, and the values of a shell's -o, may come between -c and the script.
        is_option = parts[0].startswith(("-", "+")) or command[index - 1][0] in ("-o", "+o", "-O")
        asks = interpreted and bool(_SCRIPT_FOLLOWS.fullmatch(parts[0]))
        script_follows = asks or (script_follows and is_option)
        interpreted |= bool(_INTERPRETER.fullmatch(PurePosixPath(parts[0]).name))
        for name in parts[1::2]:
            if inputs and (reason := inputs.misspelling([name])):
                (place / index).error(f"in {{{name}}}: {reason}")


def _hosts(written: list[str], place: Place) -> frozenset[tuple[str, int]]:
    hosts = set()
    for index, text in enumerate(written):
        if (found := _HOST.fullmatch(text)) and 0 < (port := int(found[2] or 443)) < 2**16:
            hosts.add((found[1].strip("[]"), port))
        else:
            (place / index).error("write HOST or HOST:PORT, with no scheme, path or wildcard")
    return frozenset(hosts)


def _files(mounted: list[tuple[str, Place]], resolve: bool) -> dict[PurePath, Path]:
    files: dict[PurePath, Path] = {}
    for written, place in mounted:
        name, path = Path(written).name, (place.file.parent / written).resolve()
        if name in ("", ".."):
            place.error("end the path with the name that it will have under /files")
        elif files.setdefault(FILES / name, path) != path:
            place.error(f"two paths would both be {FILES / name}; rename one")
        elif resolve and not path.exists():
            place.error(f"'{written}' does not exist (paths start at this file's folder)")
    return files
