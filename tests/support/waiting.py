"""Waiting for something to become true, instead of sleeping."""

import asyncio
import inspect
import time

PATIENCE = 120


def eventually(probe, what="the condition", timeout=PATIENCE):
    """Call `probe` until it returns something true, and return that."""
    deadline, pause = time.monotonic() + timeout, 0.01
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.3, 0.1)  # most things are soon true, and asking often slows down the rest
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
