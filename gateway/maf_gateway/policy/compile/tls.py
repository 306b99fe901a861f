"""Compiles `tls`. Entries with the same files share a context, and so their connections."""

from __future__ import annotations

import hashlib
import ssl
from functools import lru_cache
from pathlib import Path

from maf_gateway.policy.diagnostics import Place
from maf_gateway.policy.schema.spec import Tls


def compile_tls(tls: Tls, place: Place) -> ssl.SSLContext | None:
    names = (tls.ca_file, tls.cert_file, tls.cert_file and tls.key_file)
    files = [place.file.parent / name if name else None for name in names]
    try:
        digests = tuple(hashlib.sha256(file.read_bytes()).digest() for file in files if file)
        return _context(*files, digests)
    except OSError as error:
        place.error(f"cannot load a PEM file (paths start at this file's folder): {error.strerror}")
        return None


@lru_cache(maxsize=256)
def _context(
    ca: Path | None, certificate: Path | None, key: Path | None, _digests: tuple[bytes, ...]
) -> ssl.SSLContext:
    """Loading the system's authorities takes tens of milliseconds, too long to do for each tool."""
    context = ssl.create_default_context(cafile=ca)
    if certificate:
        context.load_cert_chain(certificate, key, password="")
    return context
