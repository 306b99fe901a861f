"""The request that a document describes for an operation, read without the importer's help."""

from __future__ import annotations

import base64
import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, quote

from benchmarks.openapi_values import FILE, Values
from maf_gateway.policy.importers.openapi.importer import Draft

BASE_PATH = "/base"
CREDENTIAL = "planted-credential-of-the-benchmark"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"

_FILE_BYTES = base64.b64decode(FILE["base64"])
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}


@dataclass
class Exchange:
    """A request, in a form that two can be compared in."""

    method: str
    path: str
    query: list[tuple[str, str]] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    body: Any = None


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [v if isinstance(v, str) else json.dumps(v, separators=(",", ":")) for v in items]


def pairs(name: str, value: Any, styled: dict[str, Any]) -> list[tuple[str, str]]:
    style = styled.get("style", "form")
    if "type" in styled:  # Swagger
        style = styled.get("collectionFormat", "csv")
    if style == "deepObject" and isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return [pair for key, inner in members for pair in pairs(f"{name}[{key}]", inner, styled)]
    if styled.get("explode", style in ("form", "multi")):
        return [(name, text) for text in _texts(value)]
    return [(name, _SEPARATORS.get(style, ",").join(_texts(value)))]


class Plan:
    """Arguments that fill every parameter and field, and the request that they should make."""

    def __init__(self, values: Values, tool: Draft) -> None:
        self._values, self._entry, operation = values, tool.entry, tool.operation
        item = values.follow(values.root["paths"][operation.path + operation.suffix])
        self._written = item[operation.method.lower()]
        listed = map(
            values.follow, item.get("parameters", []) + self._written.get("parameters", [])
        )
        self._parameters = list({(p["in"], p.get("name")): p for p in listed}.values())
        self._names = {
            (placement["in"], placement["name"]): name
            for name, placement in tool.entry.get("arguments", {}).items()
            if isinstance(placement, dict) and "name" in placement
        }
        paths = (re.findall(r"\{(.+?)\}", path) for path in (operation.path, tool.entry["route"]))
        self._names |= {("path", wire): name for wire, name in zip(*paths, strict=True)}
        self._has_no_token = any(note.startswith("'token' is left out") for note in tool.notes)

        self.arguments: dict[str, Any] = {}
        self.expected = Exchange(operation.method, BASE_PATH + operation.path)
        if operation.suffix.startswith("?"):
            self.expected.query += parse_qsl(operation.suffix[1:], keep_blank_values=True)
        self._add_credentials()
        for parameter in self._parameters:
            if parameter["in"] in ("path", "query", "header"):
                self._add_parameter(parameter)
        self.media_type, self.media = self._body()
        if self.media_type:
            self._add_body()
        self.expected.query.sort()

    def _add_credentials(self) -> None:
        root, expected = self._values.root, self.expected
        for name in next(filter(None, self._written.get("security", root.get("security", []))), ()):
            schemes = root.get("securityDefinitions") or root["components"]["securitySchemes"]
            scheme = self._values.follow(schemes[name])
            if scheme["type"] != "apiKey":
                word = scheme.get("scheme", "basic" if scheme["type"] == "basic" else "bearer")
                expected.headers["authorization"] = f"{word.title()} {CREDENTIAL}"
            elif scheme["in"] == "query":
                expected.query.append((scheme["name"], CREDENTIAL))
            elif scheme["in"] == "cookie":
                expected.headers["cookie"] = f"{scheme['name']}={CREDENTIAL}"
            else:
                expected.headers[scheme["name"].lower()] = CREDENTIAL

    def _give(self, location: str, name: str, value: Any) -> None:
        """The fields of a flat deepObject may be arguments of their own."""
        fields = value if isinstance(value, dict) else {}
        if fields and all((location, f"{name}[{key}]") in self._names for key in fields):
            self.arguments |= {self._names[location, f"{name}[{k}]"]: v for k, v in fields.items()}
        else:
            self.arguments[self._names.get((location, name), name)] = value

    def _add_parameter(self, parameter: dict[str, Any]) -> None:
        name, location, expected = parameter["name"], parameter["in"], self.expected
        taken = {
            "header": {"accept", "authorization", "content-type", *expected.headers},
            "query": {key.lower() for key, _ in expected.query},
        }
        if name.lower() in taken.get(location, ()) or (name == "token" and self._has_no_token):
            return
        value = self._values.value(parameter.get("schema", parameter | {"required": []}))
        self._give(location, name, value)
        if location == "path":
            placement = self._entry.get("arguments", {}).get(self._names[location, name], {})
            safe = "/" if "slashes" in placement else ""
            segment = ",".join(quote(text, safe=safe) for text in _texts(value))
            expected.path = expected.path.replace(f"{{{name}}}", segment)
        elif location == "query":
            expected.query += pairs(name, value, parameter)
        else:
            expected.headers[name.lower()] = ",".join(_texts(value))

    def _body(self) -> tuple[str | None, dict[str, Any]]:
        """Of the media types that the document offers, the one that the tool uses."""
        content = self._values.follow(self._written.get("requestBody", {})).get("content", {})
        consumes = self._written.get("consumes") or self._values.root.get("consumes") or ["*/*"]
        for body in (p for p in self._parameters if p["in"] == "body"):
            content = dict.fromkeys(consumes, body)
        if fields := {p["name"]: p for p in self._parameters if p["in"] == "formData"}:
            schemas = {name: p | {"required": []} for name, p in fields.items()}
            form = {"schema": {"properties": schemas}, "encoding": fields}
            content = dict.fromkeys([FORM, MULTIPART], form)
        if not content:
            return None, {}
        usual = {"form": FORM, "multipart": MULTIPART, "binary": FILE["content_type"]}
        sent = self._entry.get("content_type") or usual.get(
            self._entry.get("body", ""), "application/json"
        )
        offered = {name.partition(";")[0].lower(): media for name, media in content.items()}
        fitting = (sent, f"{sent.partition('/')[0]}/*", "*/*", "application/octet-stream")
        media_type = next((name for name in fitting if name in offered), None)
        return (sent, offered[media_type]) if media_type else next(iter(offered.items()))

    def _add_body(self) -> None:
        expected, whole = self.expected, self._entry.get("body_argument", "")
        schema = {} if self._entry.get("body") == "text" else self.media.get("schema", {})
        body = self._values.value(schema, has_files=self.media_type == MULTIPART)
        if self._entry.get("body") == "binary":
            self.arguments[whole], expected.body = FILE, _FILE_BYTES
        elif whole:
            self.arguments[whole] = expected.body = body
        else:
            fields = {k: v for k, v in body.items() if k != "token" or not self._has_no_token}
            for name, value in fields.items():
                self._give("body", name, value)
            expected.body = fields
            if self.media_type in (FORM, MULTIPART):
                expected.body = sorted(self.form(fields), key=lambda pair: pair[0])
        if expected.body:
            expected.headers["content-type"] = str(self.media_type)

    def form(self, fields: dict[str, Any]) -> list[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        for name, value in fields.items():
            if FILE in (items := value if isinstance(value, list) else [value]):
                found += [(name, (FILE["filename"], _FILE_BYTES))] * len(items)
            else:
                found += pairs(name, value, self.media.get("encoding", {}).get(name, {}))
        return found

    def examples(self) -> list[Any]:
        """The vendor's own JSON objects and lists for the body."""
        follow = self._values.follow
        found = [one.get("example") for one in (self.media, follow(self.media.get("schema", {})))]
        found += [follow(one).get("value") for one in self.media.get("examples", {}).values()]
        is_structured = self._entry.get("body") in (None, "form")
        return [one for one in found if is_structured and isinstance(one, dict | list)]
