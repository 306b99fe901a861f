"""Imports several servers at once, and says what became of each."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.mcp import Entry, Imported, import_server, load
from maf_gateway.policy.importers.servers.config_file import (
    Server,
    is_disabled,
    read_entries,
    read_server,
)
from maf_gateway.policy.importers.servers.remote import remote_entry, without_bridge
from maf_gateway.policy.importers.servers.stdio import Options, StdioEntry
from maf_gateway.policy.importers.servers.values import SecretFiles
from maf_gateway.policy.importers.writing import printable_line, safe_name
from maf_gateway.upstreams.sandbox.grants import Grants, Route
from maf_gateway.upstreams.sandbox.jail import Jail

_TAKES_A_PATH = re.compile(r"(?:path|directory|dir|folder|file|file_?name)s?$", re.IGNORECASE)
_MOST_NAMED = 4


@dataclass
class _Outcome:
    name: str
    secrets: SecretFiles
    stdio: StdioEntry | None = None
    imported: Imported | None = None
    error: str | None = None

    @property
    def writes(self) -> list[Entry]:
        tools = self.imported.tools if self.imported else []
        return [tool for tool in tools if tool["permission_level"] == 4]

    @property
    def writes_files(self) -> list[Entry]:
        """Its write tools that need a path."""
        return [
            tool
            for tool in self.writes
            if any(map(_TAKES_A_PATH.search, tool["input_schema"].get("required", ())))
        ]


@dataclass
class Importer:
    options: Options
    state: Path
    policy: Path | None = None
    proxy: str | None = None
    tls: Entry | None = None
    _outcomes: list[_Outcome] = field(default_factory=list)
    _disabled: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        grants = Grants(self.state.absolute(), tuple(self._private))
        for path in self.options.writable:
            if reason := grants.error(Route.of(path), writable=True):
                raise SetupError(f"No server can write to {path}: {reason}.")

    @property
    def _private(self) -> list[Path]:
        return [self.policy] if self.policy else []

    @property
    def imported(self) -> list[Imported]:
        return [outcome.imported for outcome in self._outcomes if outcome.imported]

    @property
    def failed(self) -> bool:
        return any(outcome.error for outcome in self._outcomes)

    async def add_file(self, file: Path) -> None:
        for written, entry in read_entries(file).items():
            name = safe_name(written, [outcome.name for outcome in self._outcomes])
            if is_disabled(entry):
                self._disabled.append(name)
                continue
            outcome = self._begin(name, str(file))
            try:
                await self._add(outcome, read_server(name, entry, file))
            except SetupError as error:
                self._fail(outcome, error)
        self._grant_the_rest()

    async def add_one(self, server: Server) -> None:
        outcome = self._begin(safe_name(server.name, ()), repr([server.url, server.command]))
        try:
            await self._add(outcome, server, self.options.writable)
        except SetupError as error:
            self._fail(outcome, error)

    def report(self, *, with_errors: bool) -> Iterator[str]:
        """A server's standard error is for the terminal, and never for the policy."""
        for name in self._disabled:
            yield f"Left out {name}, which is disabled."
        for outcome in self._outcomes:
            notes = outcome.stdio.notes if outcome.stdio else []
            if outcome.imported:
                yield f"Imported {outcome.name}. Tools: {len(outcome.imported.tools)}."
                notes = [*notes, *self._advice(outcome), *outcome.imported.notes]
            else:
                yield f"FAILED to import {outcome.name}."
                notes = [*(outcome.error or "").splitlines(), *notes] if with_errors else []
            yield from (f"  {printable_line(note)}" for note in notes)
        granted = {path for o in self._outcomes if o.stdio for path in o.stdio.writable}
        for path in self.options.writable:
            if path not in granted:
                yield printable_line(f"No server names {path}, so none was granted it.")

    def _begin(self, name: str, source: str) -> _Outcome:
        self._outcomes.append(outcome := _Outcome(name, SecretFiles.of(name, source)))
        return outcome

    def _fail(self, outcome: _Outcome, error: SetupError) -> None:
        outcome.error = str(error)
        outcome.secrets.discard()

    async def _add(self, outcome: _Outcome, server: Server, writable: Sequence[Path] = ()) -> None:
        if (server := without_bridge(server)).url is not None:
            entry = remote_entry(server, outcome.secrets) | ({"tls": self.tls} if self.tls else {})
        else:
            if reason := Jail(Grants(self.state)).error():
                raise SetupError(f"It needs the sandbox: {reason}")
            try:
                stdio = await asyncio.to_thread(StdioEntry, server, self.options, outcome.secrets)
                outcome.stdio = stdio
                for folder in self.options.writable:
                    if folder in writable or stdio.names(folder):
                        stdio.grant(folder)
                entry = stdio.written()
            except OSError as error:
                raise SetupError(f"Cannot use {error.filename}: {error.strerror}.") from None
            self._check([*(imported.server for imported in self.imported), entry])
        private = [self.state, *self._private]
        imported = outcome.imported = await import_server(entry, self.proxy, private)
        imported.tools = [
            tool for tool in imported.tools if tool["mcp"]["tool"] not in server.disabled_tools
        ]
        if server.disabled_tools:
            imported.notes.append(f"Left out, as disabled: {', '.join(server.disabled_tools)}.")

    def _check(self, servers: list[Entry]) -> None:
        policy = load({"mcp_servers": servers}, resolve=False)
        if forbidden := Grants.of(policy, self.state, self._private).forbidden():
            raise SetupError("\n".join(forbidden))

    def _grant_the_rest(self) -> None:
        """A server that names no path, as git's need not, is given its paths in each call."""
        local = [o for o in self._outcomes if o.imported and o.stdio]
        unnamed = [o for o in local if o.stdio and not (o.stdio.named or o.stdio.keeps_state)]
        for folder in self.options.writable:
            takers = [outcome for outcome in unnamed if outcome.writes_files]
            if not takers and not any(o.stdio and folder in o.stdio.writable for o in local):
                takers = [outcome for outcome in unnamed if outcome.writes]
            for outcome in takers:
                assert outcome.stdio
                assert outcome.imported
                outcome.stdio.grant(folder)
                outcome.imported.server |= outcome.stdio.written()
        if local:
            self._check([imported.server for imported in self.imported])

    def _advice(self, outcome: _Outcome) -> Iterator[str]:
        if outcome.secrets.names:
            yield f"The values that the policy refers to are in {outcome.secrets.folder}."
        if not ((stdio := outcome.stdio) and outcome.imported):
            return
        sandbox = outcome.imported.server.get("sandbox", {})
        if stdio.writable:
            yield f"It can write to {', '.join(sandbox['writable'])}."
        if "readable" in sandbox:
            yield f"It can read, and not write, {', '.join(sandbox['readable'])}."
        visible = [Path(path) for path in sandbox.get("readable", ())]
        if (file := self.options.config) and _is_in(file, stdio.writable):
            yield f"It can change {file}, and so what your client runs. Move that file."
        elif file and _is_in(file, visible):
            yield f"It can read {file}. Remove any secrets from that file."
        beyond = [p for p in stdio.named if not any(map(p.is_relative_to, stdio.writable))]
        for path in beyond:
            if not path.exists():
                yield f"It names {path}, which does not exist and which it cannot create."
        if outcome.writes and not (stdio.writable or stdio.keeps_state):
            names = [tool["mcp"]["tool"] for tool in outcome.writes_files or outcome.writes]
            listed = ", ".join(names[:_MOST_NAMED]) + " and more" * (len(names) > _MOST_NAMED)
            folder = next((path if path.is_dir() else path.parent for path in beyond), "PATH")
            yield (
                f"Its write tools ({listed}) have nowhere to write but its own state folder. "
                f"To grant a folder, add: --writable {folder}"
            )
        if outcome.secrets.names - set(sandbox.get("plain_env", ())) and "hosts" not in sandbox:
            yield "It has credentials and no network. List its hosts under sandbox.hosts."


def _is_in(file: Path, folders: Sequence[Path]) -> bool:
    return any(file.resolve().is_relative_to(folder.resolve()) for folder in folders)
