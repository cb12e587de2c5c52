"""The entries that have been read and not yet judged, and the order in which their sessions are served.

Order matters only within a session, so sessions are served round-robin, and one with only a few entries goes first.
A flood then delays nobody but its sender.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from haltline.detect.core import Ruleset

_FEW_LINES = 8
_SLICES_IN_A_ROUND = 32  # a time slice with many entries lasts as long as ten or twenty with few


class InputPosition(NamedTuple):
    """The start of a Kafka record in its partition."""

    offset: int
    config: str
    """The rules and policy in force there."""
    read_bytes: int
    """How much its owner had read before it."""


@dataclass(slots=True)
class PendingEntries:
    """One session's lines of one Kafka record, each with the rules that judge it and their version."""

    position: InputPosition
    lines: deque[tuple[bytes, Ruleset, str]] = field(default_factory=deque)
    size: int = 0
    begun: bool = False


class Backlog:
    def __init__(self) -> None:
        self.size = 0
        """In bytes."""
        self._pending: dict[str, deque[PendingEntries]] = {}
        self._light: OrderedDict[str, None] = OrderedDict()
        self._heavy: OrderedDict[str, None] = OrderedDict()
        self._slices = 0

    def __bool__(self) -> bool:
        return bool(self._pending)

    def add(self, uid: str, pending: PendingEntries) -> None:
        self.size += pending.size
        if uid in self._pending:
            self._pending[uid].append(pending)
        else:
            self._pending[uid] = deque([pending])
            self._queue(uid)

    def next_session(self) -> str | None:
        """The session to judge next. Once in each round it is one with many entries, so that none starves."""
        if not self._pending:
            return None
        self._slices += 1
        is_light = self._light and (self._slices % _SLICES_IN_A_ROUND or not self._heavy)
        uid, _ = (self._light if is_light else self._heavy).popitem(last=False)
        self._queue(uid)
        return uid

    def first(self, uid: str) -> PendingEntries | None:
        return queue[0] if (queue := self._pending.get(uid)) else None

    def finish(self, uid: str) -> None:
        """Drop the session's oldest pending entries."""
        queue = self._pending[uid]
        self.size -= queue.popleft().size
        if not queue:
            del self._pending[uid]
            self._light.pop(uid, None)
            self._heavy.pop(uid, None)

    def positions(self) -> Iterator[InputPosition]:
        """Where each session's waiting entries begin."""
        return (queue[0].position for queue in self._pending.values())

    def _queue(self, uid: str) -> None:
        lines = sum(len(pending.lines) for pending in islice(self._pending[uid], _FEW_LINES + 1))
        (self._light if lines <= _FEW_LINES else self._heavy)[uid] = None
