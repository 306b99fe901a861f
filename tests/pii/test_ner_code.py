import pytest
from hypothesis import given
from hypothesis import strategies as st

from maf_pii.ner.code import without_code
from maf_pii.normalization import GAP

CODE = [
    "from shop.models import (\n    Basket,\n    Voucher,\n    Dispatcher,\n)\n",
    "def settle(order: Order) -> Receipt:\n    # Skip the Voucher if it has lapsed.\n"
    "    try:\n        return Marshal(order)\n    except ValueError:\n        raise Declined\n",
    "import { Observable, Subscriber } from './streams';\n/**\n * Runs each Observer once.\n */\n"
    "export class Relay extends Emitter {\n  private sink: Subscriber;\n}\n",
    "typedef struct Ledger {\n  Cardinal count;\t/* Handler being run */\n} Ledger;\n",
    "package shop\n\nfunc Tally(cart Cart) Money {\n\tsum := Zero\n\treturn sum\n}\n",
    "    Comment.Hashbang:  'ch',\n    Hashbang: 'h',\n    Voucher,\n",
    "@@ -1,2 +1,2 @@\n-const Parser = require('parser')\n+const Lexer = require('lexer')\n",
]
PROSE = [
    "Vasseur called again :(",
    "Vasseur(CEO) wants the report; send it today;",
    "let Vasseur know that we import from Lyon",
    "Actions:\n  - Vasseur to send the deck\n  * Oyelaran owns the budget\n# Notes\n",
    "2026-03-02 level=info order_id=7 refund approved by Vasseur",
]


@pytest.mark.parametrize("code", CODE)
def test_no_identifier_reaches_a_model(code):
    assert [word for word in without_code(code).split() if word.istitle()] == []


@pytest.mark.parametrize("text", PROSE)
def test_prose_is_not_taken_for_code(text):
    assert without_code(text) == text


@pytest.mark.parametrize(
    "marked",
    [
        *CODE,
        "import os\n# Copyright 2024 ⟦person:Oluwadamilare Bankole⟧\nBasket = os.environ\n",
        'const Parser = load();\nnotify("Please ask ⟦person:Vasseur⟧ about it");\n',
        "Then ⟦person:Vasseur⟧ wrote this:\n```\nBasket = load()\nBasket.clear();\n```\n",
    ],
)
def test_spacy_masks_the_people_in_code_and_nothing_else(remark, ner, marked):
    assert remark(marked, ner) == marked


@given(st.lists(st.sampled_from([*"".join(CODE + PROSE).split(" "), "\n", "\r\n", "é", GAP])))
def test_hiding_code_moves_and_alters_nothing(parts):
    text = " ".join(parts)
    shown = without_code(text)
    assert all(new in (old, GAP) for old, new in zip(text, shown, strict=True))
    assert shown.count("\n") == text.count("\n")
