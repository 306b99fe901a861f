"""Removes credentials from a text that is passed on piece by piece, as a model writes it."""

from __future__ import annotations

from maf_gateway.upstreams.echoes.filter import HEAD, EchoFilter, Secrets


class StreamFilter:
    """Ordinary text is not delayed, so fewer than HEAD characters of a secret can get out."""

    def __init__(self, echoes: EchoFilter) -> None:
        self._echoes = echoes
        self._sent = self._held = ""

    def feed(self, piece: str) -> str:
        """Returns what may be sent now."""
        secrets = self._echoes.secrets()
        text = secrets.without_long(self._sent + self._held + piece)
        start = next(n for n in range(len(self._sent), -1, -1) if text[:n] == self._sent[:n])
        end = max(_unfinished_from(text, secrets), start)
        self._sent, self._held = text[:end][1 - HEAD :], text[end:]
        return text[start:end]

    def rest(self) -> str:
        held, self._held = self._held, ""
        return held


def _unfinished_from(text: str, secrets: Secrets) -> int:
    for start in range(max(len(text) - secrets.longest, 0), len(text) - HEAD + 1):
        for form in secrets.by_head.get(text[start : start + HEAD], ()):
            if form.startswith(text[start:]):
                return start
    return len(text)
