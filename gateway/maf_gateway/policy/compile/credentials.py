"""`${env:NAME}` and `${file:PATH}` in a policy's values."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

from maf_gateway.errors import Unavailable
from maf_gateway.policy.diagnostics import Place

REFERENCE = re.compile(r"\$\{([^}]*)\}?")
_VALID = re.compile(r"\$\{(?:env:([A-Za-z_]\w*)|file:([^}]+))\}")
_SECRET_NAME = re.compile(r"auth|cookie|credential|key|passw|secret|signature|token", re.IGNORECASE)

# A file can change twice within one tick of its timestamp, so a stamp this young proves nothing.
_SETTLED_NS = 50_000_000

Listener = Callable[[Hashable, str], None]
"""Takes where a credential comes from, and a value that it has just taken."""


class Credential(Protocol):
    rotates: ClassVar[bool]
    """Its value can change while the policy stays the same."""

    def read(self) -> str: ...


@dataclass(frozen=True, slots=True, repr=False)
class FixedCredential:
    rotates: ClassVar[bool] = False
    value: str

    def read(self) -> str:
        return self.value


class RotatingCredential:
    """Reports each value before anything can send it."""

    rotates: ClassVar[bool] = True

    def __init__(self, source: Hashable) -> None:
        self._source, self._value = source, ""
        self._listener: Listener | None = None

    def report_to(self, listener: Listener) -> None:
        self._listener = listener
        if self._value:
            listener(self._source, self._value)

    def update(self, value: str) -> None:
        if value != self._value:
            if self._listener:
                self._listener(self._source, value)
            self._value = value

    def read(self) -> str:
        return self._value


class FileCredential(RotatingCredential):
    """Read again whenever the file changes."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path, self._name = path, os.fspath(path)
        self._stamp: tuple[int, int, int] | None = None
        self._reading = threading.Lock()

    def read(self) -> str:
        try:
            stat = os.stat(self._name)  # noqa: PTH116
            if (stamp := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._stamp:
                with self._reading:
                    self.update(_one_line(self.path.read_text(encoding="utf-8-sig")))
                    settled = abs(time.time_ns() - stat.st_mtime_ns) > _SETTLED_NS
                    self._stamp = stamp if settled else None
        except OSError as error:
            raise Unavailable(f"cannot read {self.path}: {error.strerror}") from None
        except ValueError:
            raise Unavailable(f"{self.path} must hold one line of text") from None
        return self._value


def _one_line(text: str) -> str:
    value = text.strip()
    if not value or not value.isprintable():
        raise ValueError
    return value


@dataclass(frozen=True, slots=True, repr=False)
class Template:
    parts: tuple[str | Credential, ...]

    def render(self) -> str:
        return "".join([part if isinstance(part, str) else part.read() for part in self.parts])

    def credentials(self) -> list[Credential]:
        return [part for part in self.parts if not isinstance(part, str)]


def compile_template(text: str, place: Place, *, resolve: bool) -> Template:
    """Without `resolve`, references are checked for form and stay in the text as written."""
    parts: list[str | Credential] = []
    end = 0
    for reference in REFERENCE.finditer(text):
        parts.append(text[end : reference.start()])
        end = reference.end()
        valid = _VALID.fullmatch(reference[0])
        if not valid:
            place.error("write a reference as ${env:NAME} or ${file:PATH}")
        credential = _resolve(valid[1], valid[2], place) if valid and resolve else None
        parts.append(credential or reference[0])
    return Template(tuple(part for part in (*parts, text[end:]) if part))


def compile_templates(texts: Mapping[str, str], place: Place, resolve: bool) -> dict[str, Template]:
    return {
        name: compile_template(text, place / name, resolve=resolve) for name, text in texts.items()
    }


def secrets_among(named: Iterable[tuple[str, Template]]) -> Iterator[Credential]:
    """Each reference, and each credential that is written out in the file."""
    for name, template in named:
        if references := template.credentials():
            yield from references
        elif _SECRET_NAME.search(name) and (value := template.render()):
            yield FixedCredential(value)


def _resolve(variable: str | None, file: str | None, place: Place) -> Credential | None:
    try:
        if variable:
            return FixedCredential(_one_line(os.environ.get(variable, "")))
        credential = FileCredential(place.file.parent / str(file))
        credential.read()
    except ValueError:
        place.error(f"set the environment variable {variable} to one line of text")
    except Unavailable as error:
        place.error(str(error))
    else:
        return credential
    return None
