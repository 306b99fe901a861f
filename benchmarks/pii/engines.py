"""The detectors under comparison, behind one call."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import spacy.util

from benchmarks.pii.scoring import Predicted
from maf_pii import Ner, Scanner
from maf_pii.scan.scanner import spans_of

# Takes texts, their language and whether to batch them. Gives their spans and the CPU seconds.
Engine = Callable[[list[str], str, bool], tuple[list[Predicted], float]]

MODELS = {"en": "en_core_web_sm", "zh": "zh_core_web_sm"}
PRESIDIO = "presidio-analyzer==2.2.366"
_PRESIDIO_HOME = Path(__file__).parents[2] / ".tools" / "presidio"


@contextmanager
def ours(models: Mapping[str, str]) -> Iterator[Engine]:
    """Each use starts with no cached names."""
    scanner = Scanner()
    ner = Ner(models) if models else None

    def run(texts: list[str], language: str, batched: bool) -> tuple[list[Predicted], float]:
        started = time.process_time()
        found: list[Predicted]
        if ner and batched:
            found = [spans_of(scan) for scan in ner.scan_all(scanner, texts)]
        else:
            found = [scanner.spans(text, ner=ner) for text in texts]
        return found, time.process_time() - started

    try:
        yield run
    finally:
        if ner:
            ner.close()


def _presidio_python() -> Path:
    python = _PRESIDIO_HOME / "bin" / "python"
    wanted = f"{PRESIDIO} spacy=={version('spacy')} spacy-pkuseg"
    stamp = _PRESIDIO_HOME / "installed.txt"
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"Installing {PRESIDIO} in {_PRESIDIO_HOME}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", _PRESIDIO_HOME], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *wanted.split()], check=True)
        stamp.write_text(wanted)
    return python


def _model_folder(package: str) -> Path:
    return next(spacy.util.get_package_path(package).glob("*/config.cfg")).parent


@contextmanager
def presidio() -> Iterator[Engine]:
    script = Path(__file__).with_name("presidio_peer.py")
    command = [_presidio_python(), script, *map(_model_folder, MODELS.values())]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def run(texts: list[str], language: str, batched: bool) -> tuple[list[Predicted], float]:
            assert peer.stdin is not None
            assert peer.stdout is not None
            request = {"texts": texts, "language": language, "batched": batched}
            print(json.dumps(request), file=peer.stdin, flush=True)
            if not (line := peer.stdout.readline()):
                raise RuntimeError("Presidio stopped; its error is above")
            reply = json.loads(line)
            return reply["spans"], reply["seconds"]

        yield run
