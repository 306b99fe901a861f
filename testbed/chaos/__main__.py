"""python -m testbed.chaos [--writes N] [--seed N] [--without-claim]"""

from __future__ import annotations

import argparse
import sys

import uvloop

from testbed.chaos.run import run_chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--without-claim", action="store_true", help="this run must fail")
    options = parser.parse_args()
    report = uvloop.run(run_chaos(options.writes, options.seed, claim=not options.without_claim))
    for title, counts in report._asdict().items():
        print(f"{title}: " + ", ".join(f"{name} {count}" for name, count in counts.items()))
    sys.exit(any(report.violations.values()))


main()
