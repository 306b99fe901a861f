"""Names in Chinese prose, from a token-classification model."""

import re
from collections.abc import Iterator

from maf_pii.ner.prose import Offsets, languages
from maf_pii.ner.transformer.classifier import Classifier
from maf_pii.normalization import GAP, HAN, View

_NOT_CHINESE = re.compile(rf"[ -~\s{GAP}]{{7,}}")
_NAME = re.compile(f"[{HAN}][{HAN}·•・‧]*[{HAN}]")


class Chinese:
    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier

    def reads(self, chunk: str, hint: str) -> bool:
        return "zh" in languages(chunk, hint)

    def names(self, text: str) -> Iterator[Offsets]:
        """No space marks a word, so each token is judged by itself."""
        view = View(text).replacing((*run.span(), " ") for run in _NOT_CHINESE.finditer(text))
        marked = [" "] * len(view.text)
        for start, end, person in self._classifier.tokens(view.text):
            if person > 0.5:
                marked[start:end] = view.text[start:end]
        return (view.original(*name.span()) for name in _NAME.finditer("".join(marked)))
