"""Keeps a server's secrets out of its policy, in files that the policy refers to."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from maf_gateway.errors import SetupError
from maf_gateway.policy.importers.writing import safe_name
from maf_gateway.upstreams.sandbox.grants import credentials_folder

_SECRET_NAME = re.compile(
    r"auth(?!or(?!iz))|bearer|cookie|credential|key|pass|private|pwd|secret|signature|token"
    r"|(?<![a-z])(?:dsn|pat|pin|sig|otp)(?![a-z])",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    r"(?:^|[_-])(?:accept|agent|branch|bucket|database|db|dir|domain|email|encoding|env|file|format"
    r"|host|id|ids|lang|language|level|locale|login|mode|model|name|namespace|options|org|owner|path"
    r"|port|profile|project|provider|region|repo|schema|site|timeout|timezone|toolsets|type|tz|user"
    r"|username|version|workspace|zone)$",
    re.IGNORECASE,
)
_SETTING = re.compile(r"-?[0-9.]{1,7}|[A-Za-z]{1,10}|[\w.+-]+@[\w.-]+")
_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]*://[\w.:\[\]-]+(?:/[\w./~-]*)?")
_LONG_WORD = re.compile(r"[A-Za-z0-9_-]{20,}")
_LOGIN = re.compile(r"://[^/@\s:]*:([^/@\s]+)@")
_REFERENCE = re.compile(r"(\$\{(?:env|file):[^{}]+\})")


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def has_a_token(text: str) -> bool:
    """A long word that mixes letters and digits, as a key in a URL's path does."""
    words = _LONG_WORD.findall(text)
    return any(len(re.findall(r"[0-9][A-Za-z]|[a-z][A-Z]", word)) > 2 for word in words)


def is_setting(name: str, value: str) -> bool:
    """A secret is removed from every result, which for `true` or a host name would ruin them."""
    if value.lower() in ("true", "false", "0", "1"):
        return True
    if names_a_secret(name) or has_a_token(value):
        return False
    if "://" in value:
        return bool(_ADDRESS.fullmatch(value))
    return bool(_SETTING_NAME.search(name) or _SETTING.fullmatch(value))


@dataclass
class SecretFiles:
    """One server's. Importing it again from the same source replaces their values."""

    folder: Path
    names: set[str] = field(default_factory=set)
    new: list[Path] = field(default_factory=list)

    @classmethod
    def of(cls, server: str, source: str) -> SecretFiles:
        digest = hashlib.sha256(os.fsencode(source)).hexdigest()[:8]
        return cls(credentials_folder() / f"{server}-{digest}")

    def refer_to(self, name: str, value: str) -> str:
        """A text that gives `value` once its references are read. Each line has its own file."""
        parts = _REFERENCE.split(value)
        if parts[1:] and not any(map(has_a_token, parts[::2])):
            return value
        parts[::2] = (
            "".join(self._line(name, line) for line in re.split(r"([\r\n\t]+)", part))
            for part in parts[::2]
        )
        return "".join(parts)

    def without_login(self, name: str, text: str) -> str:
        """Moves the password of each URL in the text."""
        return _LOGIN.sub(
            lambda found: (
                found[0].removesuffix(f"{found[1]}@") + f"{self.refer_to(name, found[1])}@"
            ),
            text,
        )

    def discard(self) -> None:
        """A file that was there before may be in use by an earlier import."""
        for path in self.new:
            path.unlink(missing_ok=True)

    def _line(self, name: str, line: str) -> str:
        if not any(map(str.isalnum, line)) and "${" not in line:
            return line
        if not (value := line.strip()).isprintable():
            raise SetupError(f"The value of {name} holds a character that is not printable.")
        self.names.add(file := safe_name(name, self.names))
        self._save(self.folder / file, value)
        return line.replace(value, f"${{file:{self.folder / file}}}")

    def _save(self, path: Path, value: str) -> None:
        try:
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.new += [] if path.exists() else [path]
            # A running gateway must never read half of a value.
            with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as draft:
                draft.write(f"{value}\n".encode())
            Path(draft.name).replace(path)
        except OSError as error:
            raise SetupError(
                f"Cannot write in {self.folder}: {error.strerror}. Set XDG_DATA_HOME."
            ) from None
