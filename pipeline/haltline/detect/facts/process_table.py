"""Processes by pid or name, in the order in which they were last put there. The oldest are forgotten."""

from itertools import islice

from haltline.detect.facts.bounded import remember
from haltline.detect.facts.processes import Process
from haltline.detect.facts.shelves import Key, Shelf

_MAX_PROCESSES = 384


class ProcessTable:
    """Its older part, which is seldom asked for, can be folded: that takes 15 bytes a key, and a dictionary 110."""

    __slots__ = ("folded", "folded_keys", "open")

    def __init__(self) -> None:
        self.folded_keys = ","
        """Each is followed by a comma."""
        self.folded: list[Process | Shelf] = []
        self.open: dict[Key, Process | Shelf] = {}

    def get(self, key: Key) -> Process | Shelf | None:
        """If the key is there, it is in `open` afterwards."""
        if self.folded and key not in self.open and f",{key}," in self.folded_keys:
            self.unfold()
        return self.open.get(key)

    def put(self, key: Key, process: Process | Shelf) -> None:
        if self.get(key):
            del self.open[key]
        elif len(self.folded) + len(self.open) >= _MAX_PROCESSES:
            self.unfold()
            remember(self.open, key, process, _MAX_PROCESSES, has_taken)
        self.open[key] = process

    def fold(self) -> None:
        """All up to the last that is on a shelf."""
        values = list(self.open.values())
        count = len(values)
        while count and type(values[count - 1]) is not Shelf:
            count -= 1
        if count:
            self.folded_keys += ",".join(map(str, islice(self.open, count))) + ","
            self.folded += values[:count]
            self.open = dict(islice(self.open.items(), count, None))

    def unfold(self) -> None:
        if self.folded:
            keys = [int(key) if key.isdigit() else key for key in self.folded_keys[1:-1].split(",")]
            self.open = dict(zip(keys, self.folded, strict=True)) | self.open
            self.folded_keys, self.folded = ",", []


def has_taken(process: Process | Shelf) -> bool:
    return isinstance(process, Process) and bool(process.tree and process.tree.taken)
