"""Prints what a run measured, and what it ran on."""

from __future__ import annotations

import os
import platform
import sqlite3
import subprocess
from dataclasses import replace
from importlib.metadata import version
from statistics import fmean, median

from benchmarks.gateway import peers, tables
from benchmarks.gateway.setups import GROWTH, TASK, bare_for
from benchmarks.gateway.subject import Subject, ratios
from testbed import servers

_Rows = list[dict[str, object]]

_GATEWAY_ON = (
    "a signed token, the grant, input and output schemas, two rules, a rate limit, a credential "
    "for the tool, masking, lineage, metrics, and a chained audit record synced before each reply"
)


def show(everything: list[Subject], sync_ms: float) -> None:
    subjects = [subject for subject in everything if not subject.setup.commit]
    tables.show("What ran", _software(subjects))
    tables.show("Cost of a call", _costs(subjects))
    tables.show("The working tree against a revision", _against(everything))
    tables.show("Peers", _peers(subjects))
    tables.show("Growth", _growth(subjects))
    tables.show("1 KB calls, one at a time", _small_calls(subjects))
    tables.show("CPU of the shared stores", _stores(subjects))
    tables.show("Bytes stored a call", _stored(subjects))
    print(f"\nAppending 4 KiB and syncing it takes this disk {sync_ms:.2f} ms (median).")
    print(f"{os.cpu_count()} CPUs, {platform.system()} on {platform.machine()}.")


def _spread(figures: list[float]) -> str:
    if not figures:
        return "too short to time"
    return f"{median(figures):.2f} ({min(figures):.2f} to {max(figures):.2f})"


def _software(subjects: list[Subject]) -> _Rows:
    python = f"Python {platform.python_version()}, aiohttp {version('aiohttp')}"
    gateway = f"{version('maf-core')}, {python}, uvloop {version('uvloop')}"
    rows = [
        ("bare proxy", python, "nothing"),
        ("MAF", f"{gateway}, SQLite {sqlite3.sqlite_version}", _GATEWAY_ON),
    ]
    if any(subject.setup.shared for subject in subjects):
        rows.append(("Redis", _version_of("redis-server"), "a password; no persistence"))
        rows.append(("PostgreSQL", _version_of("postgres"), "its defaults, with fsync"))
    for setup in (subject.setup for subject in subjects if subject.setup.kind == "peer"):
        rows.append((setup.title, *peers.describe(setup)))
    return [{"Program": name, "Version": number, "Switched on": on} for name, number, on in rows]


def _version_of(program: str) -> str:
    said = subprocess.check_output([servers.program(program), "--version"], text=True)
    return said.split()[2].removeprefix("v=")


def _costs(subjects: list[Subject]) -> _Rows:
    by_setup = {subject.setup: subject for subject in subjects}
    rows: _Rows = []
    for subject in subjects:
        bare = by_setup[bare_for(subject.setup, uvloop=False)]
        on_uvloop = by_setup.get(bare_for(subject.setup, uvloop=True))
        rows.append(
            {
                "Setup": subject.setup.title,
                "Connections": subject.setup.connections,
                "CPU µs a call": f"{median(subject.cpu_us):.0f}",
                "× bare (range)": _spread(ratios(subject.cpu_us, bare.cpu_us)),
                "× bare on uvloop": _spread(ratios(subject.cpu_us, on_uvloop.cpu_us))
                if on_uvloop
                else "-",
                "Latency, ms": f"{median(subject.latency_ms):.2f}",
                "Latency × bare": f"{median(ratios(subject.latency_ms, bare.latency_ms)):.1f}",
                "MB": f"{subject.resident_mb:.0f}",
                "Ready, s": f"{subject.running.ready_s:.1f}",
                "Errors": len(subject.errors),
            }
        )
    return rows


def _against(subjects: list[Subject]) -> _Rows:
    by_setup = {subject.setup: subject for subject in subjects}
    pairs = [(by_setup[replace(s.setup, commit=None)], s) for s in subjects if s.setup.commit]
    return [
        {
            "Setup": new.setup.title,
            f"CPU × {old.setup.commit} (range)": _spread(ratios(new.cpu_us, old.cpu_us)),
            "CPU µs a call": f"{median(new.cpu_us):.0f} against {median(old.cpu_us):.0f}",
            "Latency ×": f"{median(ratios(new.latency_ms, old.latency_ms)):.2f}",
            "MB": f"{new.resident_mb:.0f} against {old.resident_mb:.0f}",
            "Ready, s": f"{new.running.ready_s:.1f} against {old.running.ready_s:.1f}",
            "Errors": f"{len(new.errors)} against {len(old.errors)}",
        }
        for new, old in pairs
    ]


def _peers(subjects: list[Subject]) -> _Rows:
    return [
        {
            "Peer": peer.setup.title,
            f"CPU × {TASK.title} (range)": _spread(ratios(peer.cpu_us, task.cpu_us)),
            "Latency ×": f"{median(ratios(peer.latency_ms, task.latency_ms)):.1f}",
        }
        for task in subjects
        for peer in subjects
        if task.setup == TASK and peer.setup.kind == "peer"
    ]


def _growth(subjects: list[Subject]) -> _Rows:
    by_setup = {subject.setup: subject for subject in subjects}
    pairs = [(by_setup[grown], by_setup[base]) for grown, base in GROWTH if grown in by_setup]
    return [
        {
            "Setup": grown.setup.title,
            "Against": base.setup.title,
            "CPU × (range)": _spread(ratios(grown.cpu_us, base.cpu_us)),
            "MB": f"{grown.resident_mb:.0f} against {base.resident_mb:.0f}",
            "Ready, s": f"{grown.running.ready_s:.1f} against {base.running.ready_s:.1f}",
        }
        for grown, base in pairs
    ]


def _small_calls(subjects: list[Subject]) -> _Rows:
    return [
        {
            "Meanwhile": meanwhile,
            "Calls": len(results.latencies),
            "Median, ms": f"{median(results.latencies) * 1000:.1f}",
            "Worst, ms": f"{max(results.latencies) * 1000:.1f}",
        }
        for s in subjects
        for meanwhile, results in (
            ("nothing", s.small_alone),
            (f"{s.setup.title}s on {s.setup.connections} connections", s.small_beside),
        )
        if results.latencies
    ]


def _stores(subjects: list[Subject]) -> _Rows:
    """Means, since one round can take a store only a few ticks of the CPU clock."""
    return [
        {
            "Setup": subject.setup.title,
            "Connections": connections,
            **{
                f"{store} µs a call": f"{fmean(subject.store_cpu_us[store, connections]):.0f}"
                for store in subject.running.stores
            },
        }
        for subject in subjects
        for connections in (subject.setup.connections, 1)
        if subject.running.stores
    ]


def _stored(subjects: list[Subject]) -> _Rows:
    return [
        {
            "Setup": subject.setup.title,
            "Ledger": f"{subject.bytes_a_call['ledger']:.0f}",
            "Fast state, until it expires": f"{subject.bytes_a_call['fast']:.0f}",
        }
        for subject in subjects
        if subject.bytes_a_call
    ]
