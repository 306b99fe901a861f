"""One contender's process. It reads a number of runs from each line, and prints what they cost.

python -m benchmarks.kernel.worker CONTENDER http|in-process
"""

from __future__ import annotations

import asyncio
import importlib
import itertools
import json
import os
import sys
import time
from importlib.metadata import version

from benchmarks.kernel import work


async def main(contender: str, model: str) -> None:
    module = importlib.import_module(f"benchmarks.kernel.with_{contender}")
    url, token = os.environ["MAF_GATEWAY_URL"], os.environ["MAF_TOKEN"]
    numbers = itertools.count()
    async with module.start(work.Setting(url, token, model == "in-process")) as ask:
        print(json.dumps({name: version(name) for name in module.PACKAGES}), flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            # The process's clock counts user and system time, in all of its threads.
            wrong, before = [], time.process_time()
            for number in itertools.islice(numbers, int(line)):
                if (answer := await ask(work.question(number))) != work.right_answer(number):
                    wrong.append(answer)
            print(json.dumps({"cpu_s": time.process_time() - before, "wrong": wrong}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
