"""Events on their way from the tracer's thread to the sender's, and whether a kill stands."""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import orjson

from haltline.model.events import Event
from haltline.sensor.run.holds import HeldCall

SENSOR = "haltline-run"
_BACKLOG_BYTES = 8 * 2**20
_BATCH_BYTES = 2**19
_BURST_EVENTS = 500
"""This many do not linger, so that the server keeps up with a burst and the end need not wait for it."""
_PROMPT_SECONDS, _ROUTINE_SECONDS, _HEARTBEAT_SECONDS = 0.025, 0.5, 5.0
"""The linger of events that the engine may join with another sensor's, of all others, and of none."""


class Queued(NamedTuple):
    seq: int
    line: bytes
    question: HeldCall | None


class Outbox:
    def __init__(self) -> None:
        self.changed = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        """Readable when a waiting call may have become free to go, or a routine one may no longer be."""
        self.halted = False
        """A kill or a freeze stands: the engine said so, or has yet to judge the event at which the runner did."""
        self.away_since: float | None = None
        self.missed = 0
        self._lock = threading.RLock()
        self._due, self._removed = threading.Condition(self._lock), threading.Condition(self._lock)
        self._queue: deque[Queued] = deque()
        self._bytes = self._seq = self._halt_seq = self._taken_seq = 0
        self._linger = _HEARTBEAT_SECONDS
        self._taken_at = 0.0
        self._ended = False

    @property
    def full(self) -> bool:
        return self._bytes > _BACKLOG_BYTES

    def emit(self, event: Event, time_us: int | None = None, question: HeldCall | None = None) -> str:
        """Return the event's id. The engine's answer to a `question` is written into it."""
        with self._lock:
            self._seq = seq = self._seq + 1
            event_id = f"run-{seq}"
            stamp = {"sensor": SENSOR, "id": event_id, "time": time_us or time.time_ns() // 1000, "sensor_seq": seq}
            line = b"%s\n" % orjson.dumps(stamp | event)
            self._queue.append(Queued(seq, line, question))
            self._bytes += len(line)
            if "outcome" in event or self._bytes > _BATCH_BYTES or seq - self._taken_seq >= _BURST_EVENTS:
                self._within(0)
            elif event["type"] in ("network", "dns") or event.get("op") == "read":
                self._within(_PROMPT_SECONDS)
            else:
                self._within(_ROUTINE_SECONDS)
            return event_id

    def halt(self) -> None:
        """The last event drew a kill. Only the engine's answer to it can let the command go on."""
        with self._lock:
            self.halted, self._halt_seq = True, self._seq + 1
            self.emit({"type": "heartbeat"})  # the event itself may be on its way already
            self._within(0)
        self.notify()

    def end(self) -> None:
        with self._lock:
            self.emit({"type": "session.end"})
            self._ended = True

    def away_for(self, seconds: float) -> bool:
        since = self.away_since
        return since is not None and time.monotonic() - since >= seconds

    def miss(self) -> None:
        """Something happened that we could not record. The number that is skipped shows as a gap in the session."""
        with self._lock:
            self._seq += 1
            self.missed += 1

    def send_now(self) -> None:
        with self._lock:
            self._within(0)

    def next_batch(self) -> list[Queued]:
        """Wait until a request is due. Its events stay queued until they are removed; there are none after `end`.

        The engine answers the last event of a request, so a batch ends at a question.
        """
        with self._lock:
            while (left := self._taken_at + self._linger - time.monotonic()) > 0:
                self._due.wait(left)
            if not self._queue and not self._ended:
                self.emit({"type": "heartbeat"})
            batch, size = [], 0
            for queued in self._queue:
                batch.append(queued)
                size += len(queued.line)
                if size > _BATCH_BYTES or (queued.question and not queued.question.resolved):
                    break
            self._taken_at, self._taken_seq = time.monotonic(), self._seq
            self._linger = 0 if len(batch) < len(self._queue) else _HEARTBEAT_SECONDS
            return batch

    def acknowledge(self, batch: list[Queued], halt: bool) -> None:
        """The engine has judged `batch`."""
        with self._lock:
            self.away_since = None
            self.halted = halt or batch[-1].seq < self._halt_seq
            if self.halted:  # only a new answer can lift it
                self._within(_ROUTINE_SECONDS)
            self.remove(batch)

    def remove(self, batch: list[Queued]) -> None:
        with self._lock:
            while batch and self._queue and self._queue[0].seq <= batch[-1].seq:
                self._bytes -= len(self._queue.popleft().line)
            self._removed.notify_all()
        self.notify()

    def notify(self) -> None:
        os.eventfd_write(self.changed, 1)

    def clear_changed(self) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self.changed)

    def flush(self, timeout: float) -> None:
        """Wait until the queue is empty, or has not shrunk for `timeout` seconds."""
        with self._lock:
            while self._queue:
                self._within(0)
                if not self._removed.wait(timeout):
                    return

    def unsent(self) -> list[Queued]:
        with self._lock:
            return list(self._queue)

    def _within(self, linger: float) -> None:
        if linger < self._linger:
            self._linger = linger
            self._due.notify()
