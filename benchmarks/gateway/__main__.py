"""The gateway's CPU per call beside a bare proxy's and its peers', in interleaved rounds."""

from __future__ import annotations

import argparse
import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.gateway import chart, launch, peers, report, revisions, usage
from benchmarks.gateway.setups import BARE, GROWTH, MB_1, SETUPS, Setup, bare_for
from benchmarks.gateway.subject import Subject

_STARTERS = {"bare": launch.start_bare, "gateway": launch.start_gateway, "peer": peers.start}


async def compare(setups: list[Setup], rounds: int, calls: int) -> tuple[list[Subject], float]:
    """Gives what was measured of each setup, and the disk's sync time in milliseconds."""
    async with AsyncExitStack() as stack:
        tool_url, _ = await launch.start_mock_server(stack, "tool")
        subjects = [
            Subject(setup, await _STARTERS[setup.kind](stack, setup, tool_url)) for setup in setups
        ]
        for subject in subjects:
            await subject.warm_up(calls)
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}", file=sys.stderr)
            # The order alternates, so that neither of a pair gains from always going first.
            for subject in reversed(subjects) if number % 2 else subjects:
                await subject.measure(calls)
        for subject in subjects:
            subject.measure_stores()
            # Last, so that the small calls' records are not counted with the large ones'.
            for _ in range(rounds if subject.setup == MB_1 else 0):
                await subject.measure_small_calls(calls)
        return subjects, usage.sync_ms(launch.new_folder(stack))


def _chosen(text: str) -> list[Setup]:
    """With the setups that those named are measured against."""
    names = {name.strip().lower() for name in text.split(",")}
    if unknown := names - {setup.name for setup in SETUPS}:
        known = ", ".join(setup.name for setup in SETUPS)
        raise argparse.ArgumentTypeError(f"no setup {min(unknown)!r}; choose from {known}")
    names |= {BARE.name, *(base.name for grown, base in GROWTH if grown.name in names)}
    chosen = [setup for setup in SETUPS if setup.name in names]
    names |= {bare_for(setup, uvloop=uvloop).name for setup in chosen for uvloop in (False, True)}
    return [setup for setup in SETUPS if setup.name in names]


def _commit(revision: str) -> str:
    try:
        return revisions.commit_of(revision)
    except subprocess.CalledProcessError:
        raise argparse.ArgumentTypeError(f"git knows no commit {revision!r}") from None


def paired(setups: list[Setup], commit: str) -> list[Setup]:
    """Each gateway is followed by the commit's, so that the two run seconds apart."""
    return [
        replace(setup, commit=side)
        for setup in setups
        for side in ((None, commit) if setup.kind == "gateway" else (None,))
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=4000, help="a round; slow setups get a share")
    names = ", ".join(setup.name for setup in SETUPS)
    parser.add_argument("--only", type=_chosen, default=SETUPS, metavar="NAME,...", help=names)
    parser.add_argument("--chart", type=Path, metavar="PATH", help="write an SVG chart there")
    parser.add_argument("--no-peers", action="store_true", help="skip LiteLLM and ContextForge")
    parser.add_argument("--against", type=_commit, metavar="REV", help="run its gateway as well")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"there is no folder {options.chart.parent} for the chart")

    wanted = [s for s in options.only if not (s.kind == "peer" and options.no_peers)]
    absent = [s for s in wanted if s.kind == "peer" and not peers.is_installed(s)]
    for setup in absent:
        print(f"Left out: {setup.title} is not installed. Run scripts/install-peers.\n")
    setups = [setup for setup in wanted if setup not in absent]
    if options.against:
        revisions.install(options.against)
        setups = paired(setups, options.against)
    started = time.monotonic()
    subjects, sync_ms = asyncio.run(compare(setups, options.rounds, options.calls))
    report.show(subjects, sync_ms)
    print(f"\n{options.rounds} × {options.calls} calls took {time.monotonic() - started:.0f} s.")
    if failed := [subject for subject in subjects if subject.errors]:
        sys.exit("\n".join(f"First error of {s.setup.label}: {s.errors[0]}" for s in failed))
    if options.chart:
        options.chart.write_text(chart.draw(subjects), encoding="utf-8")


if __name__ == "__main__":
    main()
