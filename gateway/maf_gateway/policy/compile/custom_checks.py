"""Compiles the `checks` section: a team's own checks."""

from __future__ import annotations

import hashlib
import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from maf_gateway.policy.compile.endpoints import Endpoint, compile_endpoint
from maf_gateway.policy.compile.rules import RuleCompiler
from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.model import CustomCheck
from maf_gateway.policy.schema import spec

_FUNCTION = re.compile(r"[\w.]+:[\w.]+")


def compile_check(
    written: spec.CheckSpec, place: Place, rules: RuleCompiler, resolve: bool
) -> CustomCheck:
    if (written.url is None) == (written.function is None):
        place.error("a check has a 'url' or a 'function'; give one")
    for key in written.model_fields_set & {"headers", "tls"} if written.function else ():
        (place / key).error(f"'{key}' has no meaning for a function; remove it")
    if written.condition.tool_whitelist is not None:
        (place / "condition" / "tool_whitelist").error("this is for a rule; list 'tool' here")
    shared = {key: getattr(written, key) for key in ("stage", "mode", "condition")}
    trigger = spec.RuleSpec.model_construct(rule=written.name, action="deny", **shared)
    version = hashlib.sha256(repr(written.model_dump(exclude_defaults=True)).encode()).hexdigest()
    return CustomCheck(
        written,
        version[:12],
        rules.compile(trigger, place),
        _endpoint(written, place, resolve) if written.url else None,
        _imported(written.function, place / "function") if written.function else None,
    )


def _endpoint(written: spec.CheckSpec, place: Place, resolve: bool) -> Endpoint:
    keys: dict[str, Any] = {"endpoint": written.url, "headers": written.headers, "tls": written.tls}
    tool = spec.ToolSpec.model_construct(name=written.name, permission_level=1, **keys)
    if not resolve:
        # `test` and `explain` ask the service too, where its secrets are available.
        endpoint = compile_endpoint(tool, trial := replace(place, errors=[]), None, resolve=True)
        if not trial.errors and not endpoint.placements:
            return endpoint
    endpoint = compile_endpoint(tool, place, None, resolve=resolve)
    if endpoint.placements:
        (place / "url").error("a check's URL takes no {argument}; it gets them in the body")
    return endpoint


def _imported(name: str, place: Place) -> Callable[[Any], Any] | None:
    if not _FUNCTION.fullmatch(name := name.strip()):
        place.error("write the function as package.module:name")
        return None
    try:
        found = pkgutil.resolve_name(name)
    except BaseException as error:
        # Another error's text could quote a secret that the module has read.
        cause = error if isinstance(error, ImportError | AttributeError) else type(error).__name__
        place.error(
            f"cannot import '{name}' ({cause}); install it, or add its folder to PYTHONPATH"
        )
        return None
    if not callable(found):
        place.error(f"'{name}' is not a function")
        return None
    return cast(Callable[[Any], Any], found)
