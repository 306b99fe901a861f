"""`make fuzz`: each target in turn, in a process with a cap on time and memory."""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
import uvloop

from testbed.fuzz.choices import Choices
from testbed.fuzz.harness import HANG_S, Harness
from testbed.fuzz.targets import TARGETS

MEMORY_MB = 1024


def _passes(target: str, seconds: int, folder: Path) -> bool:
    corpus, findings = folder / "corpus" / target, folder / "findings"
    for made in (corpus, findings):
        made.mkdir(parents=True, exist_ok=True)
    flags = (
        *(f"-max_total_time={seconds}", f"-timeout={2 * HANG_S}", f"-rss_limit_mb={MEMORY_MB}"),
        *("-max_len=128", "-len_control=0", "-print_final_stats=1", "-report_slow_units=600"),
        f"-artifact_prefix={findings / target}-",
    )
    with TemporaryDirectory() as scratch:
        module = ("-m", "testbed.fuzz.guided", target, scratch, str(findings))
        done = subprocess.run(
            [sys.executable, *module, *flags, str(corpus)], capture_output=True, text=True
        )
    tried = re.search(r"number_of_executed_units: ([0-9]+)", done.stderr)
    print(f"{target}: {tried[1] if tried else 'no'} inputs", flush=True)
    print(done.stdout + (done.stderr[-2000:] if done.returncode else ""), end="", flush=True)
    return not (done.returncode or done.stdout)


async def _replay(file: Path) -> None:
    with TemporaryDirectory() as scratch:
        async with Harness(Path(scratch)).serving() as harness:
            await TARGETS[file.name.partition("-")[0]](harness, Choices(file.read_bytes()))  # noqa: ASYNC240


def main(
    targets: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    seconds: Annotated[int, typer.Option(min=1, help="For each target.")] = 120,
    folder: Annotated[Path, typer.Option(help="For the corpus and findings.")] = Path(
        ".tools/fuzz"
    ),
    replay: Annotated[Path | None, typer.Option(help="Run one finding again.")] = None,
) -> None:
    if replay:
        uvloop.run(_replay(replay))
        return
    if unknown := set(targets or ()) - TARGETS.keys():
        raise typer.BadParameter(f"{min(unknown)}; choose from: {', '.join(TARGETS)}")
    verdicts = [_passes(target, seconds, folder) for target in targets or TARGETS]
    raise typer.Exit(int(not all(verdicts)))


if __name__ == "__main__":
    typer.run(main)
