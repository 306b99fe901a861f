"""The `maf-pii` command."""

import json
import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, NoReturn

import msgspec
import typer

from maf_pii.findings import Finding, ModelMissing, ScanError
from maf_pii.masks import partial
from maf_pii.ner.batching import Ner
from maf_pii.scan.edits import Replace
from maf_pii.scan.scanner import Scan, Scanner, masked_text, spans_of

_BATCH = 256

# A traceback with local variables would print the text being scanned.
app = typer.Typer(
    help="Find and mask personal data and secrets in UTF-8 text or JSON.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


class Style(StrEnum):
    PLACEHOLDER = "placeholder"
    REDACT = "redact"
    PARTIAL = "partial"


File = Annotated[Path | None, typer.Argument(help="Standard input, if omitted or -.")]
Jsonl = Annotated[bool, typer.Option("--jsonl", help="Read JSON Lines, each with a `text` field.")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--ner",
        metavar="LANG=MODEL",
        help="A model for names in en or zh prose: a spaCy package, a hub name or a folder.",
    ),
]

# The fields of a JSON Lines record, each kept as raw JSON.
Record = dict[str, msgspec.Raw]


def _fail(message: str) -> NoReturn:
    print(f"maf-pii: {message}", file=sys.stderr)
    raise typer.Exit(2)


def _read(file: Path | None) -> str:
    name = "standard input" if file is None or str(file) == "-" else str(file)
    try:
        data = file.read_bytes() if file and str(file) != "-" else sys.stdin.buffer.read()
        text = data.decode("utf-8-sig")
    except OSError as error:
        _fail(f"cannot read {name}: {error.strerror}")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        _fail(f"{name} is not UTF-8 (line {line}): save it as UTF-8")
    # UTF-16 without a byte order mark decodes as UTF-8, and every value in it would be missed.
    if "\0" in text:
        _fail(f"{name} holds NUL bytes, as UTF-16 and binary files do: save it as UTF-8")
    return text


def _records(text: str) -> Iterator[tuple[Record, str]]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = msgspec.json.decode(line, type=Record)
            yield record, msgspec.json.decode(record["text"], type=str)
        except (KeyError, msgspec.ValidationError):
            _fail(f'line {number}: expected an object with a string in "text"')
        except (msgspec.DecodeError, RecursionError) as error:
            _fail(f"line {number}: {error}; --jsonl takes one JSON object on each line")


def _load(models: list[str]) -> Ner:
    chosen = {}
    for model in models:
        language, _, name = model.partition("=")
        if not name:
            _fail(f"--ner takes LANG=MODEL, such as en=en_core_web_sm, not {model!r}")
        chosen[language] = name
    try:
        return Ner(chosen)
    except (ModelMissing, ValueError) as error:
        _fail(str(error))


class _Scans:
    def __init__(self, ner: Ner | None) -> None:
        self._scanner = Scanner()
        self._ner = ner

    def of(self, texts: Sequence[str]) -> list[Scan]:
        if self._ner:
            return self._ner.scan_all(self._scanner, texts)
        return [self._scanner.scan(text) for text in texts]

    def of_lines(self, text: str) -> Iterator[tuple[Record, Scan]]:
        # Every line is checked before any is written.
        records = iter(list(_records(text)))
        while batch := list(islice(records, _BATCH)):
            scans = self.of([text for _, text in batch])
            yield from zip([record for record, _ in batch], scans, strict=True)


@contextmanager
def _scanning(models: list[str] | None) -> Iterator[_Scans]:
    ner = _load(models) if models else None
    try:
        yield _Scans(ner)
    except ScanError as error:
        _fail(str(error))
    finally:
        if ner:
            ner.close()


def _write_line(record: dict[str, Any]) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(record) + b"\n")


def _spans(scan: Scan) -> list[dict[str, Any]]:
    return [span._asdict() for span in spans_of(scan)]


def _replacer(style: Style) -> Replace:
    key = secrets.token_bytes(32)

    def replace(finding: Finding) -> str:
        if style is Style.PARTIAL:
            return partial(finding.type, finding.text)
        if style is Style.REDACT:
            return f"<{finding.type.upper()}>"
        digest = blake2b(json.dumps(finding.canonical).encode(), key=key, digest_size=5)
        return f"<{finding.type.upper()}_{digest.hexdigest()}>"

    return replace


@app.command()
def scan(file: File = None, jsonl: Jsonl = False, ner: Models = None) -> None:
    """Print where the sensitive values are, as JSON."""
    text = _read(file)
    with _scanning(ner) as scans:
        if not jsonl:
            _write_line({"spans": _spans(scans.of([text])[0])})
            return
        for record, found in scans.of_lines(text):
            _write_line({**record, "spans": _spans(found)})


@app.command()
def mask(
    file: File = None,
    jsonl: Jsonl = False,
    ner: Models = None,
    style: Annotated[Style, typer.Option(help="What replaces a value.")] = Style.PLACEHOLDER,
) -> None:
    """Print the input with its sensitive values replaced."""
    text = _read(file)
    replace = _replacer(style)
    with _scanning(ner) as scans:
        if not jsonl:
            sys.stdout.buffer.write(masked_text(scans.of([text])[0], replace).encode())
            return
        for record, found in scans.of_lines(text):
            _write_line({**record, "text": masked_text(found, replace)})


def main() -> None:
    app(prog_name="maf-pii")
