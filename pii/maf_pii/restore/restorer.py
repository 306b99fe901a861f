"""Walks an edited value beside the one that was read, and restores what is still in its place."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from maf_pii.encodings import base64_text
from maf_pii.findings import Finding
from maf_pii.restore import json_text
from maf_pii.restore.lines import Lines
from maf_pii.restore.list_items import pair_items
from maf_pii.restore.masked_texts import MaskedText, scalar_text
from maf_pii.scan.edits import findings_of

_KEY_COUNTER = re.compile(r" \([0-9]+\)\Z")


class TooLarge(Exception):
    """The restored values pass the restorer's limit."""


class Restorer:
    def __init__(self, texts: Iterable[MaskedText], max_characters: int) -> None:
        self._texts = {(text.original, text.masked): text for text in texts}
        self._lines: dict[int, Lines] = {}
        self._room = max_characters
        self.restored: list[tuple[str, Finding]] = []
        """Each value that was put back, with its path in what was sent."""

    def value(self, sent: Any, original: Any, masked: Any, path: str) -> Any:
        """Return `sent`, an edit of `masked`, with the values of `original`. No input changes."""
        if original == masked:
            return sent
        if isinstance(masked, str):
            return self._scalar(sent, original, masked, path)
        if isinstance(sent, str):
            # A JSON file is read as data, and saved as text.
            decoded = base64_text.decode(sent)
            text = self._json(decoded.text if decoded else sent, original, masked, path, None)
            return decoded.encode(text) if decoded else text
        if isinstance(sent, dict) and isinstance(masked, dict):
            return self._record(sent, original, masked, path)
        if isinstance(sent, list) and isinstance(masked, list):
            items = list(sent)
            for index, source in sorted(pair_items(sent, original, masked).items()):
                items[index] = self.value(
                    sent[index], original[source], masked[source], f"{path}[]"
                )
            return items
        return sent

    def _record(
        self, sent: dict[str, Any], original: dict[str, Any], masked: dict[str, Any], path: str
    ) -> dict[str, Any]:
        names, record = dict(zip(masked, original, strict=True)), {}
        for key, member in sent.items():
            if (name := names.get(key)) is None or (name != key and name in sent):
                record[key] = member
                continue
            inner = f"{path}.{key}" if path else key
            if name != key:
                text = self._texts.get((name, key)) or self._texts[name, _KEY_COUNTER.sub("", key)]
                self._note(inner, findings_of(text.splices))
            new = self.value(member, original[name], masked[key], inner)
            record[key if name == key else name] = new
        return record

    def _scalar(self, sent: Any, original: Any, masked: str, path: str) -> Any:
        text = self._texts.get((scalar_text(original), masked))
        if text is None or not isinstance(sent, str):
            return sent
        if sent == masked:
            self._note(path, findings_of(text.splices))
            return original
        return self._edited(sent, text, path) if isinstance(original, str) else sent

    def _edited(self, sent: str, text: MaskedText, path: str) -> str:
        # Either side may be base64 while the other is not.
        read = base64_text.decode(text.original)
        shown = read and base64_text.decode(text.masked)
        if read and shown:
            text = self._texts.get((read.text, shown.text), text)
        decoded = base64_text.decode(sent)
        if decoded and read and read.url_safe and not ("+" in sent or "/" in sent):
            decoded = replace(decoded, url_safe=True)
        if decoded or (read and shown and text.original == read.text):
            new = self._scalar(decoded.text if decoded else sent, text.original, text.masked, path)
            return decoded.encode(new) if decoded else str(new)
        if json_text.parsed(sent) is not None and (original := json_text.parsed(text.original)):
            sent = self._json(sent, original, json_text.parsed(text.masked), path, text.original)
        if id(text) not in self._lines:
            self._lines[id(text)] = Lines(text)
        return self._lines[id(text)].restore(sent, partial(self._note, path))

    def _json(self, sent: str, original: Any, masked: Any, path: str, written: str | None) -> str:
        if (value := json_text.parsed(sent)) is None:
            return sent
        spellings = json_text.spellings_in(written, original) if written else {}
        return json_text.rewritten(
            sent, value, self.value(value, original, masked, path), spellings
        )

    def _note(self, path: str, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self._room -= len(finding.text)
            if self._room < 0:
                raise TooLarge
            self.restored.append((path, finding))
