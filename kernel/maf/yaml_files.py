"""Reads users' YAML files, and reports errors with their file and line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from maf.contracts import Json
from maf.errors import ConfigError

MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000

# YAML does not treat these as spaces, and often parses them silently as part of a key.
_ODD = "[\u00a0\u2000-\u200b\u202f\u3000]"
_ODD_SPACE = re.compile(rf"(?:\A *+-? *+|: *+|[,\[{{] *+){_ODD}|{_ODD}(?:#|\Z)")


class Entry(NamedTuple):
    section: str
    value: Json
    location: str


class _AsJson(SafeConstructor):
    """A constructor that keeps dates as strings."""


_AsJson.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_entries(path: Path) -> Iterator[Entry]:
    """Yield each top-level section of a file or folder. A list yields one entry for each item."""
    listed = sorted(path.rglob("*")) if path.is_dir() else []
    files = [
        f
        for f in listed
        if f.suffix.lower() in (".yaml", ".yml")
        and not any(p.startswith(".") for p in f.relative_to(path).parts)
    ]
    for file in files if path.is_dir() else [path]:
        try:
            yield from _entries(file)
        except OSError as error:
            raise ConfigError(f"{file}: cannot read it: {error.strerror}") from None
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            # The parser reports the line with the unusual space, or the one after it.
            near = file.read_text("utf-8", "replace").split("\n")[max(line - 2, 0) : line]
            for number, text in enumerate(near, max(line - 1, 1)):
                _require_plain_spaces(text, file, number)
            problem = (
                str(error.problem).partition(" with value")[0].replace("character '\\t'", "a tab")
            )
            raise ConfigError(f"{file}:{line}: not valid YAML: {problem}") from None
        except (RecursionError, TypeError, YAMLError):
            raise ConfigError(f"{file}: it is not YAML in UTF-8, or it nests too deep") from None


def _entries(file: Path) -> Iterator[Entry]:
    if file.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{file}: it is over {MAX_BYTES} bytes")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsJson
    for root in list(yaml.compose_all(file.read_bytes())):
        _check_nodes(root, file)
        if (document := yaml.constructor.construct_document(root)) is None:
            continue
        if not isinstance(root, MappingNode):
            raise ConfigError(
                f"{file}:{root.start_mark.line + 1}: the file must be a mapping of sections"
            )
        for key, node in root.value:
            value = document.get(key.value)
            pairs = (
                zip(value, node.value, strict=True) if isinstance(value, list) else [(value, key)]
            )
            for item, at in pairs if value is not None else ():
                yield Entry(key.value, item, f"{file}:{at.start_mark.line + 1}")


def _check_nodes(root: Node, file: Path) -> None:
    """Refuse unusual spaces, and aliases that expand to too many values (a billion laughs)."""
    waiting = [root]
    for _ in range(MAX_VALUES):
        if not waiting:
            return
        if isinstance(node := waiting.pop(), SequenceNode):
            waiting += node.value
        elif isinstance(node, MappingNode):
            waiting += (part for pair in node.value for part in pair)
        elif isinstance(node, ScalarNode) and not node.style:
            _require_plain_spaces(node.value, file, node.start_mark.line + 1)
        if len(waiting) > MAX_VALUES:
            break
    raise ConfigError(f"{file}: it expands to more than {MAX_VALUES:,} values")


def _require_plain_spaces(text: str, file: Path, line: int) -> None:
    if _ODD_SPACE.search(text):
        raise ConfigError(
            f"{file}:{line}: a no-break or wide space is no space in YAML; "
            "type a plain one, or put the text in quotes"
        )
