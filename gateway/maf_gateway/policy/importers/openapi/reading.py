"""Reads an OpenAPI file into plain JSON values, within the limits of a policy file."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from maf_gateway.errors import SetupError
from maf_gateway.jsondata import Json
from maf_gateway.policy.diagnostics import Diagnostic
from maf_gateway.policy.importers.openapi.swagger import converted_root
from maf_gateway.policy.importers.writing import printable_line
from maf_gateway.policy.load.files import (
    MAX_DEPTH,
    MAX_FILE_BYTES,
    MAX_VALUES,
    read_documents,
    whole_characters,
)

_TOO_DEEP = f"it nests deeper than {MAX_DEPTH} levels"
_TOO_LARGE = f"over {MAX_FILE_BYTES // 2**20} MiB"


def read_openapi(file: Path) -> dict[str, Json]:
    try:
        parsed = _from_json(file) if file.suffix.lower() == ".json" else _from_yaml(file)
        return _of_known_version(_Plain().copy(parsed, 0))
    except json.JSONDecodeError as error:
        problem = f":{error.lineno}: not valid JSON at column {error.colno}: {error.msg}"
    except UnicodeDecodeError:
        problem = ": it holds bytes that are not text; save it as UTF-8"
    except OSError as error:
        problem = f": cannot read it: {error.strerror}"
    except RecursionError:
        problem = f": {_TOO_DEEP}"
    except ValueError as error:
        problem = f": {error}"
    raise SetupError(printable_line(f"{file}{problem}"))


def _from_json(file: Path) -> Json:
    with file.open("rb") as stream:
        written = stream.read(MAX_FILE_BYTES + 1)
    if len(written) > MAX_FILE_BYTES:
        raise ValueError(f"the file is {_TOO_LARGE}; split it")
    return json.loads(written, object_pairs_hook=_without_duplicates)


def _without_duplicates(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'duplicate key "{key[:80]}"; keep one')
        found[key] = value
    return found


def _from_yaml(file: Path) -> Any:
    errors: list[Diagnostic] = []
    documents = [document for document, _ in read_documents(file, errors, errors)]
    if errors:
        raise SetupError(printable_line(str(errors[0])))
    if len(documents) > 1:
        raise ValueError("it holds several YAML documents; import one at a time")
    return documents[0] if documents else None


class _Plain:
    """Gives every key as text, and counts what YAML aliases expand to."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def copy(self, value: Any, depth: int) -> Json:
        self._values += 1
        if self._values > MAX_VALUES:
            raise ValueError(f"it expands to more than {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise ValueError(_TOO_DEEP)
        if isinstance(value, dict):
            return {self._text(key): self.copy(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.copy(inner, depth + 1) for inner in value]
        if isinstance(value, set):
            raise ValueError("JSON has no !!set; write a list")
        return self._text(value) if isinstance(value, str) else value

    def _text(self, value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value)
        self._characters += len(text)
        if self._characters > MAX_FILE_BYTES:
            raise ValueError(f"it expands to {_TOO_LARGE} of text")
        return whole_characters(text)


def _of_known_version(root: Json) -> dict[str, Json]:
    if not isinstance(root, dict) or not root.keys() & {"openapi", "swagger"}:
        raise ValueError(
            "this is not an OpenAPI document: it has no 'openapi' or 'swagger' key at the top"
        )
    if "openapi" not in root:
        if not re.match(r"2(\.0|$)", version := str(root["swagger"]).strip()):
            raise ValueError(f"Swagger {version[:20]} is not supported; use 2.0")
        return converted_root(root)
    root.pop("swagger", None)
    version = str(root["openapi"]).strip()
    if not re.match(r"3\.[01](\.|$)", version):
        raise ValueError(f"OpenAPI {version[:20]} is not supported; use 3.0 or 3.1")
    return root | {"openapi": version}
