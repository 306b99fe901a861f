"""Names from a real token-classification model."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maf_pii import Fields, Ner

MARKED = [
    "Yesterday ⟦person:Oluwadamilare Bankole⟧ resigned from the board.",
    '"We are not done yet," ⟦person:Vasseur⟧ warned.',
    "Reviewed by ⟦person:J. R. Okonedo⟧ last week",
    "The parcel went to ⟦person:Annelies van der Merwe⟧ in Utrecht.",
    "please send the forms to ⟦person:torunn halvorsen⟧ today",
    "The form lists ⟦person:MARGUERITE OYELOWO⟧ as the beneficiary.",
    "😀 [SEP] ⟦person:Zoë Šimůnková⟧ wrote to ⟦email:lin@example.com⟧ about ticket_4411.",
    '{"on_call": ["⟦person:Zephyrine Okonkwo⟧", "Night Shift"]}',
    "import os\n# Copyright 2024 ⟦person:Farzaneh Golshiri⟧\nBasket = os.environ\n",
    "We flew from Tallinn to Ljubljana via Zagreb.",
    "Deployed Keycloak and Minio to staging; Envoy is healthy.",
    "The card number fails the Luhn check.",
    "My hamster will not eat.",
    "class Ledger(Base):\n    # Skip the Voucher if it has lapsed.\n    owner = Marshal(order)\n",
]


@pytest.fixture(scope="module")
def bert(transformer):
    ner = Ner({"en": transformer})
    yield ner
    ner.close()


@pytest.fixture
def classifier(bert):
    bert._models["en"]._cache.clear()
    return bert._models["en"]._finder._classifier


@pytest.fixture
def sent(classifier, monkeypatch):
    """The texts that reach the model."""
    texts, tokens = [], classifier.tokens
    monkeypatch.setattr(classifier, "tokens", lambda text: texts.append(text) or tokens(text))
    return texts


def test_exactly_the_marked_names_are_found(remark, bert):
    assert [remark(marked, bert) for marked in MARKED] == MARKED


def test_the_model_reads_once_what_the_rules_cannot_settle(bert, sent, scanner):
    value = {
        "id": "ord_8Hq2Lm9Xw4",
        "total": "1,204.50 (3 x 401.50)",
        "full_name": "Zephyrine Okonkwo",
        "product": "Vasseur Oak Armchair",
        "legal": "Signed for by Oyelaran.",
        "script": "from shop import Basket\nBasket.clear();",
        "note": "The parcel is late. Call Sarah Connor. See https://example.com/Ab, said Vasseur.",
    }
    for _ in range(2):
        scan = scanner.scan(value, ner=bert, fields=Fields(exempt=["legal"]))
        assert [f.text for f in scan.findings] == ["Zephyrine Okonkwo", "Sarah Connor", "Vasseur"]
    assert sent == ["See *, said Vasseur."]


def test_a_name_is_found_anywhere_in_a_sentence_longer_than_the_window(
    bert, classifier, scanner, monkeypatch
):
    monkeypatch.setattr(classifier, "_window", 32)
    for before in range(20, 34):
        text = "and so " * (before // 2) + "on " * (before % 2)
        text += "we wrote to Zephyrine Okonkwo about it" + " and so on" * 6
        assert [text[a:b] for a, b, _ in scanner.spans(text, ner=bert)] == ["Zephyrine Okonkwo"]


def test_a_name_is_found_past_the_first_chunk(bert, scanner):
    text = "The parcel left on time. " * 4000 + "Then Vasseur warned us."
    assert [text[a:b] for a, b, _ in scanner.spans(text, ner=bert)] == ["Vasseur"]


PARTS = [
    "Vasseur",
    "İbrahim",
    "ßen",
    "de",
    "J.",
    " ",
    " ",
    "\n",
    ". ",
    "王",
    "\ud800",
    "\u0301",
    "_",
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(PARTS), max_size=12).map("".join))
def test_any_text_gives_names_that_lie_within_it(bert, text):
    (names,) = bert._models["en"].names([text])
    assert all(0 <= start < end <= len(text) and text[start:end].strip() for start, end in names)


def test_the_command_needs_no_network_once_the_model_is_cached(bert, transformer):
    command = [sys.executable, "-c", "from maf_pii.cli import main; main()", "scan", "--ner"]

    def run(model):
        return subprocess.run(
            [*command, f"en={model}"],
            input="Then Vasseur warned us.",
            env=os.environ | {"HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
        )

    found = json.loads(run(transformer).stdout)
    assert found == {"spans": [{"start": 5, "end": 12, "type": "person"}]}
    missing = run("example/not-in-the-cache")
    assert (missing.returncode, "could not be downloaded" in missing.stderr) == (2, True)
