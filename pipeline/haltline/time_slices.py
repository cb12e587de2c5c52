"""Sharing an event loop between long work and what must not wait.

A `sleep(0)` now and then is not enough: a message takes about ten rounds of the loop to get from Kafka's socket to its
reader, and in each it would wait for a turn of every long work. So long work goes on one turn at a time, and only once
the loop has had nothing else to do.
"""

import asyncio
from collections import deque
from time import perf_counter
from weakref import WeakKeyDictionary

_TURN_SECONDS, _LONGEST_TURN_SECONDS = 0.0006, 0.002
_LONGEST_WAIT_SECONDS, _MOST_ROUNDS = 0.005, 40
_IDLE_ROUNDS = 3


class _Turns:
    def __init__(self) -> None:
        self.others_seconds = 0.0
        """How long the loop's other work took before the latest turn."""
        self._queue: deque[asyncio.Future[None]] = deque()
        self._calling: asyncio.Task[None] | None = None
        self._quickest_round = 1.0

    def join(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        self._queue.append(loop.create_future())
        self._calling = self._calling or loop.create_task(self._call_each())
        return self._queue[-1]

    async def _call_each(self) -> None:
        try:
            while self._queue:
                await self._lull()
                while self._queue and self._queue[0].done():
                    self._queue.popleft()
                if self._queue:
                    self._queue.popleft().set_result(None)
                    await asyncio.sleep(0)  # its turn
        finally:
            self._calling = None

    async def _lull(self) -> None:
        began = before = perf_counter()
        idle = 0
        for _ in range(_MOST_ROUNDS):
            await asyncio.sleep(0)
            now = perf_counter()
            self._quickest_round = min(self._quickest_round, now - before)
            idle, before = idle + 1 if now - before < 4 * self._quickest_round else 0, now
            if idle == _IDLE_ROUNDS or now - began > _LONGEST_WAIT_SECONDS:
                break
        self.others_seconds = before - began


_TURNS: WeakKeyDictionary[asyncio.AbstractEventLoop, _Turns] = WeakKeyDictionary()


class TimeSlice:
    """For a long loop: `if pace.is_due(): await pace.give_way()`. Its first turn begins at once."""

    def __init__(self) -> None:
        self._until = perf_counter() + _TURN_SECONDS
        self._turn: asyncio.Future[None] | None = None
        self._hurried = False

    def is_due(self) -> bool:
        return perf_counter() > self._until

    async def yield_to_others(self) -> None:
        loop = asyncio.get_running_loop()
        turns = _TURNS.get(loop) or _TURNS.setdefault(loop, _Turns())
        self._turn, self._hurried = turns.join(), False
        await self._turn
        # On a busy loop, long work still gets a good share of the time.
        earned = 0 if self._hurried else min(1.5 * turns.others_seconds, _LONGEST_TURN_SECONDS)
        self._until = perf_counter() + max(_TURN_SECONDS, earned)

    def hurry(self) -> None:
        """If this work is waiting, give it a short turn now: it has been handed something that may be urgent."""
        self._hurried = True
        if self._turn and not self._turn.done():
            self._turn.set_result(None)


async def sleep_to_multiple(seconds: float) -> None:
    """All who sleep to a multiple of the same period wake together, so their writes share one request to Kafka."""
    await asyncio.sleep(seconds - asyncio.get_running_loop().time() % seconds)
