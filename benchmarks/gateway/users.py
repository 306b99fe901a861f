"""An issuer of end users' tokens, whose keys are in a file beside the policy."""

from __future__ import annotations

import json
import time
from functools import cache
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

USERS = 200
POLICY = """
identity:
  - {issuer: "https://login.example", jwks_file: keys.json, users: {audience: app}}
"""

_KEY = rsa.generate_private_key(65537, 2048)


def write_keys(folder: Path) -> None:
    public = jwt.get_algorithm_by_name("RS256").to_jwk(_KEY.public_key(), as_dict=True)
    (folder / "keys.json").write_text(json.dumps({"keys": [public | {"kid": "k"}]}))


@cache
def token(number: int) -> str:
    """Its subject is an address, which costs more than an opaque id, since it must be masked."""
    now = int(time.time())
    claims = {"iss": "https://login.example", "aud": "app", "iat": now, "exp": now + 86400}
    claims |= {"sub": f"user{number}@corp.example", "groups": ["staff", "support"]}
    return jwt.encode(claims, _KEY, "RS256", headers={"kid": "k"})
