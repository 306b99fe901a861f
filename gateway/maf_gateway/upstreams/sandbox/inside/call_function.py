"""Calls `module.function` with the JSON object on standard input, and prints its result as JSON."""

from __future__ import annotations

import importlib
import json
import os
import sys
from collections.abc import Coroutine


def main() -> None:
    # What the function prints must not mix with its result.
    with os.fdopen(os.dup(1), "w") as output:
        os.dup2(2, 1)
        sys.path.insert(0, "/tmp/tools")
        module, _, name = sys.argv[1].rpartition(".")
        try:
            result = getattr(importlib.import_module(module), name)(**json.load(sys.stdin))
            if isinstance(result, Coroutine):
                import asyncio

                result = asyncio.run(result)
            output.write(json.dumps(result, allow_nan=False))
        except Exception as error:
            sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
