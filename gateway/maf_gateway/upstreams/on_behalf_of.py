"""The end user for whom a request goes to an upstream, and the gateway's signed word for it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import jwt
from cachetools import LRUCache
from cryptography.hazmat.primitives.asymmetric import ec

from maf_gateway.jsondata import Json
from maf_gateway.keys import Keyring, Keys
from maf_gateway.policy.schema.spec import UserAssertionSpec

USERS_CACHED = 4096

_ALGORITHM = "ES256"
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
# Libraries refuse a token whose `iat` is ahead of their own clock.
_CLOCK_SKEW_S = 5
_SHARE_OF_LIFE_USED = 0.5


@dataclass(frozen=True, slots=True, repr=False)
class OnBehalfOf:
    key: str
    """Equal for calls that have the same user with the same claims. It names what is cached."""
    user_id: str
    claims: Mapping[str, Json]
    agent: str
    token: str | None
    """The user's own, verified. It goes to a token endpoint, and nowhere else."""
    keys: Keys
    is_revoked: Callable[[], bool]


class Assertions:
    def __init__(self) -> None:
        self._signed: LRUCache[tuple[object, ...], tuple[str, float]] = LRUCache(USERS_CACHED)

    def get(self, spec: UserAssertionSpec, user: OnBehalfOf) -> str:
        key = (user.key, user.agent, spec.issuer, spec.audience, spec.ttl_s, *spec.claims)
        token, renew_at = self._signed.get(key, ("", 0))
        if (now := time.time()) >= renew_at:
            claims = {name: user.claims[name] for name in spec.claims if name in user.claims}
            claims |= {"iss": spec.issuer, "aud": spec.audience, "sub": user.user_id}
            claims |= {"act": {"sub": user.agent}, "iat": int(now) - _CLOCK_SKEW_S}
            claims["exp"] = int(now) + spec.ttl_s
            token = jwt.encode(claims, _key_of(user.keys), _ALGORITHM, {"kid": user.keys.id})
            self._signed[key] = token, now + spec.ttl_s * _SHARE_OF_LIFE_USED
        return token


def public_keys(keyring: Keyring) -> Json:
    """A JWK set, with a key for each listed secret, since replicas rotate one by one."""
    algorithm = jwt.get_algorithm_by_name(_ALGORITHM)
    return {
        "keys": [
            algorithm.to_jwk(_key_of(keys).public_key(), as_dict=True)
            | {"kid": keys.id, "use": "sig", "alg": _ALGORITHM}
            for keys in keyring.by_id.values()
        ]
    }


@lru_cache(maxsize=16)
def _key_of(keys: Keys) -> ec.EllipticCurvePrivateKey:
    """Derived from the secret, so that every replica has it and nothing stores it."""
    number = int.from_bytes(keys.assertion) % (_P256_ORDER - 1) + 1
    return ec.derive_private_key(number, ec.SECP256R1())
