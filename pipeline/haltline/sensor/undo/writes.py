"""Noting what the session left at a path once it has finished with it, so that later work can be told apart."""

import fcntl
import os
import signal
import stat
import time
from contextlib import suppress
from dataclasses import dataclass

from haltline.sensor.undo.contents import READ, fingerprint, status_of, version_of
from haltline.sensor.undo.journal import PENDING, Journal

_MAX_WATCHED = 2000
_UNCHANGED_SECONDS = 2
"""A call that has changed nothing by now, and holds nothing open, never will."""
_OVERLAP_SECONDS = 0.2
"""When calls on one path overlap, the first one's change says nothing of whether the second has run."""


@dataclass(slots=True)
class _Write:
    before: tuple[int, int, int] | None
    began: float
    look_at: float


class PendingWrites:
    """`close` is not a held call, so this polls. What it cannot follow stays pending until the session ends."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._watched: dict[bytes, _Write] = {}

    def expect(self, path: bytes) -> None:
        self._journal.note_change(path, PENDING)
        now = time.monotonic()
        overlaps = self._watched.pop(path, None) is not None
        if len(self._watched) < _MAX_WATCHED:
            self._watched[path] = _Write(version_of(status_of(path)), now, now + overlaps * _OVERLAP_SECONDS)

    def poll_latest(self) -> None:
        """By its next call, a process has usually closed the last file."""
        if self._watched:
            path = next(reversed(self._watched))
            self._poll(path, self._watched[path], time.monotonic())

    def poll(self) -> None:
        now = time.monotonic()
        for path, write in list(self._watched.items()):
            self._poll(path, write, now)

    def finish(self) -> None:
        """No process of the session is left."""
        for path in self._journal.pending():
            with suppress(OSError):
                self._journal.settle(path, fingerprint(path))

    def _poll(self, path: bytes, write: _Write, now: float) -> None:
        if now < write.look_at:
            return
        try:
            status, age = status_of(path), now - write.began
            has_run = version_of(status) != write.before or age > _UNCHANGED_SECONDS
            if not has_run or (status and stat.S_ISREG(status.st_mode) and _is_open_for_writing(path)):
                write.look_at = now + min(age / 10, 0.5)
                return
            self._journal.settle(path, fingerprint(path))
        except OSError:
            pass
        del self._watched[path]


def _is_open_for_writing(path: bytes) -> bool:
    """The kernel refuses a read lease on a file that anyone has open, or mapped, for writing."""
    file = os.open(path, READ)
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a broken lease would send SIGIO, which kills
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(file)
    return False
