"""The backup of a state folder: a tar file of its databases, led by a manifest."""

from __future__ import annotations

import hashlib
import io
import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from maf_gateway.errors import SetupError
from maf_gateway.keys import SECRET_FILE
from maf_gateway.stores import sqlite_fast, sqlite_ledger
from maf_gateway.stores.backend import require_known_format
from maf_gateway.stores.files import replacing, sync
from maf_gateway.stores.sqlite import connect, reading_folder

FORMAT_VERSION = 1

_MANIFEST = "maf-backup.json"
_MOST_MANIFEST_BYTES = 64 * 1024
_DATABASES = {
    sqlite_ledger.FILE: sqlite_ledger.MIGRATIONS,
    sqlite_fast.FILE: sqlite_fast.MIGRATIONS,
}


class _Versioned(msgspec.Struct, frozen=True):
    format: int


class Manifest(_Versioned, frozen=True):
    time: datetime
    files: dict[str, str]
    """The SHA-256 of each file."""


def create(state: Path, target: Path, *, with_secret: bool) -> Manifest:
    """Each database is copied in one read transaction, which holds no writer up."""
    if not (state / sqlite_ledger.FILE).exists():
        raise SetupError(f"There is no ledger in {state}. Check --state.")
    if target.exists():
        raise SetupError(f"{target} exists. Name a new file.")
    started = datetime.now(UTC)
    try:
        with (
            reading_folder(state),
            tempfile.TemporaryDirectory(dir=target.parent, prefix=".maf-backup.") as scratch,
        ):
            files = [_copy(state / n, Path(scratch)) for n in _DATABASES if (state / n).exists()]
            files += [state / SECRET_FILE] if with_secret else []
            manifest = Manifest(FORMAT_VERSION, started, {f.name: _digest(f) for f in files})
            listing = Path(scratch, _MANIFEST)
            listing.write_bytes(msgspec.json.encode(manifest))
            with (
                replacing(target) as draft,
                tarfile.open(fileobj=draft, mode="w", dereference=True) as archive,
            ):
                for file in (listing, *files):
                    archive.add(file, file.name, filter=_private)
    except (OSError, sqlite3.Error) as error:
        raise SetupError(f"Cannot back up {state} to {target}: {error}.") from None
    return manifest


def unpack(source: Path, folder: Path) -> Manifest:
    """Writes only files of known names, and checks each against the manifest."""
    try:
        with tarfile.open(source, "r:") as archive:
            listing = _member(archive, _MANIFEST).read(_MOST_MANIFEST_BYTES)
            version = msgspec.json.decode(listing, type=_Versioned).format
            require_known_format(f"The backup {source}", version, FORMAT_VERSION)
            manifest = msgspec.json.decode(listing, type=Manifest)
            if not {sqlite_ledger.FILE} <= manifest.files.keys() <= {*_DATABASES, SECRET_FILE}:
                raise tarfile.ReadError("it lists the wrong files")
            for name, digest in manifest.files.items():
                (file := folder / name).touch(mode=0o600)
                with file.open("wb") as copy:
                    shutil.copyfileobj(_member(archive, name), copy)
                if _digest(file) != digest:
                    raise tarfile.ReadError(f"{name} does not match its checksum")
                sync(file)
    except (tarfile.TarError, msgspec.MsgspecError) as error:
        raise SetupError(
            f"{source} is damaged, or is not a backup as `maf-gateway backup` wrote it ({error}). "
            "Nothing was changed."
        ) from None
    for name in manifest.files.keys() & _DATABASES:
        connect(folder / name, _DATABASES[name], synchronous="FULL").close()
    return manifest


def _copy(database: Path, folder: Path) -> Path:
    """Unlike a copy of the pages, this leaves out whatever was deleted."""
    copy = folder / database.name
    with closing(connect(database, _DATABASES[copy.name], synchronous="OFF", migrate=False)) as db:
        db.execute("VACUUM INTO ?", [str(copy.resolve())])
    return copy


def _member(archive: tarfile.TarFile, name: str) -> io.BufferedIOBase:
    member = next((member for member in archive if member.name == name), None)
    # A sparse member could unpack to far more than the archive holds.
    if member is None or not member.isreg() or member.issparse():
        raise tarfile.ReadError(f"it has no {name}")
    file = archive.extractfile(member)
    assert isinstance(file, io.BufferedIOBase)
    return file


def _digest(file: Path) -> str:
    with file.open("rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest()


def _private(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o600
    return member
