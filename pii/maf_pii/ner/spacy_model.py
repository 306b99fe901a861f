"""Loads one spaCy model, with only the components that finding names needs."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from maf_pii.findings import ModelMissing
from maf_pii.ner.model import Model
from maf_pii.ner.prose import NameFinder, Offsets, Prediction, languages
from maf_pii.normalization import GAP, View

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc

_UNUSED = ["tagger", "morphologizer", "parser", "senter", "attribute_ruler"]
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
    """Return the common words in the lemmatizer's tables, if the model has them."""
    lookups = getattr(dict(nlp.pipeline).get("lemmatizer"), "lookups", None)
    if lookups is None or not lookups.has_table("lemma_index"):
        return frozenset()
    lemmas = (word for words in lookups.get_table("lemma_index").values() for word in words)
    forms = (word for words in lookups.get_table("lemma_exc", {}).values() for word in words)
    return frozenset(word for word in (*lemmas, *forms) if word.isalpha())


def _segmenter_words(nlp: "Language") -> Container[str]:
    """Return the common words of the Chinese word segmenter, if the model has one.

    pkuseg has no documented way to list them. If these attributes go away, the set is empty and
    fewer Chinese names are found.
    """
    features = getattr(getattr(nlp.tokenizer, "pkuseg_seg", None), "feature_extractor", None)
    return getattr(features, "unigram", frozenset())


def _finder(nlp: "Language") -> NameFinder:
    # These modules are slow to import, and a scan without NER does not need them.
    from maf_pii.ner.chinese import Chinese
    from maf_pii.ner.english import English

    return English(_dictionary(nlp)) if nlp.lang == "en" else Chinese(_segmenter_words(nlp))


class SpacyModel(Model):
    def __init__(self, language: str, name: str) -> None:
        super().__init__()
        nlp = _load(name)
        if nlp.lang != language:
            raise ModelMissing(
                f"{name!r} is a model for {nlp.lang!r}, not {language!r}: "
                f"run `python -m spacy download {language}_core_web_sm`"
            )
        self._finder = _finder(nlp)
        if "lemmatizer" in nlp.pipe_names:
            nlp.remove_pipe("lemmatizer")
        # The small models' NER component has its own encoder, and does not use this one.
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

    def reads(self, chunk: str, hint: str) -> bool:
        return self._language in languages(chunk, hint)

    def _find(self, texts: list[str]) -> Iterable[Iterable[Offsets]]:
        texts = [self._finder.prose(text).replace(GAP, "_") for text in texts]
        return map(self._finder.names, texts, self._read(texts))

    def _read(self, texts: list[str]) -> list[Prediction]:
        excerpts = [self._finder.excerpt(text) for text in texts]
        wanted = [excerpt.text for excerpt in excerpts if excerpt.text]
        if not wanted:
            return [Prediction([], [])] * len(texts)
        # Outside the zone, spaCy would keep every word it has read for as long as it runs.
        with self._nlp.memory_zone():
            documents = iter(list(self._nlp.pipe(wanted, batch_size=len(wanted))))
            return [
                _prediction(next(documents), e) if e.text else Prediction([], []) for e in excerpts
            ]


def _prediction(document: "Doc", excerpt: View) -> Prediction:
    return Prediction(
        [(*excerpt.original(e.start_char, e.end_char), e.label_) for e in document.ents],
        [excerpt.original(token.idx, token.idx + len(token)) for token in document],
    )
