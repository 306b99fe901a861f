"""Draws a value's lineage as a tree: each move hangs under the one that brought the value there."""

from __future__ import annotations

from rich.text import Text
from rich.tree import Tree

from maf_gateway.audit.lineage import MAX_RECORDS, Lineage, Transfer

_COLOURS = {"clear": "red", "masked": "green", "blocked": "green", "in_doubt": "yellow"}
_DEEPEST = 16


def draw(lineage: Lineage) -> Tree:
    if not lineage.steps:
        return Tree("This value is in no audit record.")
    types = ", ".join(sorted({step.type for step in lineage.steps}))
    cut = f" (the newest {MAX_RECORDS} records)" if lineage.truncated else ""
    root = Tree(Text(f"{types}{cut}", "bold"))
    tasks: dict[str | None, Tree] = {}
    holders: dict[tuple[str | None, str | None], tuple[Tree, int]] = {}
    for step in lineage.steps:
        if step.task not in tasks:
            tasks[step.task] = root.add(Text(f"task {step.task}" if step.task else "no task"))
        top = (tasks[step.task], 0)
        parent, depth = top if step.kind == "result" else holders.get((step.task, step.source), top)
        branch = parent.add(_label(step))
        if step.kind not in ("argument", "user") and step.how != "blocked":
            holders[step.task, step.target] = (branch, depth + 1) if depth < _DEEPEST else top
    return root


def _label(step: Transfer) -> Text:
    field = f".{step.field}" if step.field else ""
    move = {
        "result": f"{step.source}{field} → agent {step.target}",
        "argument": f"agent {step.source} → {step.target}{field}",
        "message": f"agent {step.source} → agent {step.target}, in {step.field}",
        "unmask": f"unmasked for {step.target}",
        "user": f"the id of the user of {step.target}",
    }[step.kind]
    move += f", for {step.user}" if step.user and step.kind != "user" else ""
    # Field names come from tools and agents, and must not steer the terminal.
    plain = "".join(c if c.isprintable() else "?" for c in move)
    when = f"  {step.time:%Y-%m-%d %H:%M:%S}Z  {step.call_id}"
    how = f"{step.how}, restored" if step.restored else step.how
    return Text.assemble(plain, "  ", (how, _COLOURS[step.how]), (when, "dim"))
