"""Ancestry: which command an event comes from."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import orjson

from haltline.bounded import mark, remember
from haltline.detect.facts.process_rows import CompressedTrees, Key, Slot, from_rows, to_rows
from haltline.detect.facts.processes import ProcessTree, TrackedProcess
from haltline.detect.shell.programs.tools import AGENT_PROGRAMS, AGENT_RUNTIMES
from haltline.detect.shell.programs.wrappers import SHELLS
from haltline.detect.shell.values import program_name
from haltline.model.events import Event

TREES_PER_BLOCK = 16

_MAX_PROCESSES = 384
_KEPT_UNCOMPRESSED = 4


_Table = dict[Key, TrackedProcess | CompressedTrees]
"""Processes by pid or name, in the order in which they were last put there. The oldest are forgotten."""


class Ancestry:
    """The sandbox's reports and outside sensors' are kept apart, so that the first cannot rewrite the second."""

    def __init__(self) -> None:
        self._tables: tuple[_Table, _Table] = {}, {}

    def get(self, key: Key | None, trusted: bool) -> TrackedProcess | None:
        found = None if key is None else self._tables[trusted].get(key) or self._tables[not trusted].get(key)
        if isinstance(found, CompressedTrees):
            self._decompress(found)
            return self.get(key, trusted)
        return found

    def by_call(self, event: Event, trusted: bool) -> TrackedProcess | None:
        return self.get(_call_key(event["call_id"]), trusted) if event.get("call_id") else None

    def latest(self, trusted: bool) -> TrackedProcess | None:
        return self.get("latest", trusted)

    def behind(self, event: Event, trusted: bool) -> TrackedProcess | None:
        """The process of an event that is not a command."""
        pid, ppid = event.get("pid"), event.get("ppid")
        usual = None if pid is None or "call_id" in event else self._tables[trusted].get(pid)
        if type(usual) is TrackedProcess and usual.tree and (ppid is None or ppid == usual.ppid):
            return usual
        process = self.get(pid, trusted)
        if process is None or (ppid is not None and process.ppid not in (None, ppid) and ppid != 1):
            # Either it never ran a command of its own, or its pid has been given to another process.
            parent = self.get(ppid, trusted)
            if parent and (process is None or not parent.hosts):  # a daemon's new parent takes it out of no tree
                process = replace(parent, ppid=ppid, wraps=False, parent_image=parent.image)
                if pid is not None:
                    _put(self._tables[trusted], pid, process)
        if "call_id" in event and (called := self.by_call(event, trusted)):
            same_tree = process and process.tree is called.tree and process.at_us >= called.at_us
            if not same_tree and not (process and process.trusted and not called.trusted):
                return called
        return process if process and process.tree else self.get(_stray_key(pid), trusted) or process

    def add(self, event: Event, process: TrackedProcess) -> None:
        table, call_id, ppid = self._tables[process.trusted], event.get("call_id"), event.get("ppid")
        if ppid is not None and (parent := table.get(ppid)):  # a busy parent must outlive its children here
            _put(table, ppid, parent)
        if (pid := event.get("pid")) is not None:
            _put(table, pid, process)
        if call_id:
            _put(table, _call_key(call_id), process)
        _put(table, "latest", process)

    def keep(self, event: Event, process: TrackedProcess, trusted: bool) -> None:
        """Make it the last to be forgotten."""
        if "pid" in event and self._tables[trusted].get(event["pid"]) in (None, process):
            _put(self._tables[trusted], event["pid"], process)

    def adopt(self, event: Event, at_us: int, trusted: bool) -> TrackedProcess | None:
        """A tree for a process whose command was never reported, if the agent is known to be another process."""
        pid, ppid, image = event.get("pid"), event.get("ppid"), event.get("process", "")[-120:]
        name, parent = program_name(image), self.get(ppid, trusted)
        if pid is None or name in SHELLS or name in AGENT_PROGRAMS:
            return None
        for each in self._contents():
            if isinstance(each, CompressedTrees):
                self._decompress(each)
        parents = {each.ppid for _, _, each in self._uncompressed() if each.tree and each.tree.seen}
        if pid in parents:
            return None
        if ppid is None:
            apart = bool(parents - {None}) and name not in AGENT_RUNTIMES
        else:
            apart = ppid in parents or bool(parent and parent.hosts)
        own = self.get(pid, trusted)
        if not apart or (own and not (parent and own.event_id == parent.event_id)):
            return None
        tree = ProcessTree(_stray_key(pid), name, name, seen=False)
        process = TrackedProcess(own.event_id if own else "", image, name, [name[:32]], "", at_us, tree, trusted, ppid)
        _put(self._tables[trusted], _stray_key(pid), process)
        return process

    def claim(self, pid: int | None, process: TrackedProcess) -> None:
        """The command of an adopted process has been reported after all."""
        table, key = self._tables[process.trusted], _stray_key(pid)
        if not table.get(key):
            return
        stray = self.get(key, process.trusted)
        del table[key]
        if stray and stray.tree and process.tree and stray.ppid in (None, process.ppid):
            process.tree.taken |= stray.tree.taken
            process.tree.evidence = process.tree.evidence or stray.tree.evidence

    def compress_idle(self, held: Iterable[TrackedProcess]) -> None:
        """Compress all but the latest trees, those that others hold, and those that have taken a secret."""
        latest = [each for table in self._tables for each in list(table.values())[-_KEPT_UNCOMPRESSED:]]
        busy = {each.tree or each for each in (*held, *latest) if isinstance(each, TrackedProcess)}
        idle: dict[ProcessTree | TrackedProcess, list[Slot]] = {}
        for slot in self._uncompressed():
            tree = slot[2].tree
            if (family := tree or slot[2]) not in busy and not (tree and tree.taken):
                idle.setdefault(family, []).append(slot)
        families = list(idle.values())
        for start in range(0, len(families), TREES_PER_BLOCK):
            slots = [slot for family in families[start : start + TREES_PER_BLOCK] for slot in family]
            with suppress(orjson.JSONEncodeError):  # half a surrogate pair, made by a script's escapes
                block = CompressedTrees.of(slots)
                for number, key, _ in slots:
                    self._tables[number][key] = block

    def _decompress(self, block: CompressedTrees) -> None:
        for number, key, process in block.slots():
            if self._tables[number].get(key) is block:
                self._tables[number][key] = process

    def _uncompressed(self) -> list[Slot]:
        tables = enumerate(self._tables)
        return [(n, key, each) for n, table in tables for key, each in table.items() if type(each) is TrackedProcess]

    def _contents(self) -> dict[TrackedProcess | CompressedTrees, None]:
        return dict.fromkeys(chain(*(table.values() for table in self._tables)))

    def dump(self, extra: list[TrackedProcess]) -> dict[str, Any]:
        """`extra` are processes that others hold. `load` gives them back, sharing the same trees."""
        contents = self._contents() | dict.fromkeys(extra)
        processes = [each for each in contents if type(each) is TrackedProcess]
        blocks = [each for each in contents if type(each) is CompressedTrees]
        numbers = {each: n for n, each in enumerate([*processes, *blocks])}
        return to_rows(processes) | {
            "shelves": [b2a_base64(block.data, newline=False).decode() for block in blocks],
            "tables": [[[key, numbers[each]] for key, each in table.items()] for table in self._tables],
            "extra": [numbers[each] for each in extra],
        }

    def load(self, dumped: dict[str, Any]) -> list[TrackedProcess]:
        processes = from_rows(dumped)
        blocks = [CompressedTrees(a2b_base64(data)) for data in dumped["shelves"]]
        numbered: list[TrackedProcess | CompressedTrees] = [*processes, *blocks]
        # Earlier snapshots hold the oldest part of each table apart, with its keys joined by commas.
        for table, (keys, numbers) in zip(self._tables, dumped.get("folded", ()), strict=False):
            for key, n in zip(keys.split(",")[1:-1], numbers, strict=True):
                table[int(key) if key.isdigit() else key] = numbered[n]
        for table, rows in zip(self._tables, dumped["tables"], strict=True):
            table.update((key, numbered[n]) for key, n in rows)
        return [processes[n] for n in dumped["extra"]]


def _put(table: _Table, key: Key, process: TrackedProcess | CompressedTrees) -> None:
    remember(table, key, process, _MAX_PROCESSES, _has_taken)


def _has_taken(process: TrackedProcess | CompressedTrees) -> bool:
    return isinstance(process, TrackedProcess) and bool(process.tree and process.tree.taken)


def _stray_key(pid: int | None) -> str:
    """Not the pid itself: should it turn out to be the agent, its commands must not join its tree."""
    return f"stray {pid}"


def _call_key(call_id: str) -> str:
    return f"call {mark(call_id):x}"
