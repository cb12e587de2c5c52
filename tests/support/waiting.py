"""Waiting for something to become true, instead of sleeping."""

import asyncio
import inspect
import time

PATIENCE = 120
_LONGEST_PAUSE_SECONDS = 0.25


def eventually(probe, what="the condition", timeout=PATIENCE):
    """Call `probe` until it returns something true, and return that."""
    asked = time.monotonic()
    deadline, pause = asked + timeout, 0.01
    while not (result := probe()):
        now = time.monotonic()
        assert now < deadline, f"gave up waiting for {what} after {timeout} s"
        # Most things are soon true. A costly probe, such as a query, takes the CPU from the work that it waits for.
        time.sleep(min(max(pause, 4 * (now - asked)), _LONGEST_PAUSE_SECONDS))
        asked, pause = time.monotonic(), min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
    return result


async def eventually_async(probe, what="the condition", timeout=PATIENCE):
    """`eventually` inside an event loop. `probe` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        result = probe()
        if result := (await result if inspect.isawaitable(result) else result):
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what} after {timeout} s"
        await asyncio.sleep(0.02)
