"""Finds names with a token-classification model."""

from collections.abc import Iterable

from maf_pii.findings import ModelMissing
from maf_pii.ner.model import Model
from maf_pii.ner.prose import Offsets
from maf_pii.ner.transformer.chinese import Chinese
from maf_pii.ner.transformer.classifier import Classifier
from maf_pii.ner.transformer.english import English
from maf_pii.ner.transformer.files import ModelFiles


def _classifier(name: str) -> Classifier:
    try:
        classifier = Classifier(ModelFiles(name))
        # A model that loads and cannot run must fail now, and not on each call.
        classifier.tokens("Ada Lovelace wrote it.")
    except ModelMissing:
        raise
    except Exception as error:
        # These libraries share no base class for a file that is damaged or incomplete.
        raise ModelMissing(f"the model {name!r} cannot be loaded: {error}") from error
    return classifier


class TransformerModel(Model):
    cost = 10

    def __init__(self, language: str, name: str) -> None:
        super().__init__()
        classifier = _classifier(name)
        self._finder = English(classifier) if language == "en" else Chinese(classifier)

    def reads(self, chunk: str, hint: str) -> bool:
        return self._finder.reads(chunk, hint)

    def _find(self, texts: list[str]) -> Iterable[Iterable[Offsets]]:
        return map(self._finder.names, texts)
