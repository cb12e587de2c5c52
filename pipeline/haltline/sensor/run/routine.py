"""A shortcut for most of a build's changes: those that no rule can match and that destroy nothing of the user's.

The caller waits while its call is looked at, and by then the processor's caches hold none of our code. So a folder is
examined once for all its files, and events are made afterwards, in batches. Any doubt leaves the call to `Files`.
"""

import os
import stat
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from haltline.record.folders import Descriptor
from haltline.sensor.run.calls import CHANGING, short_string, text
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.paths import CWD, REMOVE_FOLDER, USER, Paths, has_entries, needs_normalising
from haltline.sensor.run.processes import Process, Processes
from haltline.sensor.run.reads import TRUST_SECONDS, Reads, file_event
from haltline.sensor.undo.keeper import Keeper

_MAX_FOLDERS = 2000
_BATCH_EVENTS, _BATCH_NS = 500, 100_000_000
_NOT_FILE_NAMES = frozenset({b"", b".", b".."})
_DIRECTORY, _NOTHING = {"directory": True}, dict[str, Any]()


class _Folder(NamedTuple):
    disposable: bool
    """Nothing in it is judged or kept. In any other, the rules and the keeper are asked about each file."""
    device: int


class Routine:
    """Each shortcut takes a thread's id and its call's arguments, and returns whether that call may run."""

    def __init__(
        self, enforcer: Enforcer, outbox: Outbox, processes: Processes, paths: Paths, reads: Reads, keeper: Keeper
    ) -> None:
        self._enforcer, self._judge, self._outbox = enforcer, enforcer.judge, outbox
        self._processes, self._paths, self._reads, self._keeper = processes, paths, reads, keeper
        self._folders: dict[bytes, _Folder | None] = {}
        self._rules, self._trusted_until = self._judge.rules, 0.0
        self._unrecorded: list[tuple[Process, str, bytes, dict[str, Any], int]] = []

    def shortcuts(self) -> dict[str, Callable[[int, int, int, int, int, int], bool]]:
        return {
            "openat": self._open,
            "mkdir": lambda tid, path, *_: self._create(tid, CWD, path, _DIRECTORY),
            "mkdirat": lambda tid, at, path, *_: self._create(tid, at, path, _DIRECTORY),
            "unlink": lambda tid, path, *_: self._delete(tid, CWD, path, 0),
            "rmdir": lambda tid, path, *_: self._delete(tid, CWD, path, REMOVE_FOLDER),
            "unlinkat": self._delete,
            "link": lambda tid, old, new, *_: self._link(tid, CWD, old, CWD, new),
            "linkat": self._link,
            "rename": lambda tid, old, new, *_: self._rename(tid, CWD, old, CWD, new),
            "renameat": self._rename,
            "renameat2": lambda tid, *args: not args[4] and self._rename(tid, *args),
        }

    def forget_folders(self) -> None:
        """Any other change can alter where a path leads, or what the rules and the keeper make of it."""
        self._folders.clear()

    def record(self) -> None:
        """Whatever else shows the rules an event, or asks about their state, must call this first."""
        unrecorded, self._unrecorded = self._unrecorded, []
        for process, op, raw, more, time_ns in unrecorded:
            path = text(raw)
            self._enforcer.record_routine(file_event(process, op, path, **more), time_ns // 1000)
            if op == "create":
                self._reads.written(path)

    def due(self) -> float | None:
        return 0 if self._unrecorded else None

    def tick(self, _now: float) -> None:
        waiting = self._unrecorded
        if waiting and (len(waiting) >= _BATCH_EVENTS or time.time_ns() - waiting[0][-1] > _BATCH_NS):
            self.record()

    def _open(self, tid: int, at: int, address: int, flags: int, _mode: int, _unused: int) -> bool:
        if flags & CHANGING:
            return bool(flags & os.O_CREAT) and self._create(tid, at, address, _NOTHING)
        path = short_string(tid, address)
        return path is not None and self._reads.is_harmless(tid, at, path)

    def _create(self, tid: int, at: int, address: int, more: dict[str, Any]) -> bool:
        try:
            path, folder = self._find(tid, at, address)
        except FileNotFoundError:  # the call fails too, which is how git learns that it must make the folder
            return True
        if folder is None:
            return False
        if os.access(path, os.F_OK, follow_symlinks=False):
            return more is _DIRECTORY  # which fails
        if not folder.disposable:
            if not self._judge.is_routine_change("create", spelt := text(path)):
                return False
            self._keeper.note_own(path, spelt)
        return self._let_run(tid, "create", path, more)

    def _delete(self, tid: int, at: int, address: int, flags: int, *_: int) -> bool:
        path, folder = self._find(tid, at, address)
        if folder is None:
            return False
        status = os.lstat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder != bool(flags & REMOVE_FOLDER) or status.st_uid != USER:
            return False
        if is_folder and (status.st_dev != folder.device or has_entries(path)):
            return False
        if not folder.disposable and not (
            self._judge.is_routine_change("delete", spelt := text(path))
            and self._keeper.release_own(path, spelt, status)
        ):
            return False
        if is_folder:
            self._folders.pop(path, None)
        return self._let_run(tid, "delete", path, _DIRECTORY if is_folder else _NOTHING)

    def _link(self, tid: int, old_at: int, old: int, new_at: int, new: int, *_: int) -> bool:
        source, source_folder = self._find(tid, old_at, old)
        path, folder = self._find(tid, new_at, new)
        if source_folder is None or folder is None or os.access(path, os.F_OK, follow_symlinks=False):
            return False
        status, link_to = os.lstat(source), text(source)
        if not stat.S_ISREG(status.st_mode) or status.st_dev != folder.device or self._reads.is_secret(link_to):
            return False
        if not (source_folder.disposable and folder.disposable) and not (
            self._judge.is_routine_change("create", text(path)) and self._keeper.is_finished_own(source, status)
        ):
            return False
        return self._let_run(tid, "create", path, {"link_to": link_to})

    def _rename(self, tid: int, old_at: int, old: int, new_at: int, new: int, *_: int) -> bool:
        source, source_folder = self._find(tid, old_at, old)
        target, folder = self._find(tid, new_at, new)
        if not (folder and folder.disposable and folder == source_folder) or source == target:
            return False
        overwrites = os.access(target, os.F_OK, follow_symlinks=False)
        for status in map(os.lstat, (source, target) if overwrites else (source,)):
            if not stat.S_ISREG(status.st_mode) or status.st_uid != USER:
                return False
        if target.startswith(b"/usr/") or self._reads.is_secret(text(source)):
            return False
        return self._let_run(tid, "rename", source, {"new_path": text(target), "overwrites": overwrites})

    def _let_run(self, tid: int, op: str, path: bytes, more: dict[str, Any]) -> bool:
        self._unrecorded.append((self._processes.of(tid), op, path, more, time.time_ns()))
        if self._reads.secret_read:  # the very next read may be of a copy
            self.record()
        return True

    def _find(self, tid: int, at: int, address: int) -> tuple[bytes, _Folder | None]:
        given = short_string(tid, address)
        path = given and self._paths.absolute(tid, at, given)
        if not path or self._outbox.halted or self._outbox.full:
            return b"", None
        if (now := time.monotonic()) > self._trusted_until or self._judge.rules is not self._rules:
            self._rules, self._trusted_until = self._judge.rules, now + TRUST_SECONDS
            self._folders.clear()
        above, _, name = path.rpartition(b"/")
        if name in _NOT_FILE_NAMES:
            return path, None
        if name.startswith(b"haltline"):  # our own program may lie among installed packages
            return path, None
        if above not in self._folders:
            if len(self._folders) >= _MAX_FOLDERS:
                self._folders.clear()
            self._folders[above] = self._examine(above)
        return path, self._folders[above]

    def _examine(self, folder: bytes) -> _Folder | None:
        """Raises `OSError` if it does not exist, or its path leads through a link."""
        if needs_normalising(folder):
            return None
        any_file = f"{text(folder)}/file"
        if not (self._judge.is_routine_change("create", any_file) and self._keeper.has_nothing_in(folder)):
            return None
        with Descriptor(self._paths.open_as_spelt(folder)) as fd:
            if not os.access(".", os.W_OK | os.X_OK, dir_fd=fd):
                return None
            disposable = self._judge.is_routine_change("rename", any_file) and self._keeper.never_keeps(any_file)
            return _Folder(disposable, os.fstat(fd).st_dev)
