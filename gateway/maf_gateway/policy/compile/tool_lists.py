"""Writes out the patterns and groups in a tool's own lists of tools."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from maf_gateway.policy.compile.names import Names, is_plain
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.load.sections import Placed
from maf_gateway.policy.model import Tool
from maf_gateway.policy.schema import spec

_Written = Mapping[str, Placed[spec.ToolSpec]]


def written_out(tools: _Written, effects: Mapping[str, spec.Effect], names: Names) -> _Written:
    """A pattern or a group selects only the tools that can serve in its list."""

    def expand(
        entries: list[str], place: Place, fits: Callable[[str], object], what: str
    ) -> list[str]:
        # A list of names stays as it is, since a changed definition voids the tool's approvals.
        if all(map(is_plain, entries)) and not names.groups.keys() & entries:
            return entries
        found: list[str] = []
        for index, entry in enumerate(entries):
            selected = names.select_at(entry, place / index)
            found += (fitting := [name for name in selected if is_plain(entry) or fits(name)])
            if selected and not fitting:
                (place / index).error(f"'{entry}' selects no {what}; correct it, or remove it")
        return list(dict.fromkeys(found))

    def is_trusted(name: str) -> bool:
        return bool(tools[name].spec.trusted_fields)

    def is_guarded(name: str) -> bool:
        return bool(tools[name].spec.trusted_arguments)

    def rewritten(tool: spec.ToolSpec, place: Place) -> spec.ToolSpec:
        def is_read(name: str) -> bool:
            return name != tool.name and effects[name] == "read" and not tools[name].spec.steps

        lists: dict[str, object] = {}
        if tool.requires:
            at = place / "requires"
            lists["requires"] = expand(tool.requires, at, tool.name.__ne__, "other tool")
        if tool.restore:
            reads = expand(tool.restore.from_, place / "restore" / "from", is_read, "read")
            lists["restore"] = tool.restore.model_copy(update={"from_": reads})
        if tool.trusted_arguments:
            lists["trusted_arguments"] = arguments = dict(tool.trusted_arguments)
            for name, trust in tool.trusted_arguments.items():
                for key, fits, what in (
                    ("results_of", is_trusted, "tool with trusted_fields"),
                    ("approvals_of", is_guarded, "tool with trusted_arguments"),
                ):
                    if entries := getattr(trust, key):
                        found = expand(
                            entries, place / "trusted_arguments" / name / key, fits, what
                        )
                        arguments[name] = arguments[name].model_copy(update={key: found})
        return tool.model_copy(update=lists) if lists else tool

    return {name: Placed(rewritten(*entry), entry.place) for name, entry in tools.items()}


def check_restored_upstreams(written: _Written, tools: Mapping[str, Tool]) -> None:
    """Restoring sends a read's real values, so another upstream gets them only by name."""
    for name, (entry, place) in written.items():
        if not (entry.restore and (expanded := tools[name].spec.restore)):
            continue
        for read in set(expanded.from_) - set(entry.restore.from_):
            if tools[read].upstream != tools[name].upstream:
                (place / "restore" / "from").error(
                    f"this selects '{read}', which reads from another upstream; list it by name, "
                    "or leave it out"
                )
