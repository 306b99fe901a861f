"""Which of a document's paths and names are safe to use in a request."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote, unquote

from maf_gateway.policy.compile.endpoints import compile_endpoint
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.importers.openapi.document import Unsupported, quoted
from maf_gateway.policy.schema.spec import ToolSpec

_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
_TAKES_SLASHES = "+*"
_LONGEST_NAME = 256
_LONGEST_PATH = 2000


def placeholders(path: str) -> list[str]:
    """The names in a path that stays below the base URL."""
    if len(path) > _LONGEST_PATH:
        raise Unsupported(f"its path is over {_LONGEST_PATH} characters long")
    if not path.startswith("/"):
        raise Unsupported("its path does not start with /")
    literal = _PLACEHOLDER.sub("x", path)
    if re.search(r"[{}?#\\]", literal) or not path.isprintable():
        raise Unsupported("its path holds ?, #, \\, a stray brace or a control character")
    if re.search(r"[/\\]\.\.?($|[/\\;])", unquote(literal)):
        raise Unsupported("its path has a '.' or '..' segment")
    return list(dict.fromkeys(map(unmarked, _PLACEHOLDER.findall(path))))


def unmarked(name: str) -> str:
    return name.strip(_TAKES_SLASHES)


def is_marked(path: str, name: str) -> bool:
    """{+name}, {name*} and their like say that the value may have several segments."""
    return any(found != name == unmarked(found) for found in _PLACEHOLDER.findall(path))


def route(path: str, arguments: Mapping[str, str]) -> str:
    parts = _PLACEHOLDER.split(path)
    parts[::2] = [quote(part, safe="/%:@!$&'()*+,;=") for part in parts[::2]]
    parts[1::2] = [f"{{{arguments[unmarked(name)]}}}" for name in parts[1::2]]
    # Before a brace, a dollar would start a reference to a credential.
    return "".join(parts).replace("${", "%24{")


def path_shape(path: str) -> str:
    return unquote(_PLACEHOLDER.sub("{}", path))


def checked_name(name: str) -> str:
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable() or re.search("[{}]", name):
        raise Unsupported(
            f"the name {quoted(name)} is empty or too long, or holds a brace or a control character"
        )
    return name


def is_free_header(name: str) -> bool:
    """Whether the loader lets an argument set this header."""
    place = Place(Path(), 1, None, [])
    tool = {"name": "probe", "endpoint": "http://localhost", "permission_level": 3}
    placed = {"arguments": {"value": {"in": "header", "name": name}}}
    compile_endpoint(ToolSpec.model_validate(tool | placed), place, None, resolve=False)
    return not place.errors
