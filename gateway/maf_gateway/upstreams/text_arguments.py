"""Arguments that reach a tool as text, read the way that a condition uses them.

In a path, a query, a header, a form or a command line, `true`, `"true"` and `["true"]` are all
the same text. Where no schema fixes an argument's type, the condition's own use of it does.
Where that says nothing either, the argument is read both as text and as the value that it spells.
"""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal

from maf_gateway import forms, jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.cel.cost import Budget
from maf_gateway.policy.cel.values import weigh
from maf_gateway.policy.compile.endpoints import Endpoint
from maf_gateway.policy.compile.expressions import EvaluationError, Expression
from maf_gateway.policy.compile.text_types import Field
from maf_gateway.policy.model import Tool
from maf_gateway.upstreams.request import Framing
from maf_gateway.upstreams.uploads import is_file

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
_STRING, _NUMBER_OR_OBJECT = frozenset({"string"}), frozenset({"number", "object"})
_JSON_BOOLEANS = ("true", "false")
_FEW_ARGUMENTS = 32
_MAX_DEPTH = 32
_LONGEST_NUMBER = 400


def readings(
    tool: Tool, framing: Framing | None, arguments: Json, condition: Expression, budget: Budget
) -> list[Json]:
    """Each way in which the tool may take the arguments. A condition is tried on all of them.

    Raises EvaluationError for text that tools would read in different ways.
    """
    if (names := condition.arguments) is None:
        budget.spend(len(names := arguments) * 8)
    nested = tool.runs.nested if isinstance(tool.runs, Endpoint) else frozenset()
    if framing and framing.nested:
        nested = nested.union(framing.nested)
    if not (trees := nested and [n for n in names if n in nested and _is_tree(arguments.get(n))]):
        return _flat_readings(tool, framing, arguments, names, condition, budget)
    assert isinstance(tool.runs, Endpoint)
    others = [name for name in names if name not in trees]
    found = _flat_readings(tool, framing, arguments, others, condition, budget)
    variants = [given := {name: arguments[name] for name in trees}]
    for is_spelt in (False, True):
        if (read := _leaves_read(tool.runs.fields, given, is_spelt, budget) or {}) not in variants:
            variants.append(read)
    rest = [{name: value for name, value in one.items() if name not in given} for one in found]
    budget.spend(len(arguments) * len(rest) * len(variants))
    return [one | variant for one in rest for variant in variants]


def _is_tree(value: Json) -> bool:
    """An empty text unsets a nested argument, and is no item of a list."""
    return isinstance(value, dict | list) or value == ""


def _leaves_read(field: Field, value: Json, is_spelt: bool, budget: Budget) -> Json:
    """A nested argument without what is not sent, and with each value that has no one type read as
    text, or as what that text spells."""
    budget.spend(20)
    if isinstance(value, dict):
        read = {key: _leaves_read(field[key], v, is_spelt, budget) for key, v in value.items()}
        return {key: inner for key, inner in read.items() if inner is not None} or None
    if isinstance(value, list):
        return [_leaves_read(field.items, item, is_spelt, budget) for item in value] or None
    if value is None or len(field.types - {"null"}) == 1:
        return value
    text = forms.as_text(value)
    if is_spelt:
        return _spelt(text.lower() if text.lower() in _JSON_BOOLEANS else text, budget)
    return field.value_of(text)


def _flat_readings(
    tool: Tool,
    framing: Framing | None,
    arguments: Json,
    names: Collection[str],
    condition: Expression,
    budget: Budget,
) -> list[Json]:
    # In the usual call, each argument can be read in just one way, and is left as it is.
    for name in names:
        if name in tool.typed_arguments:
            if type(value := arguments.get(name, "")) is list or value is None:
                break
        elif name in arguments:
            if type(value := arguments[name]) is not str or name in tool.separators:
                break
            if types := condition.argument_types.get(name):
                if types != _STRING:
                    break
            elif not value[:1].isalpha() or value in _JSON_BOOLEANS:
                break
    else:
        return [arguments]

    read, parsed, unsent = {}, {}, set()
    for name in names:
        value = arguments.get(name)
        is_empty = value is None or (type(value) is list and _are_null(value, budget))
        if name not in arguments or (name in tool.typed_arguments and not is_empty):
            continue
        types = condition.argument_types.get(name)
        if (texts := _texts(tool, framing, name, value, budget)) == []:
            unsent.add(name)
        elif texts and types:
            read[name] = _value(texts, types, budget)
        elif texts:
            budget.spend(40 * len(texts))
            values = [_spelt(text, budget) for text in texts]
            is_list = len(texts) > 1 or name in tool.separators
            read[name] = texts if is_list else texts[0]
            if values != texts:
                parsed[name] = values if is_list else values[0]
    budget.spend(max(len(arguments) - _FEW_ARGUMENTS, 0) if read or unsent else 0)
    found = [arguments | read if read else arguments]
    if parsed:
        found.append(found[0] | parsed)
    if unsent:
        found += [{k: v for k, v in one.items() if k not in unsent} for one in found]
    return found


def _spelt(text: str, budget: Budget) -> Json:
    return text == "true" if text in _JSON_BOOLEANS else _scalar(text, _NUMBER_OR_OBJECT, budget)


def _are_null(items: list[Json], budget: Budget) -> bool:
    if items and items[0] is None:
        budget.spend(len(items))
    return all(item is None for item in items)


def _texts(
    tool: Tool, framing: Framing | None, name: str, value: Json, budget: Budget
) -> list[str] | None:
    """What the tool gets for an argument, or None if it gets JSON."""
    separator, runs = tool.separators.get(name), tool.runs
    if isinstance(runs, Endpoint):
        location = runs.placements.get(name, (runs.default_location,))[0]
        encoding = (framing.encoding if framing else None) or runs.encoding
        if location == "body" and (
            encoding not in ("form", "multipart") or name == runs.whole_body
        ):
            return None
        if encoding == "multipart" and any(map(is_file, parts := forms.items_of(value))):
            if all(part["filename"] for part in parts if is_file(part)):
                return None
            # Many servers take a part with no file name for a field.
            value = [part.get("text", "") if is_file(part) else part for part in parts]
    elif not any(f"{{{name}}}" in item for item in tool.spec.command or ()):
        return None
    if separator and isinstance(value, dict):
        separator = None
    if isinstance(value, list | dict):
        weigh(value, budget)
    items = value if isinstance(value, list) else [value]
    texts = [forms.as_text(item) for item in items if item is not None]
    if not separator:
        return texts
    budget.spend(sum(len(text) // 32 + 16 * text.count(separator) for text in texts))
    return [piece for text in texts for piece in text.split(separator)]


def _value(texts: list[str], types: frozenset[str], budget: Budget) -> Json:
    if "array" in types and not ("object" in types and texts[0].startswith("{")):
        of_items = frozenset(name.removeprefix("array:") for name in types if ":" in name)
        budget.spend(20 * len(texts))
        return [_scalar(text, of_items, budget) for text in texts]
    if len(texts) > 1:
        raise EvaluationError("it compares one value, and several were given")
    return _scalar(texts[0], types, budget)


def _scalar(text: str, types: frozenset[str], budget: Budget) -> Json:
    budget.spend(len(text) >> 5)
    if "number" in types and len(text) <= _LONGEST_NUMBER:
        # Tools take "+13", "013" and " 13" for 13, although JSON does not.
        with suppress(ArithmeticError, ValueError):
            return jsondata.decode(str(Decimal(text)))
    if "boolean" in types and (meant := _BOOLEANS.get(text.strip().lower())) is not None:
        return meant
    if types == {"boolean"}:
        raise EvaluationError("it compares a boolean, and other text was given")
    if not types or "object" in types:
        budget.spend(len(text))
        with suppress(ValueError):
            if isinstance(value := jsondata.parse(text.encode(), _MAX_DEPTH), dict):
                return value
    return text
