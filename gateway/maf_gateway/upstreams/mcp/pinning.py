"""The hashes by which policy pins what a server tells a model."""

from __future__ import annotations

import hashlib

from maf_gateway import jsondata
from maf_gateway.jsondata import Json

_PINNED = {
    "tools/list": ("inputSchema", "outputSchema", "annotations"),
    "prompts/list": ("arguments",),
    "resources/list": ("mimeType",),
    "resources/templates/list": ("mimeType",),
}


def pin_of(definition: Json, listed_by: str = "tools/list") -> str:
    keys = ("name", "title", "description", *_PINNED[listed_by])
    return pin_of_text({key: definition[key] for key in keys if definition.get(key) is not None})


def pin_of_text(value: Json) -> str:
    return "sha256:" + hashlib.sha256(jsondata.encode_sorted(value)).hexdigest()
