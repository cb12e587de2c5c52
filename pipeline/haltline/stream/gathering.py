"""Letting writes that can wait leave together.

A trip to Kafka costs the client, the broker and the reader about as much as thirty events do, however little it
carries. What is sent in one round of the event loop shares one trip.
"""

import asyncio
from collections import deque

_CROWD_SENDERS, _CROWD_REQUESTS, _CROWD_SECONDS = 8, 16, 0.16


class Gathering:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._seats: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    def seat(self) -> asyncio.Future[None]:
        """Done at the next departure, which is `seconds` after the first seat was taken."""
        loop = asyncio.get_running_loop()
        self._timer = self._timer or loop.call_later(self._seconds, self.depart)
        self._seats.append(loop.create_future())
        return self._seats[-1]

    def depart(self) -> None:
        if self._timer:
            self._timer.cancel()
        seats, self._seats, self._timer = self._seats, [], None
        for seat in seats:
            hurry(seat)


def hurry(seat: asyncio.Future[None] | None) -> None:
    """Let the holder of one seat go now."""
    if seat and not seat.done():
        seat.set_result(None)


class Crowd:
    """Whether many senders are writing often. Only then is there anything to gather: a lone one would only wait."""

    def __init__(self) -> None:
        self._latest: deque[tuple[float, str]] = deque(maxlen=_CROWD_REQUESTS)

    def join(self, sender: str, now: float) -> bool:
        """Count a request, and return whether it is one of a crowd."""
        self._latest.append((now, sender))
        is_often = len(self._latest) == _CROWD_REQUESTS and now - self._latest[0][0] < _CROWD_SECONDS
        return is_often and len({sender for _, sender in self._latest}) >= _CROWD_SENDERS
