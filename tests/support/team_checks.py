"""Custom checks as a team might write them, well and badly."""

import asyncio
import sys
import threading
import time
from contextlib import suppress

asked = []
release = threading.Event()
NOT_CALLABLE = 7


def plain(call):
    asked.append(call)
    return {"decision": "deny" if "forbidden" in str(call) else "allow"}


async def asynchronous(call):
    return plain(call)


def tampers(call):
    call["arguments"]["n"] = "changed"
    return {"decision": "allow"}


def raises(call):
    raise ValueError(f"planted text: {call}")


def exits(_):
    sys.exit(1)


async def exits_later(_):
    sys.exit(1)


def stops(_):
    return next(iter(()))


def says_nothing(_):
    return None


def hangs(_):
    release.wait(20)


async def blocks_the_loop(_):
    time.sleep(0.3)
    return {"decision": "allow"}


async def ignores_its_timeout(_):
    with suppress(asyncio.CancelledError):
        await asyncio.sleep(20)
    return {"decision": "allow"}


async def cancels_itself(_):
    raise asyncio.CancelledError


async def cancels_its_task(_):
    asyncio.current_task().cancel()
    return {"decision": "allow"}


class Abort(BaseException):
    pass


async def aborts(_):
    raise Abort


async def interrupts(_):
    raise KeyboardInterrupt


def gives_half_a_character(_):
    return {"decision": "allow", "reason": "\ud800"}
