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
            function, arguments = (
                getattr(importlib.import_module(module), name),
                json.load(sys.stdin),
            )
            # To JSON Schema, 2.0 is an integer.
            whole = [key for key in arguments if function.__annotations__.get(key) in (int, "int")]
            result = function(**arguments | {key: int(arguments[key]) for key in whole})
            if isinstance(result, Coroutine):
                import asyncio

                result = asyncio.run(result)
            output.write(json.dumps(result, allow_nan=False))
        except Exception as error:
            sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
