"""Reads the --header option. A credential becomes a reference, and never reaches the policy."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.policy.compile.credentials import REFERENCE
from maf_gateway.policy.compile.endpoints import compile_endpoint
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.importers.openapi.security import Credentials, variable_stem
from maf_gateway.policy.schema.spec import ToolSpec

_HEADER = re.compile(r"\s*([A-Za-z0-9][A-Za-z0-9_.-]{0,127})\s*:\s*(\S.*)", re.DOTALL)
# As a reference, a value such as 2022-11-28 would be removed from every result.
_SETTING = re.compile(r"accept|accept-language|user-agent|(.*-)?(version|beta)", re.IGNORECASE)
_SCHEME = re.compile(r"(?i)(api-?key|basic|bearer|bot|key|oauth|ssws|token) +(?=\S)")


def given_headers(options: Sequence[str], service: str) -> Credentials:
    given = Credentials()
    for option in options:
        # No message quotes the option, which may hold a secret.
        if not (found := _HEADER.fullmatch(option)):
            raise SetupError("--header takes 'Name: value', with a value that is not empty.")
        name, value = found[1], found[2].strip()
        if given.fills("header", name):
            raise SetupError(f"--header gives {name} twice; keep one.")
        _check(name, value)
        if REFERENCE.search(value):
            for variable in re.findall(r"\$\{env:(\w+)\}", value):
                given.variables[variable] = f"for the header {name}"
        elif not _SETTING.fullmatch(name):
            variable = f"{variable_stem(service)}_{re.sub('[.-]', '_', name.upper())}_HEADER"
            scheme = _SCHEME.match(value)
            after = f", after '{scheme[1]}'" if scheme else ""
            given.variables[variable] = f"the value that you gave for the header {name}{after}"
            value = f"{scheme[0] if scheme else ''}${{env:{variable}}}"
        given.headers[name] = value
    return given


def _check(name: str, value: str) -> None:
    place = Place(Path(), 1, None, [])
    tool = {"name": "probe", "endpoint": "http://localhost", "permission_level": 3}
    written = ToolSpec.model_validate(tool | {"headers": {name: value}})
    compile_endpoint(written, place, None, resolve=False)
    if place.errors:
        raise SetupError(f"--header {name}: {place.errors[0].message}")
