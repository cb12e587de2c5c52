"""What the rules and the keeper make of a build's routine calls, and the events of those that the shortcuts let run.

Their callers wait, so a folder is examined once for all its files, and events are made afterwards, in batches.
"""

import os
from typing import Any

from haltline.bounded import remember
from haltline.sensor.run.calls import text
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.processes import Process, Processes
from haltline.sensor.run.reads import Reads, file_event
from haltline.sensor.run.shortcuts import (
    BATCHES,
    BY_FILE,
    CHANGES,
    DISPOSABLE,
    NOT_ROUTINE,
    NOTHING_STAGED,
    READS,
    Shortcuts,
)
from haltline.sensor.undo.keeper import Keeper

_MAX_CALLERS = 20_000
"""Far more threads than can make a call while a change waits to be recorded."""
_EVENTS: dict[str, tuple[str, dict[str, Any], str]] = {
    "create": ("create", {}, ""),
    "mkdir": ("create", {"directory": True}, ""),
    "link": ("create", {}, "link_to"),
    "unlink": ("delete", {}, ""),
    "rmdir": ("delete", {"directory": True}, ""),
    "rename": ("rename", {"overwrites": False}, "new_path"),
    "replace": ("rename", {"overwrites": True}, "new_path"),
}
"""By the kind of change: the event's `op`, its further fields, and the field for the second path."""


class Routine:
    def __init__(
        self,
        shortcuts: Shortcuts,
        enforcer: Enforcer,
        outbox: Outbox,
        processes: Processes,
        reads: Reads,
        keeper: Keeper,
    ) -> None:
        self._shortcuts, self._enforcer, self._judge, self._outbox = shortcuts, enforcer, enforcer.judge, outbox
        self._processes, self._reads, self._keeper = processes, reads, keeper
        self._rules = self._judge.rules
        self._callers: dict[int, Process] = {}
        shortcuts.consult(self)

    def mode(self) -> int:
        """Another thread that changes what this depends on must wake the tracer, with `Outbox.notify`."""
        if self._judge.rules is not self._rules:
            self._rules = self._judge.rules
            self._shortcuts.forget_folders()
        return (
            READS * (not self._rules.wants.ordinary_files)
            | CHANGES * (not (self._outbox.halted or self._outbox.full))
            | BATCHES * (not self._reads.secret_read)  # the very next read may be of a copy
            | NOTHING_STAGED * (not self._reads.staged)
        )

    def record(self) -> None:
        """This must come before anything else shows the rules an event, or asks about their state."""
        for kind, tid, time_us, path, other in self._shortcuts.take_changes():
            op, more, field = _EVENTS[kind]
            event = file_event(self._callers[int(tid)], op, path, **more)
            if field:
                event[field] = other
            self._enforcer.record_routine(event, int(time_us))
            if op == "create":
                self._reads.written(path)

    def identify(self, tid: int, changing: bool) -> bool:
        """Look at a process after an execution, and at a change, since it may be gone when the event is made."""
        if changing or tid in self._processes.executing:
            remember(self._callers, tid, self._processes.of(tid), _MAX_CALLERS)
        return tid not in self._processes.executing

    def is_no_secret(self, path: bytes) -> bool:
        return not self._reads.is_secret(text(path))

    def examine(self, folder: bytes) -> int:
        any_file = f"{text(folder)}/file"
        if not (self._judge.is_routine_change("create", any_file) and self._keeper.has_nothing_in(folder)):
            return NOT_ROUTINE
        disposable = self._judge.is_routine_change("rename", any_file) and self._keeper.never_keeps(any_file)
        return DISPOSABLE if disposable else BY_FILE

    def may_create(self, path: bytes) -> bool:
        if routine := self._judge.is_routine_change("create", spelt := text(path)):
            self._keeper.note_own(path, spelt)
        return routine

    def may_delete(self, path: bytes) -> bool:
        spelt = text(path)
        return self._judge.is_routine_change("delete", spelt) and self._keeper.release_own(path, spelt, os.lstat(path))

    def may_link(self, source: bytes, path: bytes) -> bool:
        routine = self._judge.is_routine_change("create", text(path))
        return routine and self._keeper.is_finished_own(source, os.lstat(source))
