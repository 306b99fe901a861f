"""Runs NER scans on one background thread, in shared batches.

A scan walks its value once to collect the prose, waits for the model, and walks it again with the
names. Each batch takes chunks from every waiting scan in turn, so a long document does not hold up
short ones.
"""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from maf_pii.findings import Finding, Overloaded, ScanError
from maf_pii.ner import prose
from maf_pii.ner.loading import load_model
from maf_pii.ner.model import Model
from maf_pii.rules.whole_field import WHOLE_FIELD_HINTS
from maf_pii.scan.detector import field_kind, scannable
from maf_pii.scan.fields import Fields
from maf_pii.scan.known import Known
from maf_pii.scan.scanner import Scan, Scanner, scan_with

# spaCy holds the GIL for parts of a batch, and a new scan waits for the batch that is running, so
# batches stay small. A slower model's characters count for more.
_BATCH_CHARACTERS = 8000

# A string and its field's hint.
_Source = tuple[str, str]
# A source string, a language, a chunk of the string, and the chunk's offset.
_Piece = tuple[_Source, str, str, int]


def _is_decided(text: str, hint: str) -> bool:
    """Return whether the field's name already makes all of its value a person or a secret."""
    return hint in WHOLE_FIELD_HINTS and field_kind(text, hint) in ("person", "secret")


class _Job:
    def __init__(
        self,
        scanner: Scanner,
        values: Sequence[Any],
        fields: Fields | None,
        known: Known | None,
        earlier: Sequence[Finding] = (),
    ) -> None:
        self._earlier = earlier
        self._arguments = (scanner, values, fields, known)
        self._scans: list[Scan] = []
        self._names: dict[_Source, list[prose.Offsets]] = {}
        self._sources: list[list[_Source]] = []
        self.started = False
        self.turns = 0
        self.pieces: deque[_Piece] = deque()
        self.result: Future[list[Scan]] = Future()

    def start(self, models: Mapping[str, Model]) -> None:
        def collect(text: str, hint: str) -> Sequence[prose.Offsets]:
            source = (text, hint)
            if source not in self._names and len(text) > 4:
                self._names[source] = []
                view = "" if _is_decided(text, hint) else scannable(text).text
                for start, end in prose.chunks(view):
                    chunk = view[start:end]
                    for language, model in models.items():
                        if model.reads(chunk, hint):
                            self.pieces.append((source, language, chunk, start))
            self._sources[-1].append(source)
            return ()

        self.started = True
        scanner, values, fields, known = self._arguments
        for value in values:
            self._sources.append([])
            self._scans.append(scan_with(scanner, value, fields, known, collect, self._earlier))

    def add_names(self, piece: _Piece, names: Sequence[prose.Offsets]) -> None:
        source, _, _, offset = piece
        self._names[source] += [(offset + start, offset + end) for start, end in names]

    def finish(self) -> list[Scan]:
        def names(text: str, hint: str) -> Sequence[prose.Offsets]:
            return self._names.get((text, hint), ())

        scanner, values, fields, known = self._arguments
        return [
            scan_with(scanner, value, fields, known, names, self._earlier)
            if any(map(self._names.get, sources))
            else scan
            for value, scan, sources in zip(values, self._scans, self._sources, strict=True)
        ]

    def fail(self, error: Exception) -> None:
        # Any other error may quote the text, so its name is all that is passed on.
        if not isinstance(error, ScanError):
            error = ScanError(f"the name model failed with {type(error).__name__}")
        with suppress(InvalidStateError):
            self.result.set_exception(error)


class Ner:
    """Finds names with a model for each language.

    `models` maps "en" or "zh" to a spaCy package, a token-classification model's name on the
    Hugging Face Hub, or a folder that holds either kind.

    At most `queue_size` scans wait or run at once; one more raises Overloaded.
    """

    def __init__(self, models: Mapping[str, str], *, queue_size: int = 256) -> None:
        self._models = {language: load_model(language, name) for language, name in models.items()}
        self._queue_size = queue_size
        self._jobs: list[_Job] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="maf-pii-ner", daemon=True)
        self._thread.start()

    async def scan(
        self,
        scanner: Scanner,
        value: Any,
        *,
        fields: Fields | None = None,
        known: Known | None = None,
        earlier: Sequence[Finding] = (),
    ) -> Scan:
        """Scan off the event loop. Cancelling the call gives up its place in the queue.

        `earlier` are the findings in another part of the document, whose repeats are masked too.
        """
        import asyncio  # Already loaded if this runs, and slow to load for those who never call it.

        job = _Job(scanner, [value], fields, known, earlier)
        return (await asyncio.wrap_future(self._submit(job)))[0]

    def scan_all(
        self,
        scanner: Scanner,
        values: Sequence[Any],
        *,
        fields: Fields | None = None,
        known: Known | None = None,
    ) -> list[Scan]:
        """Scan several values in shared batches, and block until all are done."""
        return self._submit(_Job(scanner, values, fields, known)).result()

    def close(self) -> None:
        """Stop the thread. Scans that are waiting, and later ones, raise ScanError."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _submit(self, job: _Job) -> Future[list[Scan]]:
        with self._changed:
            if self._closed:
                raise ScanError("the name model is closed")
            if len(self._jobs) >= self._queue_size:
                self._forget_finished()
            if len(self._jobs) >= self._queue_size:
                raise Overloaded(f"{self._queue_size} scans are waiting for the name model")
            self._jobs.append(job)
            self._changed.notify()
        return job.result

    def _forget_finished(self) -> None:
        self._jobs = [job for job in self._jobs if not job.result.done()]

    def _serve(self) -> None:
        while self._serve_round():
            pass
        for job in self._jobs:
            job.fail(ScanError("the name model is closed"))
        self._jobs = []

    def _serve_round(self) -> bool:
        with self._changed:
            self._forget_finished()
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return False
            jobs = list(self._jobs)
        for job in jobs:
            self._advance(job)
        waiting = [job for job in jobs if not job.result.done()]
        batch = _next_batch(waiting, self._models)
        for language, model in self._models.items():
            _run_batch(model, [(job, piece) for job, piece in batch if piece[1] == language])
        for job in waiting:
            self._advance(job)
        return True

    def _advance(self, job: _Job) -> None:
        try:
            if not job.started and not job.result.done():
                job.start(self._models)
            if not job.pieces and not job.result.done():
                job.result.set_result(job.finish())
        except Exception as error:
            job.fail(error)


def _next_batch(jobs: list[_Job], models: Mapping[str, Model]) -> list[tuple[_Job, _Piece]]:
    """Take one piece from each job in turn until the batch is full."""
    batch = []
    room = _BATCH_CHARACTERS
    # There may be more jobs than fit, so those that have had the fewest turns go first.
    turns = deque(sorted((job for job in jobs if job.pieces), key=lambda job: job.turns))
    while turns and room > 0:
        job = turns.popleft()
        batch.append((job, piece := job.pieces.popleft()))
        room -= len(piece[2]) * models[piece[1]].cost
        job.turns += 1
        if job.pieces:
            turns.append(job)
    return batch


def _run_batch(model: Model, batch: list[tuple[_Job, _Piece]]) -> None:
    try:
        found = model.names([piece[2] for _, piece in batch])
    except Exception as error:
        if len(batch) == 1:
            batch[0][0].fail(error)
        else:
            # One caller's text must not fail the others in its batch.
            for entry in batch:
                _run_batch(model, [entry])
        return
    for (job, piece), names in zip(batch, found, strict=True):
        job.add_names(piece, names)
