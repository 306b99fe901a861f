"""Turns security schemes into credentials that come from the environment."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from maf_gateway.jsondata import Json
from maf_gateway.policy.compile.credentials import REFERENCE
from maf_gateway.policy.importers.openapi.document import Document, Unsupported, quoted
from maf_gateway.policy.importers.openapi.operations import Operation
from maf_gateway.policy.importers.openapi.wire import checked_name, is_free_header

_MEANINGS = {
    "API_KEY": "the API key",
    "BASIC": "user:password, in base64",
    "TOKEN": "a bearer token",
    "TOKEN_URL": "the URL that issues OAuth tokens",
    "CLIENT_ID": "the OAuth client's id",
    "CLIENT_SECRET": "the OAuth client's secret",
}
_WHOLE_HEADER = "; it is the whole Authorization header, so start with any word such as 'token'"


@dataclass
class Credentials:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)
    oauth: dict[str, Json] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """What each environment variable must hold."""
    key_headers: list[str] = field(default_factory=list)
    has_token: bool = False
    uses_given: bool = False

    def fills(self, location: str, name: str) -> bool:
        if location == "query":
            return name in self.query
        if location == "cookie":
            return f"; {name}=" in "; " + self.headers.get("Cookie", "")
        taken = [*self.headers, *(["Authorization"] if self.oauth else [])]
        return location == "header" and name.lower() in map(str.lower, taken)


def variable_stem(service: str) -> str:
    """With a fixed start and end, no title can spell a variable such as AWS_SECRET_ACCESS_KEY."""
    return "UPSTREAM_" + re.sub(r"[^A-Z0-9]", "_", service.upper())


class Security:
    def __init__(self, document: Document, service: str, given: Credentials) -> None:
        self._document = document
        self._stem = variable_stem(service)
        self._given = given
        """The user's own headers, which take the place of the schemes that need them."""
        self._sends_any = False
        self._other_headers: dict[str, None] = {}
        """Headers that the document offers for a key, as alternatives to the scheme in use."""
        self._variables: dict[tuple[str, str], str] = {}
        self._counts: Counter[str] = Counter()
        # Numbered here, a variable means the same whichever operations are imported.
        document.start_operation()
        with suppress(Unsupported):
            for name in sorted(self._schemes()):
                with suppress(Unsupported):
                    self._meet(Credentials(), name, None)

    def credentials(self, operation: Operation) -> Credentials:
        """Meets the earliest alternative that it can, and prefers one that a given header meets."""
        document = self._document
        written = operation.written.get("security", document.root.get("security"))
        alternatives = [
            document.mapping(entry, "a security requirement")
            for entry in document.sequence(written, "'security'")
        ]
        met, reasons = [], []
        for requirement in sorted(alternatives, key=lambda entry: not entry) or [{}]:
            try:
                met.append(self._met(requirement))
            except Unsupported as reason:
                reasons.append(reason)
        if not met and not self._given.fills("header", "Authorization"):
            raise reasons[0]
        found = met[0] if met else Credentials()
        if by_given := [one for one in met if one.uses_given]:
            found = min(by_given, key=lambda one: len(one.variables))
        else:
            self._other_headers |= {name: None for one in met[1:] for name in one.key_headers}
        if "Cookie" in found.headers and self._given.fills("header", "Cookie"):
            raise Unsupported("a security scheme and --header both set the Cookie header")
        found.headers |= self._given.headers
        found.variables |= self._given.variables
        self._sends_any |= bool(found.variables or found.uses_given)
        return found

    def warnings(self) -> list[str]:
        """About the operations that `credentials` has been asked for."""
        if not self._sends_any and not REFERENCE.search("".join(self._given.headers.values())):
            return [
                "The document names no security scheme for these operations, so the tools send no "
                "credential. If the API needs one, add --header 'Authorization: Bearer …'."
            ]
        if self._other_headers:
            names = ", ".join(map(quoted, list(self._other_headers)[:10]))
            return [
                f"The document also takes a key in a header: {names}. To use one, add --header."
            ]
        return []

    def _met(self, requirement: dict[str, Json]) -> Credentials:
        found = Credentials()
        for name, scopes in requirement.items():
            self._meet(found, name, scopes)
        return found

    def _schemes(self) -> dict[str, Json]:
        components = self._document.mapping(self._document.root.get("components"), "'components'")
        return self._document.mapping(components.get("securitySchemes"), "'securitySchemes'")

    def _meet(self, found: Credentials, name: str, scopes: Json) -> None:
        document, what = self._document, f"the security scheme {quoted(name)}"
        schemes = self._schemes()
        if name not in schemes:
            raise Unsupported(f"{what} is not defined")
        scheme = document.resolved(schemes[name], what)
        kind = document.text(scheme.get("type"), f"the type of {what}").lower()
        if kind == "http":
            kind = document.text(scheme.get("scheme"), f"'scheme' in {what}").lower()

        if kind == "apikey":
            self._api_key(found, name, scheme)
        elif kind not in ("basic", "bearer", "oauth2", "openidconnect"):
            raise Unsupported(f"{what} is of the kind {quoted(kind)}, which is not imported")
        elif self._given.fills("header", "Authorization"):
            found.uses_given = True
        elif found.has_token and kind != "basic":
            pass  # Google lists each OAuth flow as a scheme, and one token meets them all.
        elif found.fills("header", "Authorization"):
            raise Unsupported("two security schemes need the Authorization header at once")
        elif kind == "basic":
            found.headers["Authorization"] = f"Basic {self._reference(found, name, 'BASIC')}"
        elif "clientCredentials" in document.mapping(scheme.get("flows"), "'flows'"):
            # The document's own tokenUrl would let it choose who gets the secret.
            for key in ("token_url", "client_id", "client_secret"):
                found.oauth[key] = self._reference(found, name, key.upper())
            if listed := document.sequence(scopes, "a list of scopes"):
                found.oauth["scope"] = [checked_name(document.text(s, "a scope")) for s in listed]
        else:
            found.headers["Authorization"] = f"Bearer {self._reference(found, name, 'TOKEN')}"
            found.has_token = True

    def _api_key(self, found: Credentials, scheme_name: str, scheme: dict[str, Json]) -> None:
        name = checked_name(self._document.text(scheme.get("name"), "an API key's name"))
        location = self._document.text(scheme.get("in"), "an API key's 'in'").lower()
        if self._given.fills(location, name):
            found.uses_given = True
            return
        if found.fills(location, name):
            raise Unsupported(f"two security schemes need {quoted(name)} at once")
        is_whole = location == "header" and name.lower() == "authorization"
        reference = self._reference(found, scheme_name, "API_KEY", _WHOLE_HEADER * is_whole)
        if location == "query":
            found.query[name] = reference
        elif location == "header" and (is_whole or is_free_header(name)):
            found.headers[name] = reference
            found.key_headers.append(name)
        elif location == "cookie" and re.fullmatch(r"[A-Za-z0-9_.-]+", name):
            cookies = (found.headers.get("Cookie"), f"{name}={reference}")
            found.headers["Cookie"] = "; ".join(filter(None, cookies))
        else:
            raise Unsupported(f"an API key cannot go in the {quoted(location)} {quoted(name)}")

    def _reference(self, found: Credentials, scheme: str, kind: str, hint: str = "") -> str:
        if (scheme, kind) not in self._variables:
            self._counts[kind] += 1
            number = f"_{self._counts[kind]}" if self._counts[kind] > 1 else ""
            self._variables[scheme, kind] = f"{self._stem}_{kind}{number}"
        variable = self._variables[scheme, kind]
        found.variables[variable] = f"{_MEANINGS[kind]}, for {quoted(scheme)}{hint}"
        return f"${{env:{variable}}}"
