"""Tells from a model's name which kind it is, and loads it."""

import re
from importlib.util import find_spec
from pathlib import Path

from maf_pii.findings import ModelMissing
from maf_pii.ner.model import Model
from maf_pii.ner.spacy_model import SpacyModel

_LANGUAGES = ("en", "zh")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_TRANSFORMER_MODULES = ("huggingface_hub", "onnx", "onnxruntime", "safetensors", "tokenizers")


def load_model(language: str, name: str) -> Model:
    """`name` is a folder if there is one, else a hub name if it has a slash, else a package."""
    if language not in _LANGUAGES:
        raise ValueError(f"{language!r} is not a supported language: use en or zh")
    path = Path(name)
    if (path / "config.json").is_file() or (_HUB_NAME.fullmatch(name) and not path.is_dir()):
        return _transformer(language, name)
    if "/" in name and not (path / "config.cfg").is_file():
        raise ModelMissing(
            f"{name!r} is not a folder that holds a model: it needs config.json for a "
            "token-classification model, or config.cfg for spaCy"
        )
    return SpacyModel(language, name)


def _transformer(language: str, name: str) -> Model:
    if not all(map(find_spec, _TRANSFORMER_MODULES)):
        raise ModelMissing(
            f"the token-classification model {name!r} needs the 'transformer' extra: "
            'run `pip install ".[transformer]"` in a checkout of this project'
        )
    from maf_pii.ner.transformer.model import TransformerModel

    return TransformerModel(language, name)
