"""Reads the file in which a desktop client lists its MCP servers."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.host_paths import absolute
from maf_gateway.policy.importers.servers.values import names_a_secret
from maf_gateway.policy.load.files import MAX_FILE_BYTES, whole_characters

# A string that is never closed matches to the end of its line, which keeps the search linear.
_STRING = r'("(?:[^"\\\n]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LAST_COMMA = re.compile(rf"{_STRING}|,(?=\s*+[\]}}])")
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w.-]+|/)(?::-([^{}]*))?\}")
_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?(\w+)\s*=\s*(.*)")
_QUOTED = re.compile(r"""(["'])(.*)\1\s*(?:#.*)?""")
_EDITORS = (".vscode", ".cursor", ".roo", ".gemini")


@dataclass(frozen=True)
class Server:
    """A server as its user gave it. The only references in it are `${env:NAME}`."""

    name: str
    folder: Path
    """Where its relative paths start."""
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    cwd: Path | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    disabled_tools: list[str] = field(default_factory=list)


def read_entries(file: Path) -> dict[str, Json]:
    """JSON, with the comments and trailing commas that editors allow."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ValueError(f"it is over {MAX_FILE_BYTES // 2**20} MiB")
        text = data.decode(json.detect_encoding(data))
        for pattern in (_COMMENT, _LAST_COMMA):
            text = pattern.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
        root = json.loads(text, object_pairs_hook=_unique, parse_float=str)
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    except (RecursionError, ValueError) as error:
        raise SetupError(f"Cannot read {file} as JSON: {error}.") from None
    match root:
        case {"mcpServers": dict(found)} | {"servers": dict(found)} if found:
            return found
        case {"mcp": {"servers": dict(found)}} if found:
            return found
    raise SetupError(f"{file} lists no server under 'mcpServers' or 'servers'.")


def is_disabled(entry: Json) -> bool:
    return isinstance(entry, dict) and (
        str(entry.get("disabled")).lower() == "true" or entry.get("enabled") is False
    )


def read_server(name: str, entry: Json, file: Path) -> Server:
    if not isinstance(entry, dict):
        raise SetupError("Its entry is not an object.")
    folder = file.absolute().parent
    reader = _Reader(entry, folder.parent if folder.name in _EDITORS else folder)
    disabled = reader.texts("disabledTools")
    url = reader.text("url") or reader.text("serverUrl") or reader.text("httpUrl")
    program = reader.text("command")
    if bool(url) == bool(program):
        raise SetupError("Its entry needs either a 'command' or a 'url'.")
    if url:
        if (reader.text("type") or reader.text("transport")).lower() == "sse":
            raise SetupError(
                "It uses the older HTTP+SSE transport. Give its Streamable HTTP URL, "
                "which often ends in /mcp."
            )
        return Server(
            name, reader.folder, url=url, headers=reader.named("headers"), disabled_tools=disabled
        )
    cwd = absolute(reader.text("cwd"), reader.folder) if reader.text("cwd") else None
    command = [program, *reader.texts("args")]
    # Cursor takes a whole command line here.
    if len(command) == 1 and " " in program and not absolute(program, reader.folder).exists():
        try:
            command = shlex.split(program)
        except ValueError:
            raise SetupError("Its 'command' has a quote that is not closed.") from None
    env = reader.env_file() | reader.named("env")
    return Server(name, cwd or reader.folder, command, env, cwd, disabled_tools=disabled)


@dataclass(frozen=True)
class _Reader:
    entry: dict[str, Json]
    folder: Path

    def text(self, key: str) -> str:
        return self._expanded(key, self.entry.get(key) or "").strip()

    def texts(self, key: str) -> list[str]:
        if not isinstance(listed := self.entry.get(key) or [], list):
            raise SetupError(f"Its '{key}' is not a list.")
        return [self._expanded(key, item) for item in listed]

    def named(self, key: str) -> dict[str, str]:
        if not isinstance(found := self.entry.get(key) or {}, dict):
            raise SetupError(f"Its '{key}' is not an object.")
        given = {name: value for name, value in found.items() if value is not None}
        return {name: self._expanded(key, value) for name, value in given.items()}

    def env_file(self) -> dict[str, str]:
        if not (written := self.text("envFile")):
            return {}
        try:
            lines = absolute(written, self.folder).read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeError):
            raise SetupError(f"Cannot read its envFile, {written}, as UTF-8 text.") from None
        env = {}
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            found = _ASSIGNMENT.fullmatch(line)
            quoted = _QUOTED.fullmatch(found[2]) if found else None
            if not found or (found[2].startswith(("'", '"')) and not quoted):
                raise SetupError(f"Line {number} of {written} is not NAME=VALUE on one line.")
            value = quoted[2] if quoted else found[2].partition(" #")[0].strip()
            env[found[1]] = value.replace("\\n", "\n") if found[2].startswith('"') else value
        return env

    def _expanded(self, key: str, value: Json) -> str:
        if not isinstance(value, str | int) or "\0" in str(value):
            raise SetupError(f"Its '{key}' holds a value that is not text.")
        text = whole_characters(value) if isinstance(value, str) else json.dumps(value)
        return _VARIABLE.sub(lambda found: self._variable(key, found), text)

    def _variable(self, key: str, found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        known = {
            "workspaceFolder": str(self.folder),
            "workspaceFolderBasename": self.folder.name,
            "userHome": str(Path.home()),
            "pathSeparator": "/",
            "/": "/",
        }
        if kind is None and name in known:
            return known[name]
        if kind == "input":
            name = re.sub(r"\W", "_", name).upper()
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        # A path or a host must be known now. Any other value is read when the gateway starts.
        is_needed = key not in ("env", "headers") or (value or "").startswith("/")
        return value if value and is_needed and not names_a_secret(name) else f"${{env:{name}}}"


def _unique(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"the key {key[:80]!r} is given twice")
        found[whole_characters(key)] = value
    return found
