"""Reads the text of a path, query, header or form as the type that a schema gives it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, reduce
from operator import getitem

from maf_gateway import jsondata
from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.schemas import Schema

_MAX_DEPTH = 32


class Field:
    """What any branch of a schema says about one value. `field[name]` is a member of it."""

    def __init__(
        self, schemas: Sequence[Json], root: Json, known: dict[frozenset[int], Field]
    ) -> None:
        self._schemas, self._root, self._known = schemas, root, known
        self._members: dict[str | None, Field] = {}

    @classmethod
    def of(cls, schema: Schema | None) -> Field:
        root = schema.document if schema else {}
        return cls([root], root, {})

    def __getitem__(self, name: str) -> Field:
        # All undeclared names share one entry, so that a caller cannot make this grow.
        key = name if name in self.declared else None
        if key not in self._members:
            schemas = [
                b["properties"][key] for b in self._branches if key in b.get("properties", ())
            ]
            if key is None:
                schemas = [b.get("additionalProperties") for b in self._branches]
                schemas += (
                    s for b in self._branches for s in b.get("patternProperties", {}).values()
                )
            self._members[key] = self._inner(schemas)
        return self._members[key]

    @cached_property
    def items(self) -> Field:
        return self._inner([branch.get("items") for branch in self._branches])

    @cached_property
    def declared(self) -> frozenset[str]:
        return frozenset(name for b in self._branches for name in b.get("properties", ()))

    @cached_property
    def types(self) -> frozenset[str]:
        """JSON's types, so an integer is a number."""
        return frozenset("number" if name == "integer" else name for name in self._declared_types)

    @property
    def is_integer(self) -> bool:
        return "integer" in self._declared_types and "number" not in self._declared_types

    @property
    def may_be_object(self) -> bool:
        """Many schemas list an object's properties, and leave out its type."""
        return "object" in self.types or bool(self.declared)

    @property
    def may_be_text(self) -> bool:
        return not self.types or "string" in self.types

    @cached_property
    def with_one_type(self) -> frozenset[str]:
        """The arguments that the whole schema allows in one type alone, apart from null."""

        def is_fixed(own: Field) -> bool:
            types = own.types - {"null"}
            return len(own.items.types if types == {"array"} else types) == 1

        # A type that is given in one branch of anyOf or oneOf binds no other branch.
        return frozenset(
            name
            for name, its in self._root.get("properties", {}).items()
            if isinstance(its, dict)
            and its.keys() & {"type", "enum", "$ref"}
            and is_fixed(self[name])
        )

    def is_string(self, text: str) -> bool:
        """A branch that lists its strings, such as "" to unset a number, takes no other."""
        return "string" in self.types and (self._strings is None or text in self._strings)

    def value_of(self, text: str) -> Json:
        """What does not fit its type stays as it came, for the schema to refuse."""
        if not self.types or self.is_string(text):
            return text
        if "boolean" in self.types and text.lower() in ("true", "false"):
            return text.lower() == "true"
        with suppress(ValueError):
            if type_of(value := jsondata.parse(text.encode(), _MAX_DEPTH)) in self.types - {
                "string"
            }:
                return value
        return text

    def _inner(self, schemas: Sequence[Json]) -> Field:
        """A recursive schema leads back to a field that is known, however deep a value goes."""
        key = frozenset(map(id, schemas))
        return self._known.setdefault(key, Field(schemas, self._root, self._known))

    @cached_property
    def _branches(self) -> list[Json]:
        return list(_branches(self._schemas, self._root))

    @cached_property
    def _declared_types(self) -> frozenset[str]:
        return frozenset(name for branch in self._branches for name in _types(branch))

    @cached_property
    def _strings(self) -> frozenset[str] | None:
        listed = [_listed(branch) for branch in self._branches if "string" in _types(branch)]
        if not all(listed):
            return None
        return frozenset(value for values in listed for value in values if type(value) is str)


def typed(field: Field, texts: Sequence[str], separator: str | None = None) -> Json:
    """The value of a name that was given once for each text."""
    is_one_text = len(texts) == 1 and not texts[0] and field.is_string("")
    pieces = [piece for text in texts for piece in text.split(separator)] if separator else texts
    if "array" in field.types and not is_one_text:
        return [field.items.value_of(piece) for piece in pieces]
    if separator and field.may_be_object and not is_one_text:
        members = dict(zip(pieces[::2], pieces[1::2], strict=False))
        if len(members) * 2 == len(pieces):
            return {key: field[key].value_of(text) for key, text in members.items()}
    values = [field.value_of(text) for text in texts]
    return values[0] if len(values) == 1 else values


def with_integers(field: Field, value: Json) -> Json:
    """JSON Schema takes 100.0 for an integer, and many tools do not."""
    if isinstance(value, dict):
        return {key: with_integers(field[key], inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_integers(field.items, item) for item in value]
    if isinstance(value, float | Decimal) and field.is_integer and value == int(value):
        return int(Decimal(str(value)))
    return value


def type_of(value: Json) -> str:
    names = {str: "string", bool: "boolean", dict: "object", list: "array", type(None): "null"}
    return names.get(type(value), "number")


def _branches(schemas: Sequence[Json], root: Json) -> Iterator[Json]:
    waiting, seen = list(schemas), set()
    while waiting:
        if isinstance(schema := waiting.pop(), dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            waiting += (s for key in ("allOf", "anyOf", "oneOf") for s in schema.get(key, ()))
            if "$ref" in schema:
                with suppress(LookupError, TypeError):
                    waiting.append(reduce(getitem, schema["$ref"].split("/")[1:], root))


def _types(branch: Json) -> Iterable[str]:
    declared = branch.get("type")
    return [declared] if isinstance(declared, str) else declared or map(type_of, _listed(branch))


def _listed(branch: Json) -> Sequence[Json]:
    return [branch["const"]] if "const" in branch else list(branch.get("enum", ()))
