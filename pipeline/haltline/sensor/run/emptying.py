"""Telling a file that was emptied from one that was rewritten. Both begin with a truncation; the close shows which."""

import math
import os
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from haltline.model.events import Event
from haltline.sensor.run.calls import checked, libc
from haltline.sensor.run.enforcer import Enforcer

_CLOSE_WRITE = 0x8
_NOTICE = struct.Struct("i12x")
_TIMEOUT_SECONDS = 1.0


@dataclass(slots=True)
class _Truncated:
    fd: int
    event: Event
    counted: bool
    due: float


class Truncations:
    def __init__(self, enforcer: Enforcer) -> None:
        self.fd = checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        self.uncounted = 0
        """How many of the files that are still open will count toward a limit once they are reported."""
        self._enforcer = enforcer
        self._open: dict[int, _Truncated] = {}

    def follow(self, fd: int, event: Event, *, counted: bool) -> None:
        """Report `event`, with the file's size, once the file is closed. Takes over `fd`, an `O_PATH` descriptor."""
        watch = libc.inotify_add_watch(self.fd, b"/proc/self/fd/%d" % fd, _CLOSE_WRITE)
        if watch in self._open:
            os.close(fd)
            return
        self._open[watch if watch >= 0 else -fd] = _Truncated(fd, event, counted, time.monotonic() + _TIMEOUT_SECONDS)
        self.uncounted += counted

    def read(self) -> None:
        with suppress(BlockingIOError):
            for (watch,) in _NOTICE.iter_unpack(os.read(self.fd, 4096 * _NOTICE.size)):
                if watch >= 0 and watch in self._open:
                    self._report(watch)

    def tick(self, now: float) -> None:
        for watch in [watch for watch, truncated in self._open.items() if truncated.due <= now]:
            self._report(watch, is_open=now < math.inf)

    def due(self) -> float | None:
        return next((truncated.due for truncated in self._open.values()), None)

    def close(self) -> None:
        self.tick(math.inf)
        os.close(self.fd)

    def _report(self, watch: int, *, is_open: bool = False) -> None:
        """A program may open all its outputs before it fills them, so those count as rewritten and not as emptied."""
        truncated = self._open.pop(watch)
        libc.inotify_rm_watch(self.fd, watch)
        size = os.fstat(truncated.fd).st_size
        unfilled = is_open and truncated.counted and not size
        self._enforcer.report(truncated.event | ({} if unfilled else {"bytes": size}))
        self.uncounted -= truncated.counted
        os.close(truncated.fd)
