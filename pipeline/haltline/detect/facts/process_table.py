"""Processes by pid or name, in the order in which they were last put there. The oldest are forgotten."""

from itertools import islice

from haltline.detect.facts.bounded import remember
from haltline.detect.facts.process_rows import CompressedTrees, Key
from haltline.detect.facts.processes import TrackedProcess

_MAX_PROCESSES = 384


class ProcessTable:
    """Its older keys are seldom asked for, and can be compacted into one string: 15 bytes each instead of 110."""

    __slots__ = ("compact_keys", "compact_values", "open")

    def __init__(self) -> None:
        self.compact_keys = ","
        """Each is followed by a comma."""
        self.compact_values: list[TrackedProcess | CompressedTrees] = []
        self.open: dict[Key, TrackedProcess | CompressedTrees] = {}

    def get(self, key: Key) -> TrackedProcess | CompressedTrees | None:
        """If the key is there, it is in `open` afterwards."""
        if self.compact_values and key not in self.open and f",{key}," in self.compact_keys:
            self.expand()
        return self.open.get(key)

    def put(self, key: Key, process: TrackedProcess | CompressedTrees) -> None:
        if self.get(key):
            del self.open[key]
        elif len(self.compact_values) + len(self.open) >= _MAX_PROCESSES:
            self.expand()
            remember(self.open, key, process, _MAX_PROCESSES, has_taken)
        self.open[key] = process

    def compact(self) -> None:
        """Compact every key up to the last one whose process is compressed."""
        values = list(self.open.values())
        count = len(values)
        while count and type(values[count - 1]) is not CompressedTrees:
            count -= 1
        if count:
            self.compact_keys += ",".join(map(str, islice(self.open, count))) + ","
            self.compact_values += values[:count]
            self.open = dict(islice(self.open.items(), count, None))

    def expand(self) -> None:
        if self.compact_values:
            keys = [int(key) if key.isdigit() else key for key in self.compact_keys[1:-1].split(",")]
            self.open = dict(zip(keys, self.compact_values, strict=True)) | self.open
            self.compact_keys, self.compact_values = ",", []


def has_taken(process: TrackedProcess | CompressedTrees) -> bool:
    return isinstance(process, TrackedProcess) and bool(process.tree and process.tree.taken)
