"""Processes as rows of JSON values: for a checkpoint, and to keep those that are long idle in a tenth of the memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

import orjson
from backports import zstd

from haltline.detect.facts.bounded import pack, unpack
from haltline.detect.facts.processes import Process, Tree

Key = int | str
Slot = tuple[int, Key, Process]
"""A table's number, a key in it, and the process there."""

_PROCESS_FIELDS = list(Process.__dataclass_fields__)
_TREE, _NAMED, _ALLOWED = map(_PROCESS_FIELDS.index, ("tree", "named", "allowed"))
_process_row, _tree_row = attrgetter(*_PROCESS_FIELDS), attrgetter(*Tree.__dataclass_fields__)


def to_rows(processes: Iterable[Process]) -> dict[str, Any]:
    rows = _sharing_rows(processes)
    return rows | {"trees": list(map(_copied, rows["trees"]))}


def _sharing_rows(processes: Iterable[Process]) -> dict[str, Any]:
    """They change when their trees do."""
    trees: dict[Tree, int] = {}
    rows = []
    for process in processes:
        row = list(_process_row(process))
        row[_TREE] = trees.setdefault(process.tree, len(trees)) if process.tree else None
        row[_NAMED] = pack(sorted(process.named)) if process.named else ""
        row[_ALLOWED] = pack(sorted(process.allowed)) if process.allowed else ""
        rows.append(row)
    return {"trees": list(map(_tree_row, trees)), "processes": rows}


def from_rows(rows: dict[str, Any]) -> list[Process]:
    trees = [Tree(*_copied(row)) for row in rows["trees"]]
    processes = []
    for row in map(list, rows["processes"]):
        row[_TREE] = None if row[_TREE] is None else trees[row[_TREE]]
        row[_NAMED], row[_ALLOWED] = frozenset(unpack(row[_NAMED])), frozenset(unpack(row[_ALLOWED]))
        processes.append(Process(*row))
    return processes


def _copied(row: Iterable[Any]) -> list[Any]:
    return [value.copy() if type(value) is list or type(value) is dict else value for value in row]


@dataclass(frozen=True, slots=True, eq=False)
class Shelf:
    """Whole trees, compressed. It stands in the tables wherever one of their processes did."""

    data: bytes

    @classmethod
    def of(cls, slots: list[Slot]) -> Self:
        numbers: dict[Process, int] = {}
        places = [(table, key, numbers.setdefault(process, len(numbers))) for table, key, process in slots]
        return cls(zstd.compress(orjson.dumps([places, _sharing_rows(numbers)]), 1))

    def slots(self) -> list[Slot]:
        places, rows = orjson.loads(zstd.decompress(self.data))
        processes = from_rows(rows)
        return [(table, key, processes[number]) for table, key, number in places]
