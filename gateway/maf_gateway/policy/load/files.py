"""Finding policy files, and reading them as YAML 1.2 with line numbers."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from maf_gateway.policy.diagnostics import Diagnostic, Place
from maf_gateway.policy.load.composing import LIST, MAPPING, TEXT, compose

MAX_FILE_BYTES = 16 * 2**20
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_LONGEST_NUMBER = 1000


class _Constructor(SafeConstructor):
    """Builds nothing that JSON lacks, so a date in a schema's `enum` stays text."""

    def construct_text(self, node: Node) -> str:
        return whole_characters(self.construct_yaml_str(node))


for _tag in ("str", "timestamp", "binary", "value"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Constructor.construct_text)


def whole_characters(text: str) -> str:
    r"""JSON escapes an emoji as two halves, such as \ud83d, which UTF-8 cannot express apart."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _NotPlain(Exception):
    pass


def _value_of(root: Node, constructor: SafeConstructor) -> Any:
    """The library is slow, and is needed for merges, tags, and keys that repeat or are no text."""

    def plain(node: Node) -> Any:
        if node.ctag is TEXT:
            return whole_characters(node.value)
        if node.ctag is LIST:
            return [plain(item) for item in node.value]
        if node.ctag is MAPPING:
            mapping = {plain(key): plain(value) for key, value in node.value if key.ctag is TEXT}
            if len(mapping) == len(node.value):
                return mapping
        elif isinstance(node, ScalarNode):
            return constructor.construct_document(node)
        raise _NotPlain

    try:
        return plain(root)
    except _NotPlain:
        return constructor.construct_document(root)


def policy_files(path: Path) -> list[Path]:
    return _files_in(path, (".yaml", ".yml")) if path.is_dir() else [path]


def functions_folder(path: Path) -> Path:
    return (path if path.is_dir() else path.parent) / "tools"


def function_files(path: Path) -> list[Path]:
    folder = functions_folder(path)
    return _files_in(folder, (".py",)) if folder.is_dir() else []


def _files_in(path: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Hidden names are skipped: editors' swap files, and the `..data` folders of a ConfigMap."""

    def fail(error: OSError) -> None:
        raise error

    found = []
    for folder, subfolders, names in os.walk(path, onerror=fail, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [
            Path(folder, name)
            for name in names
            if name.lower().endswith(suffixes) and not name.startswith(".")
        ]
    return sorted(found)


def read_documents(
    file: Path, errors: list[Diagnostic], unreadable: list[Diagnostic], edited: bytes | None = None
) -> Iterator[tuple[Any, Place]]:
    """A file that does not parse goes to `unreadable`; the places report to `errors`.

    `edited` is read in place of the file's contents.
    """
    try:
        if (file.stat().st_size if edited is None else len(edited)) > MAX_FILE_BYTES:
            raise ValueError(f"the file is over {MAX_FILE_BYTES // 2**20} MiB; split it")
        yaml = YAML(typ="safe", pure=True)
        yaml.Constructor = _Constructor
        written = file.read_bytes() if edited is None else edited
        for node in compose(written, yaml):
            _check_size(node)
            data = _value_of(node, yaml.constructor)
            if data is not None:
                yield data, Place(file, node.start_mark.line + 1, node, errors)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        number = mark.line + 1 if mark else 1
        unreadable.append(
            _no_break_space(file, written, number) or Diagnostic(file, number, _explain(error))
        )
    except OSError as error:
        unreadable.append(Diagnostic(file, 1, f"cannot read it: {error.strerror}"))
    except RecursionError:
        unreadable.append(Diagnostic(file, 1, f"it nests deeper than {MAX_DEPTH} levels"))
    except YAMLError:
        unreadable.append(Diagnostic(file, 1, "it holds bytes that are not text; save it as UTF-8"))
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        unreadable.append(Diagnostic(file, 1, f"cannot read it: {error}"))


def _no_break_space(file: Path, written: bytes, failed_at: int) -> Diagnostic | None:
    """The parser fails on such a line, or on the next."""
    for number, line in enumerate(written.splitlines()[:failed_at], 1):
        if number >= failed_at - 1 and "\xa0".encode() in line:
            return Diagnostic(
                file, number, "a no-break space is no space in YAML; type a plain one"
            )
    return None


def _explain(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if isinstance(error, DuplicateKeyError):
        # The library goes on to quote both values, which may be credentials.
        return problem.partition(" with value")[0].removeprefix("found ") + "; keep one"
    if "alias" in f"{error.context} {problem}":
        return f"not valid YAML: {problem}; put a pattern that starts with * in quotes"
    if "'\\t'" in problem:
        return "a tab cannot indent YAML; use spaces"
    return (
        f"not valid YAML: {problem}; check the indentation, and quote a value that holds "
        "': ', ' #', or braces inside {…}"
    )


def _check_size(root: Node) -> None:
    """Counts aliases as they expand, since a few lines of them can produce billions of values."""
    level = [root]
    values = characters = 0
    for _ in range(MAX_DEPTH + 1):
        below: list[Node] = []
        for node in level:
            if isinstance(node, SequenceNode):
                below += node.value
            elif isinstance(node, MappingNode):
                below += chain.from_iterable(node.value)
            elif (characters := characters + len(node.value)) > MAX_FILE_BYTES:
                raise ValueError(f"it expands to over {MAX_FILE_BYTES // 2**20} MiB of text")
            elif len(node.value) > _LONGEST_NUMBER and str(node.tag).endswith(":int"):
                raise ValueError(f"line {node.start_mark.line + 1} has too long a number")
            if values + len(below) > MAX_VALUES:
                raise ValueError(f"it expands to more than {MAX_VALUES:,} values")
        if not below:
            return
        values += len(below)
        level = below
    raise RecursionError
