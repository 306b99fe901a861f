"""Runs in Presidio's own environment, and answers one line of JSON with another.

The arguments are the folders of the English and Chinese models.
"""

import json
import sys
import time
from typing import Any

import tldextract
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
from presidio_analyzer.nlp_engine import NlpEngineProvider
from presidio_analyzer.predefined_recognizers import CreditCardRecognizer, PhoneRecognizer

THRESHOLD = 0.4
OUR_TYPES = {
    "PERSON": "person",
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "US_SSN": "id_card",
    "US_DRIVER_LICENSE": "id_card",
    "CREDIT_CARD": "credit_card",
    "IBAN_CODE": "iban",
    "IP_ADDRESS": "ip_address",
    "LOCATION": "address",
}


def build(english: str, chinese: str) -> Any:
    # By default, the email recogniser downloads the public suffix list.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    models = [
        {"lang_code": "en", "model_name": english},
        {"lang_code": "zh", "model_name": chinese},
    ]
    provider = NlpEngineProvider(nlp_configuration={"nlp_engine_name": "spacy", "models": models})
    analyzer = AnalyzerEngine(nlp_engine=provider.create_engine(), supported_languages=["en", "zh"])
    analyzer.registry.add_recognizer(
        PhoneRecognizer(supported_language="zh", supported_regions=["CN"])
    )
    analyzer.registry.add_recognizer(CreditCardRecognizer(supported_language="zh"))
    return analyzer


def analyze(analyzer: Any, texts: list[str], language: str, batched: bool) -> list[Any]:
    entities = sorted(set(analyzer.get_supported_entities(language)) & set(OUR_TYPES))
    options = {"language": language, "entities": entities, "score_threshold": THRESHOLD}
    if batched:
        return list(BatchAnalyzerEngine(analyzer).analyze_iterator(texts, batch_size=64, **options))
    return [analyzer.analyze(text, **options) for text in texts]


def main() -> None:
    analyzer = build(*sys.argv[1:])
    for line in sys.stdin:
        request = json.loads(line)
        started = time.process_time()
        results = analyze(analyzer, **request)
        seconds = time.process_time() - started
        spans = [[(r.start, r.end, OUR_TYPES[r.entity_type]) for r in found] for found in results]
        print(json.dumps({"seconds": seconds, "spans": spans}), flush=True)


if __name__ == "__main__":
    main()
