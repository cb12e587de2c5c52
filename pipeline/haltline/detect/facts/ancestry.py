"""Ancestry: which command an event comes from."""

from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import orjson

from haltline.detect.facts.bounded import mark
from haltline.detect.facts.process_table import ProcessTable
from haltline.detect.facts.processes import Process, Tree
from haltline.detect.facts.shelves import Key, Shelf, Slot, from_rows, to_rows
from haltline.detect.shell.programs.tools import AGENTS
from haltline.detect.shell.programs.wrappers import SHELLS
from haltline.detect.shell.values import program_name
from haltline.model.events import Event

SHELF_TREES = 16

_KEPT_AT_HAND = 4
_AGENT_RUNTIMES = ("", "node", "bun", "deno")


class Processes:
    """The sandbox's reports and outside sensors' are kept apart, so that the first cannot rewrite the second."""

    def __init__(self) -> None:
        self._tables = ProcessTable(), ProcessTable()

    def get(self, key: Key | None, trusted: bool) -> Process | None:
        found = None if key is None else self._tables[trusted].get(key) or self._tables[not trusted].get(key)
        if isinstance(found, Shelf):
            self._take_down(found)
            return self.get(key, trusted)
        return found

    def by_call(self, event: Event, trusted: bool) -> Process | None:
        return self.get(_call_key(event["call_id"]), trusted) if event.get("call_id") else None

    def latest(self, trusted: bool) -> Process | None:
        return self.get("latest", trusted)

    def behind(self, event: Event, trusted: bool) -> Process | None:
        """The process of an event that is not a command."""
        pid, ppid = event.get("pid"), event.get("ppid")
        usual = None if pid is None or "call_id" in event else self._tables[trusted].open.get(pid)
        if type(usual) is Process and usual.tree and (ppid is None or ppid == usual.ppid):
            return usual
        process = self.get(pid, trusted)
        if process is None or (ppid is not None and process.ppid not in (None, ppid) and ppid != 1):
            # Either it never ran a command of its own, or its pid has been given to another process.
            parent = self.get(ppid, trusted)
            if parent and (process is None or not parent.hosts):  # a daemon's new parent takes it out of no tree
                process = replace(parent, ppid=ppid, wraps=False, parent_image=parent.image)
                if pid is not None:
                    self._tables[trusted].put(pid, process)
        if "call_id" in event and (called := self.by_call(event, trusted)):
            same_tree = process and process.tree is called.tree and process.at_us >= called.at_us
            if not same_tree and not (process and process.trusted and not called.trusted):
                return called
        return process if process and process.tree else self.get(_stray_key(pid), trusted) or process

    def add(self, event: Event, process: Process) -> None:
        table, call_id, ppid = self._tables[process.trusted], event.get("call_id"), event.get("ppid")
        if ppid is not None and (parent := table.get(ppid)):  # a busy parent must outlive its children here
            table.put(ppid, parent)
        if (pid := event.get("pid")) is not None:
            table.put(pid, process)
        if call_id:
            table.put(_call_key(call_id), process)
        table.put("latest", process)

    def keep(self, event: Event, process: Process, trusted: bool) -> None:
        """Make it the last to be forgotten."""
        if "pid" in event and self._tables[trusted].get(event["pid"]) in (None, process):
            self._tables[trusted].put(event["pid"], process)

    def adopt(self, event: Event, at_us: int, trusted: bool) -> Process | None:
        """A tree for a process whose command was never reported, if the agent is known to be another process."""
        pid, ppid, image = event.get("pid"), event.get("ppid"), event.get("process", "")[-120:]
        name, parent = program_name(image), self.get(ppid, trusted)
        if pid is None or name in SHELLS or name in AGENTS:
            return None
        for table in self._tables:
            table.unfold()
        for each in self._contents():
            if isinstance(each, Shelf):
                self._take_down(each)
        parents = {each.ppid for _, _, each in self._at_hand() if each.tree and each.tree.seen}
        if pid in parents:
            return None
        if ppid is None:
            apart = bool(parents - {None}) and name not in _AGENT_RUNTIMES
        else:
            apart = ppid in parents or bool(parent and parent.hosts)
        own = self.get(pid, trusted)
        if not apart or (own and not (parent and own.event_id == parent.event_id)):
            return None
        tree = Tree(_stray_key(pid), name, name, seen=False)
        process = Process(own.event_id if own else "", image, name, [name[:32]], "", at_us, tree, trusted, ppid)
        self._tables[trusted].put(_stray_key(pid), process)
        return process

    def claim(self, pid: int | None, process: Process) -> None:
        """The command of an adopted process has been reported after all."""
        table, key = self._tables[process.trusted], _stray_key(pid)
        if not table.get(key):
            return
        stray = self.get(key, process.trusted)
        del table.open[key]
        if stray and stray.tree and process.tree and stray.ppid in (None, process.ppid):
            process.tree.taken |= stray.tree.taken
            process.tree.evidence = process.tree.evidence or stray.tree.evidence

    def shelve(self, held: Iterable[Process]) -> None:
        """Put away all but the latest trees, those that others hold, and those that have taken a secret."""
        for table in self._tables:
            if Process in map(type, table.folded):
                table.unfold()
        latest = [each for table in self._tables for each in list(table.open.values())[-_KEPT_AT_HAND:]]
        busy = {each.tree or each for each in (*held, *latest) if isinstance(each, Process)}
        idle: dict[Tree | Process, list[Slot]] = {}
        for slot in self._at_hand():
            tree = slot[2].tree
            if (family := tree or slot[2]) not in busy and not (tree and tree.taken):
                idle.setdefault(family, []).append(slot)
        families = list(idle.values())
        for start in range(0, len(families), SHELF_TREES):
            slots = [slot for family in families[start : start + SHELF_TREES] for slot in family]
            with suppress(orjson.JSONEncodeError):  # half a surrogate pair, made by a script's escapes
                shelf = Shelf.of(slots)
                for number, key, _ in slots:
                    self._tables[number].open[key] = shelf
        for table in self._tables:
            table.fold()

    def _take_down(self, shelf: Shelf) -> None:
        for number, key, process in shelf.slots():
            if self._tables[number].get(key) is shelf:
                self._tables[number].open[key] = process

    def _at_hand(self) -> list[Slot]:
        """Those that are neither folded nor on a shelf."""
        tables = enumerate(self._tables)
        return [(n, key, each) for n, table in tables for key, each in table.open.items() if type(each) is Process]

    def _contents(self) -> dict[Process | Shelf, None]:
        return dict.fromkeys(chain(*(part for table in self._tables for part in (table.folded, table.open.values()))))

    def dump(self, extra: list[Process]) -> dict[str, Any]:
        """`extra` are processes that others hold. `load` gives them back, sharing the same trees."""
        contents = self._contents() | dict.fromkeys(extra)
        processes = [each for each in contents if type(each) is Process]
        shelves = [each for each in contents if type(each) is Shelf]
        numbers = {each: n for n, each in enumerate([*processes, *shelves])}
        return to_rows(processes) | {
            "shelves": [b2a_base64(shelf.data, newline=False).decode() for shelf in shelves],
            "folded": [[table.folded_keys, list(map(numbers.get, table.folded))] for table in self._tables],
            "tables": [[[key, numbers[each]] for key, each in table.open.items()] for table in self._tables],
            "extra": [numbers[each] for each in extra],
        }

    def load(self, dumped: dict[str, Any]) -> list[Process]:
        processes = from_rows(dumped)
        shelves = [Shelf(a2b_base64(data)) for data in dumped["shelves"]]
        numbered: list[Process | Shelf] = [*processes, *shelves]
        for table, rows in zip(self._tables, dumped["tables"], strict=True):
            table.open = {key: numbered[n] for key, n in rows}
        for table, (keys, numbers) in zip(self._tables, dumped["folded"], strict=True):
            table.folded_keys, table.folded = keys, [numbered[n] for n in numbers]
        return [processes[n] for n in dumped["extra"]]


def _stray_key(pid: int | None) -> str:
    """Not the pid itself: should it turn out to be the agent, its commands must not join its tree."""
    return f"stray {pid}"


def _call_key(call_id: str) -> str:
    return f"call {mark(call_id):x}"
