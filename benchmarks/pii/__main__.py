"""Score and time every JSON Lines set in a folder."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import msgspec

from benchmarks.pii import engines, hot_path
from benchmarks.pii.scoring import Example, Predicted, read_examples, score

_WARM_UP = {
    "en": ["Warm up with Ann Lee, ann@example.com, +44 20 7946 0958, 12 Mill Road, Leeds."],
    "zh": ["预热：联系人王小明，电话13800138000，地址北京市东城区示例路1号。"],
}

Run = tuple[list[Predicted], float]


def _run(engine: engines.Engine, examples: list[Example], batched: bool) -> Run:
    """Return the spans in the examples' order, and CPU milliseconds a text."""
    spans: dict[int, Predicted] = {}
    seconds = 0.0
    for language in sorted({example.lang for example in examples}):
        chosen = [at for at, example in enumerate(examples) if example.lang == language]
        engine(_WARM_UP[language], language, batched)
        found, spent = engine([examples[at].text for at in chosen], language, batched)
        spans |= zip(chosen, found, strict=True)
        seconds += spent
    return [spans[at] for at in range(len(examples))], seconds / len(examples) * 1000


def _table(header: str, rows: Iterable[list[str]]) -> None:
    print(f"\n| {header} |\n|{'---|' * (header.count('|') + 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def _accuracy(examples: list[Example], run: Run) -> str:
    result = score(examples, run[0])
    if not any(example.spans for example in examples):
        return f"{result.flagged:.1%} flagged"
    return f"{result.f1:.3f} / {result.leak:.1%}"


def _speed(ours: Run, theirs: Run) -> list[str]:
    return [f"{ours[1]:.2f}", f"{theirs[1]:.2f}", f"{theirs[1] / ours[1]:.1f}"]


def _read_sets(parser: argparse.ArgumentParser, folder: Path) -> dict[str, list[Example]]:
    sets = {}
    for path in sorted(folder.glob("*.jsonl")):
        try:
            sets[path.stem] = examples = read_examples(path)
        except msgspec.DecodeError as error:
            parser.error(f"{path}: {error}")
        if len(examples) < 2 or not {example.lang for example in examples} <= set(_WARM_UP):
            parser.error(f"{path}: needs two or more lines, each with a lang of en or zh")
    if not sets:
        parser.error(f"{folder} holds no .jsonl files")
    return sets


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pii", description=__doc__)
    parser.add_argument("folder", type=Path, help="lines of {text, lang, spans}")
    parser.add_argument("--second-half", action="store_true", help="use each set's second half")
    parser.add_argument("--english", default=engines.MODELS["en"], help="the English name model")
    options = parser.parse_args()
    models = engines.MODELS | {"en": options.english}
    sets = _read_sets(parser, options.folder)
    if options.second_half:
        sets = {name: examples[len(examples) // 2 :] for name, examples in sets.items()}

    accuracy, speed = [], []
    with (
        engines.presidio() as presidio,
        engines.ours({}) as rules,
        engines.ours(models) as singly,
        engines.ours(models) as together,
    ):
        for name, examples in sets.items():
            plain = _run(rules, examples, False)
            ours, theirs = _run(singly, examples, False), _run(presidio, examples, False)
            batches = _run(together, examples, True), _run(presidio, examples, True)
            scores = [_accuracy(examples, run) for run in (ours, plain, theirs)]
            accuracy.append([name, str(len(examples)), *scores])
            speed.append([name, *_speed(ours, theirs), *_speed(*batches), f"{plain[1]:.2f}"])

    print("F1 / leak rate")
    _table("Set | Texts | With NER | Rules alone | Presidio", accuracy)
    print("\nCPU milliseconds a text, one at a time and then in batches")
    _table("Set | With NER | Presidio | Ratio | Batched | Presidio | Ratio | Rules alone", speed)
    print()
    hot_path.main()


if __name__ == "__main__":
    main()
