"""An OpenID issuer whose keys are in a file, and the tokens that it signs."""

import json
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

ISSUER = "https://login.example"
USERS = f"{{issuer: '{ISSUER}', jwks_file: keys.json, users: {{audience: app}}}}"

_KEY = ec.generate_private_key(ec.SECP256R1())


def write_keys(lab):
    public = jwt.get_algorithm_by_name("ES256").to_jwk(_KEY.public_key(), as_dict=True)
    (lab.policy.parent / "keys.json").write_text(json.dumps({"keys": [public | {"kid": "k"}]}))


def signed(sub, **claims):
    now = int(time.time())
    usual = {"iss": ISSUER, "aud": "app", "sub": sub, "iat": now, "exp": now + 600}
    return jwt.encode(usual | claims, _KEY, "ES256", headers={"kid": "k"})


def as_user(sub, **claims):
    return {"MAF-User-Token": signed(sub, **claims)}
