"""The kernel's keys, which encrypt stored state and derive storage keys and placeholders."""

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

MIN_SECRET_LENGTH = 16

# An encrypted value is: format (1 byte), nonce (12 bytes), AES-256-GCM ciphertext and tag. The
# format byte also versions the plaintext: sessions, tasks, commands and past rulings.
_FORMAT = b"\x01"


class Keys:
    def __init__(self, secret: str) -> None:
        if len(secret) < MIN_SECRET_LENGTH:
            raise ConfigError(
                "The kernel's secret is too short. Make one with: openssl rand -hex 32"
            )
        self._cipher = AESGCM(hashlib.blake2s(secret.encode(), person=b"maf-seal").digest())
        self._digest_key = hashlib.blake2s(secret.encode(), person=b"maf-name").digest()

    @classmethod
    def load(cls, folder: Path) -> Keys:
        given = os.environ.get("MAF_KERNEL_SECRET") or os.environ.get("MAF_SECRET")
        return cls((given or _load_or_create_secret(folder / "secret")).strip())

    def digest(self, *parts: str) -> str:
        """Return a keyed hash, to use in place of an id or value that may be personal."""
        data = ascii(parts).encode()
        return hashlib.blake2s(data, key=self._digest_key, digest_size=16).hexdigest()

    def encrypt(self, plain: bytes, storage_key: str) -> bytes:
        nonce = os.urandom(12)
        return _FORMAT + nonce + self._cipher.encrypt(nonce, plain, storage_key.encode())

    def decrypt(self, encrypted: bytes, storage_key: str) -> bytes:
        if encrypted[:1] != _FORMAT:
            raise StoreError("A newer version of MAF stored this. Upgrade to read it.")
        try:
            return self._cipher.decrypt(encrypted[1:13], encrypted[13:], storage_key.encode())
        except (InvalidTag, ValueError):
            raise StoreError("A stored value was altered, and cannot be read.") from None


def _load_or_create_secret(file: Path) -> str:
    try:
        if not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The file is linked only when complete, so processes that start together agree.
            with (
                tempfile.NamedTemporaryFile("w", dir=file.parent) as draft,
                suppress(FileExistsError),
            ):
                print(secrets.token_hex(32), file=draft, flush=True)
                os.link(draft.name, file)
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot use {file}: {error.strerror}. Set MAF_STATE.") from None
