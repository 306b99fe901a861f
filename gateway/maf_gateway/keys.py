"""Keys derived from MAF_SECRET: one for each purpose, and a set for each secret still listed."""

from __future__ import annotations

import base64
import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from maf_gateway.errors import SetupError, Unavailable

SHORTEST_SECRET = 16
SECRET_FILE = "secret"

# A sealed value is: format (1 byte), key id (4), nonce (12), AES-256-GCM ciphertext and tag.
_SEAL_FORMAT = b"\x01"
_HEADER_END = 5
_NONCE_END = 17


class Unreadable(Unavailable):
    """A sealed value was altered, or its secret is no longer listed."""


class Keys:
    """The keys of one secret."""

    def __init__(self, secret: str) -> None:
        def derive(purpose: str) -> bytes:
            return HKDF(SHA256(), 32, b"maf/1", purpose.encode()).derive(os.fsencode(secret))

        self.id = derive("id")[:4].hex()
        self.token = derive("token")
        self.assertion = derive("assertion")
        self.audit = hmac.new(derive("audit"), digestmod="sha256")
        self.cipher = AESGCM(derive("seal"))


class Keyring:
    """Writes with the current secret, and reads with any that is listed."""

    def __init__(self, current: str, old: Sequence[str] = ()) -> None:
        self.current = Keys(current)
        self.by_id = {keys.id: keys for keys in (*map(Keys, old), self.current)}
        self._header = _SEAL_FORMAT + bytes.fromhex(self.current.id)

    def seal(self, plain: bytes, place: str) -> bytes:
        """Encrypt for one `place`, so that a stored value cannot be moved to another."""
        nonce = os.urandom(_NONCE_END - _HEADER_END)
        return self._header + nonce + self.current.cipher.encrypt(nonce, plain, place.encode())

    def unseal(self, sealed: bytes, place: str) -> bytes:
        key_id = self.key_id(sealed)
        keys = self.by_id.get(key_id)
        if sealed[:1] != _SEAL_FORMAT or keys is None:
            raise Unreadable(f"it is sealed with a secret that is not listed (key id {key_id})")
        try:
            return keys.cipher.decrypt(
                sealed[_HEADER_END:_NONCE_END], sealed[_NONCE_END:], place.encode()
            )
        except (InvalidTag, ValueError):
            raise Unreadable("its seal is broken") from None

    def seal_as_text(self, plain: bytes, place: str) -> str:
        """For a token, a header or a URL."""
        return base64.urlsafe_b64encode(self.seal(plain, place)).decode()

    def unseal_text(self, text: str, place: str) -> bytes:
        """Raises ValueError if it is not base64."""
        return self.unseal(base64.urlsafe_b64decode(text), place)

    def is_current(self, sealed: bytes) -> bool:
        return sealed.startswith(self._header)

    @staticmethod
    def key_id(sealed: bytes) -> str:
        return sealed[1:_HEADER_END].hex()


class Fingerprints:
    """Keyed digests, since a plain hash of a phone number can be reversed by counting."""

    def __init__(self, key: bytes) -> None:
        self._keyed = hashlib.blake2b(key=key, digest_size=16)
        self.of_value = self.under("value")

    def under(self, *names: str) -> Callable[[str], str]:
        """`of` with its first names fixed, and hashed once."""
        start = self._keyed.copy()
        start.update("\0".join((*names, "")).encode())

        def finish(last: str) -> str:
            digest = start.copy()
            digest.update(last.encode())
            return digest.hexdigest()

        return finish

    def of(self, *names: str, data: bytes = b"") -> str:
        """The first name says what is fingerprinted. No name but the last may hold a NUL."""
        digest = self._keyed.copy()
        digest.update("\0".join(names).encode())
        if data:
            digest.update(b"\0")
            digest.update(data)
        return digest.hexdigest()


def load_keyring(
    state: Path, *, create: bool, environment: Mapping[str, str] = os.environ
) -> Keyring:
    """Take the secret from the environment, or else from the state folder."""
    current = environment.get("MAF_SECRET")
    if current is None:
        current = _stored_secret(state / SECRET_FILE, create)
    current = current.strip()
    old = environment.get("MAF_OLD_SECRETS", "").replace(",", " ").split()
    if len(current) < SHORTEST_SECRET or len(current.replace(",", " ").split()) > 1:
        raise SetupError(
            f"MAF_SECRET must have at least {SHORTEST_SECRET} characters, and no comma or space. "
            "Make one with: openssl rand -hex 32"
        )
    return Keyring(current, old)


def _stored_secret(path: Path, create: bool) -> str:
    try:
        if create and not path.exists():
            _create_secret(path)
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise SetupError(
            f"Cannot use the secret in {path}: {error}. "
            "Set MAF_SECRET, or point --state at the gateway's state folder."
        ) from None


def _create_secret(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Linking a finished file lets commands that start together agree on one whole secret.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(secrets.token_hex(32) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
