"""Writes a policy file from untrusted text, which must remain data in it."""

from __future__ import annotations

import io
import itertools
import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from maf_gateway import jsondata

_LONGEST_NAME = 64
_LONGEST_INLINE = 70


class _Representer(SafeRepresenter):
    """Keeps the order of keys, uses no aliases, and puts what is short on one line."""

    def ignore_aliases(self, _: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, Decimal):
            data = float(data)  # As the loader would read it.
        self.sort_base_mapping_type_on_output = False
        node: Node = super().represent_data(data)
        if isinstance(node, MappingNode | SequenceNode):
            parts = node.value if isinstance(node, SequenceNode) else itertools.chain(*node.value)
            flat = all(isinstance(part, ScalarNode) for part in parts)
            node.flow_style = flat and len(jsondata.encode(data)) <= _LONGEST_INLINE
        elif isinstance(node, ScalarNode) and not node.value.isprintable():
            node.style = '"'
        return node


def dump(document: dict[str, Any], heading: Sequence[str]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width = _Representer, 2**20
    yaml.indent(mapping=2, sequence=4, offset=2)
    text.writelines(f"# {printable_line(line)}".rstrip() + "\n" for line in heading)
    yaml.dump(document, text)
    return re.sub(r"\n(?=\w|  - name:)", "\n\n", text.getvalue()).replace(":\n\n  - ", ":\n  - ")


def safe_name(text: str, taken: Collection[str]) -> str:
    """A name that every model provider accepts, and that is not taken."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-") or "unnamed"
    suffixes = itertools.chain(
        [""], (f"_{number}" for number in itertools.count(_next_number(stem, taken)))
    )
    names = (stem[: _LONGEST_NAME - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in names if name not in taken)


def _next_number(stem: str, taken: Collection[str]) -> int:
    """Counting from 2 each time would be quadratic in the names that collide."""
    return 2 if f"{stem[: _LONGEST_NAME - 2]}_9" not in taken else len(taken) + 1


def printable_line(text: str) -> str:
    """One printable line."""
    return "".join(c if c.isprintable() else " " for c in text)
