import importlib.util
import json
import re
from hashlib import sha256

import pytest

from maf_pii import Ner, Scanner

MODELS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"}
MARK = re.compile(r"⟦(\w+):(.*?)⟧", re.DOTALL)


@pytest.fixture(scope="session")
def scanner():
    return Scanner()


@pytest.fixture(scope="session")
def models():
    for package in ("spacy", *MODELS.values()):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    return MODELS


@pytest.fixture(scope="session")
def ner(models):
    ner = Ner(models)
    yield ner
    ner.close()


@pytest.fixture(scope="session")
def mask(scanner):
    """Return a value with a placeholder for each finding."""

    def placeholder(finding):
        return f"<{finding.type.upper()}_{sha256(finding.canonical.encode()).hexdigest()[:10]}>"

    return lambda value: json.loads(scanner.scan(value).mask(placeholder))


@pytest.fixture(scope="session")
def remark(scanner):
    """Strip the ⟦type:value⟧ marks from a text, scan it, and mark what was found."""

    def remark(marked, ner=None):
        text = MARK.sub(r"\2", marked)
        for start, end, kind in reversed(scanner.spans(text, ner=ner)):
            text = f"{text[:start]}⟦{kind}:{text[start:end]}⟧{text[end:]}"
        return text

    return remark
