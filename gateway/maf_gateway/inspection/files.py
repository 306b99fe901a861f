"""Takes the base64 files out of a result for its scan, and puts them back into the masked result.

A file that is plain text is scanned and masked as text, whatever type it came as. Of any other,
the scan and the audit get the size alone.
"""

from __future__ import annotations

import base64
from collections.abc import Sequence

from maf_gateway import jsondata, media
from maf_gateway.bodies import Body
from maf_gateway.jsondata import Json
from maf_gateway.upstreams.layout import Path, replaced, value_at


def for_scan(result: Body, paths: Sequence[Path]) -> Body:
    new, size = {}, result.size
    for path in paths:
        data = base64.b64decode(encoded := value_at(result.value, path))
        text = media.plain_text(data)
        new[path] = f"({len(data):,} bytes of binary data)" if text is None else text
        size += len(new[path]) - len(encoded)
    return Body(replaced(result.value, new), size)


def put_back(masked: bytes, original: Json, paths: Sequence[Path]) -> bytes:
    """Raises LookupError if masking has changed a key on the way to a file."""
    value, new = jsondata.decode(masked), {}
    for path in paths:
        encoded = new[path] = value_at(original, path)
        text = media.plain_text(base64.b64decode(encoded))
        if (shown := value_at(value, path)) != text and text is not None:
            new[path] = base64.b64encode(shown.encode()).decode()
    return jsondata.encode(replaced(value, new))
