"""What a body's examples show that the API takes, though its schema does not say so."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from maf_gateway import media
from maf_gateway.jsondata import Json
from maf_gateway.policy.importers.openapi.bodies import Body
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.parameters import Argument
from maf_gateway.policy.importers.openapi.shapes import shape_of
from maf_gateway.policy.importers.openapi.wire import checked_name

_SCALAR = {"type": ["string", "number", "boolean"]}
_UNDECLARED = "Only an example in the API's document has this field."


def widened(document: Document, operation: Operation, body: Body) -> Body:
    """Adds each scalar field that only an example has, and admits null where one has null."""
    added: dict[str, Argument] = {}
    # A request needs no example, so one that is faulty is passed over.
    with suppress(Unsupported):
        for schema, example in _examples(document, operation, body):
            _admit_nulls(document, schema, example)
            declared = shape_of(document, schema, alternatives=True).properties
            # An example that has no declared field is of something else.
            if body.whole or not example.keys() & declared.keys():
                continue
            for name, value in example.items():
                if name not in declared and isinstance(value, str | int | float):
                    added[name] = Argument(checked_name(name), "body", _SCALAR, False, _UNDECLARED)
    for argument in body.fields:
        added.pop(argument.wire_name, None)
    if added:
        document.note(f"it takes {quoted(', '.join(added))}, which only an example has")
    return replace(body, fields=[*body.fields, *added.values()])


def _examples(
    document: Document, operation: Operation, body: Body
) -> Iterator[tuple[Json, dict[str, Json]]]:
    written = document.resolved(operation.written.get("requestBody"), "the request body")
    for name, entry in document.mapping(written.get("content"), "'content'").items():
        if media.kind_of(media.read_type(name)[0]) != body.encoding:
            continue
        described = document.mapping(entry, "a media type")
        schema = described.get("schema")
        found = [one.get("example") for one in (described, document.resolved(schema, "a schema"))]
        named = document.mapping(described.get("examples"), "'examples'").values()
        found += [document.resolved(one, "an example").get("value") for one in named]
        yield from ((schema, example) for example in found if isinstance(example, dict))


def _admit_nulls(document: Document, schema: Json, value: Json) -> None:
    if not isinstance(schema, dict):
        return
    if value is None:
        document.shown_as_null.add(id(schema))
    elif isinstance(value, list):
        items = shape_of(document, schema).items
        for item in document.sequence(value, "an example"):
            _admit_nulls(document, items, item)
    elif isinstance(value, dict):
        declared = shape_of(document, schema).properties
        others = document.resolved(schema, "a schema").get("additionalProperties")
        for name, inner in document.mapping(value, "an example").items():
            for part in declared.get(name, [others]):
                _admit_nulls(document, part, inner)
