"""One spaCy model, reduced to finding names."""

import hashlib
import secrets
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from maf_pii import prose
from maf_pii.model import ModelMissing

if TYPE_CHECKING:
    from spacy.language import Language

LANGUAGES = ("en", "zh")

_UNUSED = ["tagger", "morphologizer", "parser", "senter", "attribute_ruler"]
_MOST_CACHED = 16384
_INSTALL_SPACY = 'run `pip install ".[ner]"` in a checkout of this project'


def _load(name: str) -> "Language":
    try:
        import spacy
    except ImportError:
        raise ModelMissing(
            f"finding names needs spaCy: {_INSTALL_SPACY}, then `python -m spacy download {name}`"
        ) from None
    try:
        return spacy.load(name, exclude=_UNUSED)
    except ImportError as error:
        raise ModelMissing(f"the spaCy model {name!r} needs more: {_INSTALL_SPACY}") from error
    except (OSError, ValueError, AttributeError, TypeError) as error:
        package = name if name.isidentifier() and not Path(name).exists() else "MODEL"
        raise ModelMissing(
            f"{name!r} is not an installed spaCy model or a folder that holds one: "
            f"run `python -m spacy download {package}`"
        ) from error


def _dictionary(nlp: "Language") -> frozenset[str]:
    """Take the everyday words from the lemmatizer's tables, if the model has them."""
    lookups = getattr(dict(nlp.pipeline).get("lemmatizer"), "lookups", None)
    if lookups is None or not lookups.has_table("lemma_index"):
        return frozenset()
    lemmas = (word for words in lookups.get_table("lemma_index").values() for word in words)
    forms = (word for words in lookups.get_table("lemma_exc", {}).values() for word in words)
    return frozenset(word for word in (*lemmas, *forms) if word.isalpha())


class Model:
    """Not safe for two threads at once: `memory_zone()` changes the shared vocabulary."""

    def __init__(self, language: str, name: str) -> None:
        if language not in LANGUAGES:
            raise ValueError(f"{language!r} is not a supported language: use en or zh")
        nlp = _load(name)
        if nlp.lang != language:
            raise ModelMissing(
                f"{name!r} is a model for {nlp.lang!r}, not {language!r}: "
                f"run `python -m spacy download {language}_core_web_sm`"
            )
        self._reader = prose.English(_dictionary(nlp)) if language == "en" else prose.Chinese()
        if "lemmatizer" in nlp.pipe_names:
            nlp.remove_pipe("lemmatizer")
        # The small models' recogniser has an encoder of its own, and leaves this one unused.
        shared = dict(nlp.pipeline).get("tok2vec")
        if shared is not None and "ner" not in getattr(shared, "listening_components", ["ner"]):
            nlp.remove_pipe("tok2vec")
        if not {"ner", "entity_ruler"} & set(nlp.pipe_names):
            raise ModelMissing(
                f"{name!r} does not recognise entities: "
                f"run `python -m spacy download {language}_core_web_sm`"
            )
        self._nlp = nlp
        self._language = language
        # The cache holds keyed hashes and offsets, never text.
        self._key = secrets.token_bytes(16)
        self._cache: OrderedDict[bytes, tuple[prose.Stretch, ...]] = OrderedDict()

    def names(self, chunks: Sequence[str]) -> list[tuple[prose.Stretch, ...]]:
        """Return the names in each chunk."""
        texts = [prose.for_model(chunk, self._language) for chunk in chunks]
        keys = [hashlib.blake2b(t.encode(), key=self._key, digest_size=16).digest() for t in texts]
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in self._cache}
        entities = self._entities({k: t for k, t in new.items() if self._reader.may_hold_name(t)})
        for key, text in new.items():
            self._cache[key] = tuple(self._reader.names(text, entities.get(key, [])))
        for key in keys:
            self._cache.move_to_end(key)
        found = [self._cache[key] for key in keys]
        while len(self._cache) > _MOST_CACHED:
            self._cache.popitem(last=False)
        return found

    def _entities(self, texts: dict[bytes, str]) -> dict[bytes, list[prose.Entity]]:
        if not texts:
            return {}
        # Outside the zone, spaCy would keep every word it has read for as long as it runs.
        with self._nlp.memory_zone():
            documents = self._nlp.pipe(texts.values(), batch_size=len(texts))
            return {
                key: [(e.start_char, e.end_char, e.label_) for e in document.ents]
                for key, document in zip(texts, documents, strict=True)
            }
