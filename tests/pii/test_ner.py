import asyncio
import sys
import threading

import pytest

from maf_pii import Fields, ModelMissing, Ner, Overloaded, ScanError

NAMES = [
    "Yesterday ⟦person:Oluwadamilare Bankole⟧ resigned from the board.",
    '"We are not done yet," ⟦person:Vasseur⟧ warned.',
    "My boss ⟦person:Ketevan⟧ needs access by Monday.",
    "⟦person:Oyelaran⟧ from finance flagged it, and ⟦person:Wojtek⟧ will follow up.",
    "please send the forms to ⟦person:torunn halvorsen⟧ today",
    "Reviewed by ⟦person:J. R. Okonedo⟧ last week",
    "The form lists ⟦person:MARGUERITE OYELOWO⟧ as the beneficiary.",
    "Reassigned from ⟦person:Keoni Kahale⟧ to ⟦person:Brigid McAllister⟧.",
    "请⟦person:邵帅⟧和⟦person:庞丽华⟧下午三点到会议室",
    '{"on_call": ["⟦person:Temperance Okafor⟧", "Night Shift"]}',
    "合同已由⟦person:卢敏⟧签字确认",
    "恭喜⟦person:邹翌宸⟧获得一等奖",
    "麻烦⟦person:詹姆斯⟧看一下这份报告",
]
CLEAN = [
    "We flew from Tallinn to Ljubljana via Zagreb.",
    "Deployed Keycloak and Minio to staging; Envoy is healthy.",
    "Hope you enjoy the Mason Jar. Will you order more?",
    "Escalated to Tier 2 and moved to Sprint 14 under Epic 7.",
    "这款黄金项链周末有优惠，余量不多",
    "项目进度正常，方案已经通过评审",
]
SENTENCE = "Yesterday Vasseur said that parcel {} was late."


class Spy:
    """Wraps the English pipeline of a Ner, and can block it or make it fail."""

    def __init__(self, nlp):
        self.nlp = nlp
        self.memory_zone = nlp.memory_zone
        self.batches = []
        self.threads = set()
        self.entered = threading.Event()
        self.released = threading.Event()
        self.released.set()

    def pipe(self, texts, **options):
        self.batches.append(texts)
        self.threads.add(threading.current_thread())
        self.entered.set()
        assert self.released.wait(30)
        if any("poison" in text for text in texts):
            raise RuntimeError(f"cannot read {texts}")
        return self.nlp.pipe(texts, **options)


@pytest.fixture(scope="module")
def english(models):
    ner = Ner({"en": models["en"]}, queue_size=4)
    yield ner
    ner.close()


@pytest.fixture
def spy(english, monkeypatch):
    model = english._models["en"]
    model._cache.clear()
    spy = Spy(model._nlp)
    monkeypatch.setattr(model, "_nlp", spy)
    yield spy
    spy.released.set()


async def hold(english, spy, scanner):
    """Start a scan, and return once it is stuck in the model."""
    spy.released.clear()
    held = asyncio.create_task(english.scan(scanner, SENTENCE.format("held")))
    assert await asyncio.to_thread(spy.entered.wait, 30)
    return held


def names(scan):
    return [finding.text for finding in scan.findings]


@pytest.mark.parametrize("marked", NAMES + CLEAN)
def test_exactly_the_marked_names_are_found(remark, ner, marked):
    assert remark(marked, ner) == marked


def test_the_model_reads_prose_and_not_labels_or_exempt_fields(english, spy, scanner):
    value = {"product": "Vasseur Oak Armchair", "sku": "AB-1", "legal": SENTENCE.format(1)}
    value["note"] = SENTENCE.format(2)
    scan = scanner.scan(value, ner=english, fields=Fields(exempt=["legal"]))
    assert [(finding.path, finding.text) for finding in scan.findings] == [("note", "Vasseur")]
    assert spy.batches == [[value["note"]]]


def test_the_strings_of_a_document_share_a_batch(english, spy, scanner):
    scan = scanner.scan([SENTENCE.format(n) for n in range(50)], ner=english)
    assert names(scan) == ["Vasseur"] * 50
    assert [len(batch) for batch in spy.batches] == [50]


async def test_waiting_callers_share_a_batch_off_the_event_loop(english, spy, scanner):
    held = await hold(english, spy, scanner)
    waiting = [asyncio.create_task(english.scan(scanner, SENTENCE.format(n))) for n in range(3)]
    await asyncio.sleep(0)
    spy.released.set()
    assert [names(scan) for scan in await asyncio.gather(held, *waiting)] == [["Vasseur"]] * 4
    assert [len(batch) for batch in spy.batches] == [1, 3]
    assert threading.current_thread() not in spy.threads


def test_a_text_is_read_once_and_is_not_kept(english, spy, scanner):
    for _ in range(2):
        assert names(scanner.scan(SENTENCE.format(1), ner=english)) == ["Vasseur"]
    assert len(spy.batches) == 1
    assert "Vasseur" not in repr(english._models["en"]._cache)


def test_the_vocabulary_does_not_keep_what_was_read(english, spy, scanner):
    before = len(spy.nlp.vocab.strings)
    scan = scanner.scan([SENTENCE.format(f"qz{n}x") for n in range(20)], ner=english)
    assert len(scan.findings) == 20
    assert len(spy.nlp.vocab.strings) == before


def test_a_text_of_1_2_million_characters_is_read_in_chunks(english, spy, scanner):
    filler = "The parcel left for Lisbon on time. " * 33_334
    text = f"{filler}Then Vasseur wrote to lin@example.com"
    spans = scanner.spans(text, ner=english)
    assert [text[start:end] for start, end, _ in spans] == ["Vasseur", "lin@example.com"]
    assert max(len(chunk) for batch in spy.batches for chunk in batch) <= 2000


async def test_a_full_queue_refuses_and_a_cancelled_scan_makes_room(english, spy, scanner):
    held = await hold(english, spy, scanner)
    waiting = [asyncio.create_task(english.scan(scanner, SENTENCE.format(n))) for n in range(3)]
    await asyncio.sleep(0)
    with pytest.raises(Overloaded):
        await english.scan(scanner, "one too many")
    cancelled = waiting.pop()
    cancelled.cancel()
    await asyncio.wait([cancelled])
    waiting.append(asyncio.create_task(english.scan(scanner, SENTENCE.format("late"))))
    await asyncio.sleep(0)
    spy.released.set()
    assert [names(scan) for scan in await asyncio.gather(held, *waiting)] == [["Vasseur"]] * 4


async def test_a_failure_refuses_its_own_scan_and_quotes_no_text(english, spy, scanner):
    held = await hold(english, spy, scanner)
    bad, good = (
        asyncio.create_task(english.scan(scanner, SENTENCE.format(word)))
        for word in ("poison", "seven")
    )
    await asyncio.sleep(0)
    spy.released.set()
    with pytest.raises(ScanError, match=r"^the name model failed with RuntimeError$"):
        await bad
    assert names(await good) == names(await held) == ["Vasseur"]


def test_a_closed_model_refuses(scanner):
    ner = Ner({})
    ner.close()
    with pytest.raises(ScanError, match="closed"):
        scanner.scan("text", ner=ner)


def test_a_missing_model_gives_the_install_command():
    with pytest.raises(ModelMissing, match="python -m spacy download en_core_web_xxl"):
        Ner({"en": "en_core_web_xxl"})


def test_missing_spacy_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ModelMissing, match=r"pip install .*\[ner\]"):
        Ner({"en": "en_core_web_sm"})


def test_a_model_of_another_language_is_refused(models):
    with pytest.raises(ModelMissing, match="download zh_core_web_sm"):
        Ner({"zh": models["en"]})
