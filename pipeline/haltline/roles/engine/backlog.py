"""Entries that have been read and not yet judged, and whose turn it is.

Order matters only within a session, so sessions take turns, and one with only a few entries goes first. A flood then
delays nobody but its sender.
"""

from collections import OrderedDict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from haltline.detect.core import Ruleset

_FEW_LINES = 8
_TURNS_IN_A_ROUND = 32  # a turn with many entries lasts as long as ten or twenty with few


class InputPosition(NamedTuple):
    """The start of a Kafka record in its partition."""

    offset: int
    config: str
    """The rules and policy in force there."""
    read_bytes: int
    """How much its owner had read before it."""


@dataclass(slots=True)
class Share:
    """One session's lines of one Kafka record, each with the rules that judge it and their version."""

    place: InputPosition
    lines: deque[tuple[bytes, Ruleset, str]] = field(default_factory=deque)
    size: int = 0
    begun: bool = False


class Backlog:
    def __init__(self) -> None:
        self.size = 0
        """In bytes."""
        self._shares: dict[str, deque[Share]] = {}
        self._light: OrderedDict[str, None] = OrderedDict()
        self._heavy: OrderedDict[str, None] = OrderedDict()
        self._turns = 0

    def __bool__(self) -> bool:
        return bool(self._shares)

    def add(self, uid: str, share: Share) -> None:
        self.size += share.size
        if uid in self._shares:
            self._shares[uid].append(share)
        else:
            self._shares[uid] = deque([share])
            self._queue(uid)

    def next_session(self) -> str | None:
        """Whose turn it is. One of each round goes to those with many entries, so that none starves."""
        if not self._shares:
            return None
        self._turns += 1
        is_light = self._light and (self._turns % _TURNS_IN_A_ROUND or not self._heavy)
        uid, _ = (self._light if is_light else self._heavy).popitem(last=False)
        self._queue(uid)
        return uid

    def first(self, uid: str) -> Share | None:
        return shares[0] if (shares := self._shares.get(uid)) else None

    def finish(self, uid: str) -> None:
        """Drop the session's first share."""
        shares = self._shares[uid]
        self.size -= shares.popleft().size
        if not shares:
            del self._shares[uid]
            self._light.pop(uid, None)
            self._heavy.pop(uid, None)

    def places(self) -> Iterator[InputPosition]:
        """Where each session's waiting entries begin."""
        return (shares[0].place for shares in self._shares.values())

    def _queue(self, uid: str) -> None:
        lines = sum(len(share.lines) for share in islice(self._shares[uid], _FEW_LINES + 1))
        (self._light if lines <= _FEW_LINES else self._heavy)[uid] = None
