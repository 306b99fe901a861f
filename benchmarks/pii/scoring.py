"""Compare predicted spans with labelled ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

Predicted = Sequence[tuple[int, int, str]]


class Label(msgspec.Struct):
    start: int
    end: int
    type: str


class Example(msgspec.Struct):
    text: str
    lang: str
    spans: list[Label]


def read_examples(path: Path) -> list[Example]:
    return msgspec.json.Decoder(Example).decode_lines(path.read_bytes())


@dataclass(frozen=True)
class Score:
    """A span is right if it overlaps one of its type on the other side.

    A label leaks if any of its letters or digits is left unmasked, by whatever type.
    """

    precision: float
    recall: float
    leak: float
    flagged: float

    @property
    def f1(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


def _mean(outcomes: list[bool]) -> float:
    return sum(outcomes) / len(outcomes) if outcomes else 0.0


def score(examples: Sequence[Example], predictions: Sequence[Predicted]) -> Score:
    """Score one set. If it labels nothing but names, other predictions do not count as wrong."""
    names_alone = {label.type for example in examples for label in example.spans} == {"person"}
    right, found, leaked = [], [], []
    for example, predicted in zip(examples, predictions, strict=True):
        pairs = {
            (guess, at)
            for guess, (start, end, kind) in enumerate(predicted)
            for at, label in enumerate(example.spans)
            if kind == label.type and max(start, label.start) < min(end, label.end)
        }
        right += [
            any(pair[0] == guess for pair in pairs)
            for guess, (_, _, kind) in enumerate(predicted)
            if kind == "person" or not names_alone
        ]
        visible = list(example.text)
        for start, end, _ in predicted:
            visible[start:end] = " " * (end - start)
        for at, label in enumerate(example.spans):
            found.append(any(pair[1] == at for pair in pairs))
            leaked.append(any(map(str.isalnum, visible[label.start : label.end])))
    return Score(_mean(right), _mean(found), _mean(leaked), _mean(list(map(bool, predictions))))
