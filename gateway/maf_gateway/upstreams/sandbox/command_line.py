"""A local tool's argument list. An argument is always data in it: never an option or shell text."""

from __future__ import annotations

from maf_gateway import jsondata
from maf_gateway.errors import Code, Refusal, invalid_argument
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.programs import Program
from maf_gateway.upstreams.sandbox.grants import INSIDE
from maf_gateway.upstreams.sandbox.jail import PYTHON

MAX_BYTES = 100_000


def build_command(program: Program, arguments: dict[str, Json]) -> list[str]:
    if program.function:
        return [PYTHON, "-I", "-B", "-X", "utf8", f"{INSIDE}/call_function.py", program.function]
    command: list[str] = []
    options_ended = False
    for parts in program.command:
        items = _items(parts, arguments)
        if parts[1:] and not parts[0] and not options_ended and any(i[:1] == "-" for i in items):
            raise invalid_argument(parts[1], "it cannot start with '-'")
        options_ended |= parts == ("--",)
        command += items
    if sum(len(item.encode()) + 1 for item in command) > MAX_BYTES:
        raise Refusal(Code.ERR723, f"The arguments make a command of over {MAX_BYTES} bytes.")
    return command


def _items(parts: tuple[str, ...], arguments: dict[str, Json]) -> list[str]:
    values = [(name, arguments.get(name)) for name in parts[1::2]]
    if parts[::2] == ("", "") and isinstance(listed := values[0][1], list):
        return [_text(parts[1], value) for value in listed]
    # Leaving out any other item would shift those after it.
    if parts[0].startswith("-") and any(value is None for _, value in values):
        return []
    filled = list(parts)
    filled[1::2] = [_text(name, value) for name, value in values]
    return ["".join(filled)]


def _text(name: str, value: Json) -> str:
    if value is None:
        raise invalid_argument(name, "it is required")
    text = value if isinstance(value, str) else jsondata.encode(value).decode()
    if "\0" in text:
        raise invalid_argument(name, "it cannot hold a NUL character")
    return text
