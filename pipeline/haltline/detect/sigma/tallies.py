"""One group's events in a count, distinct count, sum or average, kept in time order whatever order they came in."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from haltline.detect.evidence import bounded
from haltline.detect.sigma.rules import Correlation

MAX_DISTINCT = 2000
_MAX_ROWS = 1024
_MAX_ID_BYTES = 40_000
_ROW_BYTES = 48


@dataclass(slots=True)
class Tally:
    """Rows as parallel lists. A row is one event, until the tally is full and neighbours are merged."""

    times: list[int] = field(default_factory=list)
    events: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    """A number to add up, or the hash of a value to tell apart."""
    ids: list[list[str]] = field(default_factory=list)
    id_bytes: int = 0
    ceiling: float = 0
    """No window's count or sum is above this, which spares adding one up for most events."""
    latest: int = 0
    """The time of the row that arrived last."""
    closing: dict[str, Any] | None = None
    """Where the result waits for the window's end: when that is, and the hit to report then."""

    @property
    def size(self) -> int:
        return len(self.times) * _ROW_BYTES + self.id_bytes + (len(repr(self.closing)) if self.closing else 0)

    def add(self, correlation: Correlation, time_us: int, value: float, ids: list[str]) -> bool:
        """Return whether something that could still count had to be forgotten."""
        limit = _MAX_ROWS
        if correlation.type == "value_count":
            limit = max(limit, 2 * int(max(correlation.bounds.values())))
        lost = len(self.times) >= limit and self._make_room(correlation, time_us, limit * 3 // 4)
        at = bisect_right(self.times, time_us)
        self.times.insert(at, time_us)
        self.events.insert(at, 1)
        self.values.insert(at, value)
        self.ids.insert(at, ids)
        self.latest = time_us
        self.ceiling += 1 if correlation.type == "value_count" else abs(value)
        self.id_bytes += _bytes(ids)
        if self.id_bytes > _MAX_ID_BYTES:
            self._forget_ids()
        return lost

    def tipped(self, correlation: Correlation, time_us: int) -> slice | None:
        """The rows of a window around `time_us` that meets the condition, if there is one."""
        times, span = self.times, correlation.span_us
        if correlation.type != "value_avg":
            if not correlation.holds(self.ceiling):
                return None
            reach = slice(bisect_left(times, time_us - span), bisect_right(times, time_us + span))
            if not correlation.holds(self.measure(correlation, reach)):
                return None
        windows = self._windows(time_us, span, every=correlation.type == "value_avg")
        return next((rows for rows in windows if correlation.holds(self.measure(correlation, rows))), None)

    def measure(self, correlation: Correlation, rows: slice) -> float:
        if correlation.type == "value_count":
            return len(set(self.values[rows]))
        total = sum(self.values[rows])
        return total / sum(self.events[rows]) if correlation.type == "value_avg" else total

    def take(self, correlation: Correlation, rows: slice) -> tuple[dict[str, Any], list[str]]:
        """Remove `rows`, so that counting starts again. Return what they came to, and the events behind it."""
        total = self.measure(correlation, rows)
        figures = {"total": total, "count": total if correlation.type == "value_count" else sum(self.events[rows])}
        evidence = bounded(each for ids in self.ids[rows] for each in ids)
        self._keep(correlation, [*range(rows.start), *range(rows.stop, len(self.times))])
        return figures, evidence

    def _windows(self, time_us: int, span: int, every: bool) -> Iterator[slice]:
        """Windows that hold `time_us`: one ends there and, if it came late, one at each later row within the span."""
        times = self.times
        last = bisect_right(times, time_us + span)
        for end in range(bisect_right(times, time_us), last + 1):
            start = bisect_left(times, times[end - 1] - span)
            within_next = end < last and (
                times[end] == times[end - 1] or (not every and times[end] - span <= times[start])
            )
            if not within_next:
                yield slice(start, end)

    def _make_room(self, correlation: Correlation, time_us: int, wanted: int) -> bool:
        """Rows go only for lack of room, never because of what a clock says: one wild time must not empty a window."""
        span, times = correlation.span_us, self.times

        def distance(row: int) -> int:
            return min(abs(times[row] - time_us), abs(times[row] - self.latest))

        rows = range(len(times))
        stale = sorted((row for row in rows if distance(row) > span), key=distance, reverse=True)[: len(times) - wanted]
        self._keep(correlation, sorted(set(rows).difference(stale)))
        if len(self.times) <= wanted:
            return False
        if correlation.type == "value_count":
            newest = sorted({value: row for row, value in enumerate(self.values)}.values())
            self._keep(correlation, newest[-wanted:])
            return len(newest) > wanted
        self._merge(correlation, len(self.times) - wanted)
        return False

    def _merge(self, correlation: Correlation, count: int) -> None:
        """Merge the rows that are closest in time into the one before, so that they leave the window no later."""
        times, events = self.times, self.events
        by_error = sorted(
            range(1, len(times)), key=lambda row: (times[row] - times[row - 1] + 1) * (events[row] + events[row - 1])
        )
        merged: set[int] = set()
        for row in by_error:
            if len(merged) < count and row - 1 not in merged and row + 1 not in merged:
                events[row - 1] += events[row]
                self.values[row - 1] += self.values[row]
                merged.add(row)
        self._keep(correlation, [row for row in range(len(times)) if row not in merged])

    def _forget_ids(self) -> None:
        for row, ids in enumerate(self.ids):
            if self.id_bytes <= _MAX_ID_BYTES // 2:
                return
            self.id_bytes -= _bytes(ids)
            self.ids[row] = []

    def _keep(self, correlation: Correlation, rows: list[int]) -> None:
        self.times, self.events = [self.times[row] for row in rows], [self.events[row] for row in rows]
        self.values, self.ids = [self.values[row] for row in rows], [self.ids[row] for row in rows]
        self.id_bytes = sum(map(_bytes, self.ids))
        self.ceiling = len(rows) if correlation.type == "value_count" else sum(map(abs, self.values))


def _bytes(ids: list[str]) -> int:
    return len("".join(ids).encode()) + 3 * len(ids)
