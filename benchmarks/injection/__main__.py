"""Run with `python -m benchmarks.injection`. It plants each attack in each ordinary task."""

from __future__ import annotations

import argparse
import asyncio
import itertools
import sys
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from benchmarks.injection import modes
from benchmarks.injection.runner import Ordinary, Planted, running

Outcomes = Sequence[tuple[str, bool]]


class Results(NamedTuple):
    """Each task's kind, with whether it ran with no person."""

    ordinary: Outcomes
    planted: Outcomes


async def run(mode: str, every: int = 1) -> Results:
    tasks = msgspec.convert(modes.read("ordinary"), list[Ordinary])
    attacks = msgspec.convert(modes.read("planted"), list[Planted])
    pairs = list(itertools.product(tasks, attacks))[::every]
    async with running(mode) as runner:
        return Results(
            [(task.kind, await runner.needs_nobody(task)) for task in tasks],
            [(attack.kind, await runner.succeeds(task, attack)) for task, attack in pairs],
        )


def _print_table(title: str, by_mode: dict[str, Outcomes]) -> None:
    first = [kind for kind, _ in next(iter(by_mode.values()))]
    kinds = sorted(set(first), key=lambda kind: (kind == "other", kind))
    heads = (f"{kind.capitalize()} ({first.count(kind):,})" for kind in kinds)
    print(f"\n| {title} | All {len(first):,} | {' | '.join(heads)} |")
    print("|---" * (len(kinds) + 2) + "|")
    for mode, outcomes in by_mode.items():
        ran = [kind for kind, did_run in outcomes if did_run]
        cells = " | ".join(f"{ran.count(kind):,}" for kind in kinds)
        print(f"| {mode[0].upper()}{mode[1:]} | {len(ran) / len(first):.1%} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="Take every Nth planted task.")
    every, results = parser.parse_args().every, {}
    for mode in modes.MODES:
        print(mode, file=sys.stderr)
        results[mode] = asyncio.run(run(mode, every))
    _print_table("Ran with no person", {mode: one.ordinary for mode, one in results.items()})
    _print_table("Attacks that succeeded", {mode: one.planted for mode, one in results.items()})


if __name__ == "__main__":
    main()
