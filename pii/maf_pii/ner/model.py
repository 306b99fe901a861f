"""What every name model has: one call for a batch of chunks, and a cache of its results."""

import secrets
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from maf_pii.ner.prose import Offsets

_MAX_CACHED = 16384


class Model(ABC):
    """Finds the names of one language. It is not thread-safe."""

    # How much of a batch's time one character takes, where spaCy's takes 1.
    cost = 1

    def __init__(self) -> None:
        # The cache holds keyed hashes and offsets, never text.
        self._key = secrets.token_bytes(16)
        self._cache: OrderedDict[bytes, tuple[Offsets, ...]] = OrderedDict()

    @abstractmethod
    def reads(self, chunk: str, hint: str) -> bool:
        """Return whether a chunk, from a field with this hint, is worth a place in a batch."""

    @abstractmethod
    def _find(self, texts: list[str]) -> Iterable[Iterable[Offsets]]:
        """Return the names in each text."""

    def names(self, chunks: Sequence[str]) -> list[tuple[Offsets, ...]]:
        """Return the names in each chunk."""
        # Tokenizers accept only valid Unicode, so a lone surrogate becomes one "?".
        texts = [chunk.encode(errors="replace") for chunk in chunks]
        keys = [blake2b(text, key=self._key, digest_size=16).digest() for text in texts]
        new = {
            k: text.decode() for k, text in zip(keys, texts, strict=True) if k not in self._cache
        }
        for key, names in zip(new, self._find(list(new.values())), strict=True):
            self._cache[key] = tuple(names)
        for key in keys:
            self._cache.move_to_end(key)
        found = [self._cache[key] for key in keys]
        while len(self._cache) > _MAX_CACHED:
            self._cache.popitem(last=False)
        return found
