"""Prints the public surface of the MAF that is on the path, one item on each line.

    python -m tests.release.surface > tests/release/surface/VERSION.txt

A line is `ITEM :: TRAIT; TRAIT`. An item's last word is its name, and the words before it are its
parent. Annotations are left out, since they name internal modules and do not bind a caller.

It patches libraries and runs the commands' entry points, so give it a process of its own.
"""

import ast
import dataclasses
import dis
import enum
import importlib
import inspect
import io
import json
import os
import re
import sys
import tempfile
import tomllib
import typing
from contextlib import redirect_stdout, suppress
from pathlib import Path
from unittest.mock import patch

import msgspec
import pydantic
import typer
from aiohttp import web
from prometheus_client import CollectorRegistry
from ruamel.yaml import YAML

import maf
from tests.release import internals

ROOT = next(p for p in Path(maf.__file__).parents if (p / "pyproject.toml").exists())
MODULES = ("maf", "maf.testing", "maf_pii")
PACKAGES = ("maf", "maf_gateway", "maf_pii")
PROTOCOL_METHODS = {
    "__aenter__", "__aexit__", "__enter__", "__exit__", "__add__", "__call__", "__iter__",
    "__len__", "__bool__", "__contains__", "__getitem__",
}  # fmt: skip
KERNEL_FAILURES = {
    "DEAD_LETTER", "GATEWAY_UNREACHABLE", "MAX_HOPS", "MAX_ITERATIONS", "MAX_TOKENS",
    "MODEL_ERROR", "NO_ROUTE", "OVER_BUDGET", "TIMEOUT", "TOO_MANY_CALLS",
}  # fmt: skip


def default(value):
    """Only a plain value is shown, since another's repr may name its module."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return [f"default {json.dumps(value)}"] if isinstance(value, str | int | float) else []


def entry_points():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    for name, target in scripts.items():
        module, _, function = target.partition(":")
        yield name, getattr(importlib.import_module(module), function)


def run(program, *arguments):
    printed = io.StringIO()
    with patch("sys.argv", [program, *arguments]), redirect_stdout(printed), suppress(SystemExit):
        dict(entry_points())[program]()
    return printed.getvalue()


def commands():
    for name, main in entry_points():
        with patch.object(typer.Typer, "__call__", autospec=True) as called:
            main()
        yield from command(f"command {name}", typer.main.get_command(called.call_args.args[0]))
    for package in PACKAGES:
        if importlib.util.find_spec(f"{package}.__main__"):
            yield f"command python -m {package}", []


def choices_of(parameter):
    kind = parameter.type_descriptor.annotation
    if isinstance(kind, enum.EnumType):
        return [member.value for member in kind]
    return typing.get_args(kind) if typing.get_origin(kind) is typing.Literal else ()


def command(item, found):
    yield item, []
    position = 0
    for parameter in found.params:
        traits = ["required"] if parameter.required else default(parameter.default)
        variables = parameter.envvar or []
        traits += [f"env {v}" for v in ([variables] if isinstance(variables, str) else variables)]
        traits += [f"choice {choice}" for choice in choices_of(parameter)]
        if parameter.multiple or parameter.nargs == -1:
            traits.append("repeats")
        if parameter.param_type_name == "argument":
            position += 1
            yield f"{item} ARGUMENT{position}", traits
            continue
        traits.append("flag" if parameter.is_flag else "takes a value")
        for spelling in (*parameter.opts, *parameter.secondary_opts):
            yield f"{item} {spelling}", traits
    for name, inner in getattr(found, "commands", {}).items():
        yield from command(f"{item} {name}", inner)


def named_in_source():
    """Variables that no flag declares, and codes that no table lists."""
    for package in PACKAGES:
        for file in Path(importlib.import_module(package).__file__).parent.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    if re.fullmatch(r"MAF_[A-Z_]+", node.value) and "demo" not in file.parts:
                        yield f"env {package} {node.value}", []
                    if package == "maf" and node.value in KERNEL_FAILURES:
                        yield f"error kernel {node.value}", []


def routes_of(ports, *arguments):
    """Runs a server's command until it has set up each of `ports`. All listen on free ones."""
    apps, make_site = {}, web.TCPSite.__init__

    listening = internals.GATEWAY_PORT.listening

    def note(port, app):
        apps[ports[port]] = app
        if len(apps) == len(ports):
            raise SystemExit

    def note_site(site, runner, host, port, **options):
        note(port, runner.app)
        make_site(site, runner, host, 0, **options)

    def note_port(self, host, port, tls):
        note(port, self._app)
        return listening(self, host, 0, tls)

    with (
        patch.object(web.TCPSite, "__init__", note_site),
        patch.object(internals.GATEWAY_PORT, "listening", note_port),
    ):
        run(*arguments)
    for name, app in apps.items():
        for route in app.router.routes():
            path = re.sub(r"\{\w+\}", "{}", route.resource.canonical)
            is_console = name == "admin" and (path == "/" or path.startswith("/console"))
            if route.method != "HEAD" and not is_console:
                yield f"route {name} {path} {route.method}", []


def routes_and_metrics():
    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy.yaml")
        policy.write_text("agents: [{name: a, level: L1, model: m}]")
        os.environ.update(
            MAF_STATE=folder,
            MAF_POLICY=str(policy),
            MAF_AGENTS=str(policy),
            MAF_TOKEN="unused",
            MAF_SERVICE_TOKENS="ana=" + "x" * 32,
        )
        register = CollectorRegistry.register
        with patch.object(CollectorRegistry, "register", autospec=True) as registered:
            registered.side_effect = register
            yield from routes_of({8080: "agents", 8081: "admin"}, "maf-gateway", "serve")
        yield from routes_of({8090: "service"}, "maf", "serve")
    for call in registered.call_args_list:
        if describe := getattr(collector := call.args[1], "describe", None):
            for metric in describe():
                name = metric.name + "_total" * (metric.type == "counter")
                labels = [f"label {label}" for label in getattr(collector, "_labelnames", ())]
                yield f"metric {name}", [metric.type, *labels]


def error_codes():
    for code in internals.ERROR_CODES:
        yield f"error gateway {code.name}", [f"status {code.status}", code.disposition]


def alternatives(schema, root):
    if "$ref" in schema:
        _, section, name = schema["$ref"].split("/")
        yield from alternatives(root[section][name], root)
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from alternatives(inner, root)
    yield schema


def keys(item, schema, root=None, above=()):
    """A list's entries count as the list, and `*` stands for any key of a mapping."""
    root = root or schema
    for form in alternatives(schema, root):
        if any(form is outer for outer in above):
            continue
        types = form.get("type", [])
        traits = [types] if isinstance(types, str) else list(types)
        traits += ["integer"] * ("number" in traits)
        choices = [form["const"]] if "const" in form else form.get("enum", ())
        traits += [f"choice {json.dumps(choice)}" for choice in choices]
        yield item, traits + default(form.get("default"))
        for name, inner in form.get("properties", {}).items():
            yield f"{item} {name}", ["required"] * (name in form.get("required", ()))
            yield from keys(f"{item} {name}", inner, root, (*above, form))
        for word, suffix in (("items", ""), ("additionalProperties", " *")):
            if isinstance(inner := form.get(word), dict) and inner:
                yield from keys(item + suffix, inner, root, (*above, form))


def policy_keys():
    yield from keys("policy", json.loads(run("maf-gateway", "schema")))


def kernel_keys():
    for name in inspect.signature(maf.Agent).parameters.keys() - {
        "gateway_url", "token", "on_event",
    }:  # fmt: skip
        yield f"kernel-yaml agents {name}", []
    for name in maf.Memory.model_fields:
        yield f"kernel-yaml agents memory {name}", []
    for place, model in internals.KERNEL_YAML.items():
        yield from keys(f"kernel-yaml {place}", model.model_json_schema())


def audit_fields():
    for item, traits in keys("audit", msgspec.json.schema(internals.AUDIT_RECORD)):
        # Users only read records, so a new field that is always there breaks nobody.
        yield item, ["always" if trait == "required" else trait for trait in traits]


def chart_values():
    chart = ROOT / "helm" / "maf"
    values = YAML(typ="safe").load(chart / "values.yaml")
    for item, traits in keys("chart", json.loads((chart / "values.schema.json").read_text())):
        given = values
        for name in item.split()[1:]:
            given = given.get(name) if isinstance(given, dict) else None
        if given is not None:
            traits = [trait for trait in traits if trait != "required"]
            # An image's tag moves with each release.
            traits += [] if item.endswith(" image") else default(given)
        yield item, traits
    if any('define "maf.workload"' in file.read_text() for file in chart.glob("templates/*.tpl")):
        yield "chart-template maf.workload", []


def is_own(kind):
    return kind.__module__.partition(".")[0] in PACKAGES


def parameters(item, function, skip=0):
    try:
        listed = list(inspect.signature(function).parameters.values())[skip:]
    except ValueError:  # An exception with the built-in constructor has no signature.
        return
    for position, parameter in enumerate(listed, 1):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{item} {'*' if parameter.kind is parameter.VAR_POSITIONAL else '**'}", []
            continue
        traits = ["required"] if parameter.default is parameter.empty else []
        traits += default(parameter.default)
        # The two ways to pass an argument are listed apart, so that gaining one is no break.
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{item} #{position}", traits
            traits = [f"position {position}"]
        if parameter.kind is not parameter.POSITIONAL_ONLY:
            yield f"{item} {parameter.name}", traits


def function(item, found, skip=0):
    yield item, ["async" if inspect.iscoroutinefunction(found) else "plain"]
    yield from parameters(item, found, skip)


def attributes(kind):
    if dataclasses.is_dataclass(kind):
        yield from (field.name for field in dataclasses.fields(kind))
    if issubclass(kind, pydantic.BaseModel):
        yield from kind.model_fields
    for base in filter(is_own, kind.__mro__):
        if inspect.isfunction(constructor := vars(base).get("__init__")):
            steps = dis.get_instructions(constructor)
            yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def members(item, kind, exported):
    bases = [b for b in kind.__mro__[1:-1] if b in exported or b.__module__ == "builtins"]
    yield item, ["class", *(f"is a {base.__name__}" for base in bases)]
    if issubclass(kind, enum.Enum):
        for member in kind:
            yield f"{item} {member.name}", [f"value {member.value!r}"]
        return
    is_protocol = getattr(kind, "_is_protocol", False)
    if issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()  # Until it is built, a model's signature names no field.
    if not is_protocol:
        yield f"{item} ()", []
        yield from parameters(f"{item} ()", kind)
    names = {name for base in filter(is_own, kind.__mro__) for name in vars(base)}
    for name in names.union(attributes(kind)) - {"model_config"}:
        if name.startswith("_") and name not in PROTOCOL_METHODS:
            continue
        found = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(found) or isinstance(found, classmethod | staticmethod):
            yield from function(f"{item} {name}()", getattr(kind, name), inspect.isfunction(found))
            # Users implement a protocol, so a new method in it breaks their classes.
            yield f"{item} {name}()", ["required"] * is_protocol
        else:
            yield f"{item} {name}", ["attribute"]


def python_names():
    modules = [importlib.import_module(name) for name in MODULES]
    exported = [getattr(module, name) for module in modules for name in module.__all__]
    for module in modules:
        for name in module.__all__:
            item, found = f"python {module.__name__}.{name}", getattr(module, name)
            if inspect.isclass(found):
                yield from members(item, found, exported)
            elif callable(found):
                yield from function(f"{item}()", found)
            elif isinstance(found, re.Pattern):
                yield item, ["regular expression"]
            elif isinstance(found, tuple | list | set | frozenset | dict):
                yield item, [f"holds {value}" for value in found]
            else:
                yield item, []


def listing():
    items = {}
    for source in (
        commands, named_in_source, routes_and_metrics, error_codes, policy_keys, kernel_keys,
        audit_fields, chart_values, python_names,
    ):  # fmt: skip
        for item, traits in source():
            items.setdefault(item, set()).update(traits)
    for item, traits in sorted(items.items()):
        yield f"{item} :: {'; '.join(sorted(traits))}" if traits else item


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith(("MAF_", "OTEL_"))]:
        del os.environ[variable]
    sys.stdout.write("".join(f"{line}\n" for line in listing()))
