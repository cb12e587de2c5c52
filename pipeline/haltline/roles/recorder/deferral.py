"""Puts off inserts into the embedded store while nobody reads it. Kafka keeps the records meanwhile.

An insert costs as much as five thousand of its rows, and on a laptop the agent's own work needs that processor. Every
read of the embedded store passes through the recorder, so it can have the insert done first, and see no difference.
"""

import asyncio
import math
import time
from contextlib import suppress

_LONGEST_SECONDS = 5.0
_UNREAD_SECONDS = 10.0
"""After this long with no read, the next is not expected."""
_READ_WAITS_SECONDS = 2.0


class Deferral:
    def __init__(self) -> None:
        self._read_at = -math.inf
        self._until = 0.0
        self._stored = asyncio.Event()
        self._stored.set()

    def goes_on(self) -> bool:
        """Whether an insert that is due may wait. Call `end` once it is done."""
        now = time.monotonic()
        if now - self._read_at < _UNREAD_SECONDS:
            return False
        if self._stored.is_set():
            self._stored.clear()
            self._until = now + _LONGEST_SECONDS
        return now < self._until

    def end(self) -> None:
        self._stored.set()

    async def before_read(self) -> None:
        self._read_at = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(_READ_WAITS_SECONDS):
                await self._stored.wait()
