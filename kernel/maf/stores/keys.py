"""The kernel's own keys, for its sessions and for the placeholders in its traces and memory."""

from __future__ import annotations

import hashlib
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from maf.errors import ConfigError, StoreError

SHORTEST_SECRET = 16

# A sealed value is: format (1 byte), nonce (12), AES-256-GCM ciphertext and tag. The format also
# stands for the shape of what is inside: sessions, tasks, orders and precedents.
_FORMAT = b"\x01"


def state_folder() -> Path:
    return Path(os.environ.get("MAF_STATE") or ".maf", "kernel").absolute()


class Keys:
    def __init__(self, secret: str) -> None:
        if len(secret) < SHORTEST_SECRET:
            raise ConfigError(
                "The kernel's secret is too short. Make one with: openssl rand -hex 32"
            )
        self._cipher = AESGCM(hashlib.blake2s(secret.encode(), person=b"maf-seal").digest())
        self._naming = hashlib.blake2s(secret.encode(), person=b"maf-name").digest()

    @classmethod
    def load(cls, folder: Path) -> Keys:
        given = os.environ.get("MAF_KERNEL_SECRET") or os.environ.get("MAF_SECRET")
        return cls((given or _own_secret(folder / "secret")).strip())

    def name(self, *parts: str) -> str:
        """Stands for ids and values that may be personal."""
        data = ascii(parts).encode()
        return hashlib.blake2s(data, key=self._naming, digest_size=16).hexdigest()

    def seal(self, plain: bytes, place: str) -> bytes:
        nonce = os.urandom(12)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, plain, place.encode())

    def unseal(self, sealed: bytes, place: str) -> bytes:
        if sealed[:1] != _FORMAT:
            raise StoreError("A newer version of MAF stored this. Upgrade to read it.")
        try:
            return self._cipher.decrypt(sealed[1:13], sealed[13:], place.encode())
        except (InvalidTag, ValueError):
            raise StoreError("A stored value was altered, and cannot be read.") from None


def _own_secret(file: Path) -> str:
    try:
        if not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Linked once it is whole, so that processes which start together agree.
            with (
                tempfile.NamedTemporaryFile("w", dir=file.parent) as draft,
                suppress(FileExistsError),
            ):
                print(secrets.token_hex(32), file=draft, flush=True)
                os.link(draft.name, file)
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot use {file}: {error.strerror}. Set MAF_STATE.") from None
