"""Calls that change files. Each is judged, and its file kept for undo, before it runs, and only if it can succeed."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from haltline.model.events import Event
from haltline.record.folders import Descriptor
from haltline.sensor.run.calls import CHANGING, Syscall, UnreadableCallError, text
from haltline.sensor.run.emptying import Truncations
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.paths import CWD, REMOVE_FOLDER, DirectoryEntry, Paths
from haltline.sensor.run.processes import Processes
from haltline.sensor.run.reads import Reads, file_event
from haltline.sensor.run.shortcuts import Shortcuts
from haltline.sensor.undo.keeper import CannotKeepError, Keeper

_KEEP_LINK, _FOLLOW_LINK = 0x100, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2


class Files:
    def __init__(
        self,
        enforcer: Enforcer,
        processes: Processes,
        paths: Paths,
        reads: Reads,
        keeper: Keeper,
        shortcuts: Shortcuts,
    ) -> None:
        self.truncations = Truncations(enforcer)
        self._enforcer = enforcer
        self._processes = processes
        self._paths = paths
        self._reads = reads
        self._keeper = keeper
        self._shortcuts = shortcuts

    def handlers(self) -> dict[str, Callable[..., None]]:
        """Each takes the call and its six arguments."""
        return {
            "open": lambda call, path, flags, *_: self._open(call, CWD, path, flags),
            "creat": lambda call, path, *_: self._open(call, CWD, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
            "openat": self._open,
            "openat2": lambda call, at, path, how, *_: self._open(call, at, path, call.unpack("Q", how)[0]),
            "truncate": self._truncate,
            "ftruncate": self._truncate_open_file,
            "unlink": lambda call, path, *_: self._delete(call, CWD, path, 0),
            "rmdir": lambda call, path, *_: self._delete(call, CWD, path, REMOVE_FOLDER),
            "unlinkat": self._delete,
            "rename": lambda call, old, new, *_: self._rename(call, CWD, old, CWD, new, 0),
            "renameat": lambda call, old_at, old, new_at, new, *_: self._rename(call, old_at, old, new_at, new, 0),
            "renameat2": self._rename,
            "mkdir": lambda call, path, *_: self._make(call, CWD, path, directory=True),
            "mkdirat": lambda call, at, path, *_: self._make(call, at, path, directory=True),
            "mknod": lambda call, path, *_: self._make(call, CWD, path),
            "mknodat": lambda call, at, path, *_: self._make(call, at, path),
            "utime": lambda call, path, *_: self._set_times(call, CWD, path, 0),
            "utimes": lambda call, path, *_: self._set_times(call, CWD, path, 0),
            "futimesat": lambda call, at, path, *_: self._set_times(call, at, path, 0),
            "utimensat": lambda call, at, path, _times, flags, *_: self._set_times(call, at, path, flags),
            "symlink": lambda call, target, path, *_: self._make(call, CWD, path, link_to=text(call.string(target))),
            "symlinkat": lambda call, target, at, path, *_: self._make(
                call, at, path, link_to=text(call.string(target))
            ),
            "link": lambda call, old, new, *_: self._link(call, CWD, old, CWD, new, 0),
            "linkat": self._link,
        }

    def _open(self, call: Syscall, at: int, address: int, flags: int, *_: int) -> None:
        if flags & (os.O_PATH | os.O_DIRECTORY):
            return
        path = call.string(address)
        if not flags & CHANGING:
            self._reads.open(call, at, path)
            return
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        with self._paths.locate(call.tid, at, path, follow=not (exclusive or flags & os.O_NOFOLLOW)) as dirent:
            if dirent.status is None:
                if flags & os.O_CREAT and dirent.can_create():
                    self._create(call, dirent)
            elif not exclusive and (dirent.is_file or stat.S_ISBLK(dirent.status.st_mode)):
                if not flags & (os.O_WRONLY | os.O_TRUNC):
                    self._reads.open(call, at, path)
                if flags & CHANGING != os.O_CREAT and dirent.allows(os.W_OK):
                    append = bool(flags & os.O_APPEND) and not flags & os.O_TRUNC
                    self._write(call, dirent, cuts=bool(flags & os.O_TRUNC and dirent.status.st_size), append=append)

    def _create(
        self, call: Syscall, dirent: DirectoryEntry, keep: Callable[[], None] | None = None, **more: Any
    ) -> None:
        event = self._event(call, "create", dirent, **more)
        keep = keep or partial(self._keeper.before_create, dirent)
        self._let_run(call, event, keep)
        self._reads.written(dirent.path)

    def _make(self, call: Syscall, at: int, address: int, **more: Any) -> None:
        with self._paths.locate(call.tid, at, call.string(address), follow=False) as dirent:
            if dirent.can_create():
                self._create(call, dirent, **more)
                if "link_to" in more:
                    self._shortcuts.forget_paths(call)

    def _set_times(self, call: Syscall, at: int, address: int, flags: int) -> None:
        """This is not judged, but the keeper tells the session's work from later work by a file's time."""
        with suppress(UnreadableCallError):
            if path := address and call.string(address):
                dirent = self._paths.locate(call.tid, at, path, follow=not flags & _KEEP_LINK)
            else:
                dirent = self._paths.locate_open_file(call.tid, at)
            with dirent:
                if dirent.is_file:
                    self._keeper.before_set_times(dirent)

    def _link(self, call: Syscall, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int) -> None:
        with self._paths.locate(call.tid, new_at, call.string(new), follow=False) as dirent:
            if not dirent.can_create():
                return
            if not (source_path := call.string(old)) or source_path.startswith(b"/proc/self/fd/"):
                self._link_open_file(call, old_at, source_path, dirent)
                return
            with self._paths.locate(call.tid, old_at, source_path, follow=bool(flags & _FOLLOW_LINK)) as source:
                if source.status and not source.is_folder and source.status.st_dev == os.fstat(dirent.folder).st_dev:
                    if self._reads.is_secret(source.path):  # from now on it can be read under another name
                        self._reads.read_secret(call, source.path)
                    self._create(call, dirent, partial(self._keeper.before_link, source, dirent), link_to=source.path)
                    if not source.is_file:
                        self._shortcuts.forget_paths(call)

    def _link_open_file(self, call: Syscall, at: int, path: bytes, dirent: DirectoryEntry) -> None:
        """It was usually made by `O_TMPFILE`, and has no name."""
        is_file, name = False, ""
        with suppress(PermissionError, UnreadableCallError):  # a process can hide its descriptors
            fd, name = self._paths.open(call.tid, at, path)
            with Descriptor(fd):
                is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        if is_file and self._reads.is_secret(name):
            self._reads.read_secret(call, name)
        self._create(call, dirent)
        if not is_file:
            self._shortcuts.forget_paths(call)

    def _write(self, call: Syscall, dirent: DirectoryEntry, *, cuts: bool, append: bool = False, **more: Any) -> None:
        """Where the call `cuts` the file short, only its close shows whether it was emptied or rewritten."""
        enforcer = self._enforcer
        replaceable = enforcer.judge.is_replaceable(dirent.path)
        counted = not (replaceable or append) and enforcer.judge.paths.place(dirent.path) == "outside"
        if counted and not enforcer.judge.shadow:
            self.truncations.count(call.tid)  # this file may be the one too many
        event = self._event(call, "write", dirent, **more, **({"append": True} if append else {}))
        keep = partial(self._keeper.before_write, dirent, append=append)
        event = self._permit(call, event, keep if dirent.is_file else lambda: None)
        self._reads.written(dirent.path)
        if not cuts or replaceable:
            enforcer.record(call, event)
        elif not enforcer.record_if_held(call, event):
            file = os.open(dirent.name, os.O_PATH, dir_fd=dirent.folder)
            self.truncations.follow(file, event, call.tid, counted=counted)

    def _truncate(self, call: Syscall, address: int, length: int, *_: int) -> None:
        with self._paths.locate(call.tid, CWD, call.string(address), follow=True) as dirent:
            if dirent.status and dirent.is_file and length < dirent.status.st_size and dirent.allows(os.W_OK):
                self._write(call, dirent, cuts=False, bytes=length)

    def _truncate_open_file(self, call: Syscall, fd: int, length: int, *_: int) -> None:
        with self._paths.locate_open_file(call.tid, fd) as dirent:
            if dirent.status and dirent.is_file and length < dirent.status.st_size and dirent.allows(os.W_OK):
                self._write(call, dirent, cuts=True)

    def _delete(self, call: Syscall, at: int, address: int, flags: int, *_: int) -> None:
        with self._paths.locate(call.tid, at, call.string(address), follow=False) as dirent:
            if dirent.is_folder != bool(flags & REMOVE_FOLDER) or not dirent.can_remove():
                return
            if dirent.is_folder and dirent.has_entries():
                return
            keep = partial(self._keeper.before_delete, dirent)
            event = self._event(call, "delete", dirent, **_kind(dirent))
            self._let_run(call, event, keep)

    def _rename(self, call: Syscall, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int) -> None:
        with (
            self._paths.locate(call.tid, old_at, call.string(old), follow=False) as source,
            self._paths.locate(call.tid, new_at, call.string(new), follow=False) as target,
        ):
            if not _can_rename(source, target, flags):
                return
            more = _kind(source) | ({} if flags & _EXCHANGE else {"overwrites": target.status is not None})
            event = self._event(call, "rename", source, new_path=target.path, **more)
            keep = partial(self._keeper.before_rename, source, target, exchange=bool(flags & _EXCHANGE))
            self._let_run(call, event, keep)
            if not source.is_file or flags & _EXCHANGE or target.path.startswith("/usr/"):
                self._shortcuts.forget_paths(call)
            if self._reads.is_secret(source.path):
                self._reads.stage(target.path)
            elif flags & _EXCHANGE and self._reads.is_secret(target.path):
                self._reads.stage(source.path)

    def _let_run(self, call: Syscall, event: Event, keep: Callable[[], None]) -> None:
        self._enforcer.record(call, self._permit(call, event, keep))

    def _permit(self, call: Syscall, event: Event, keep: Callable[[], None]) -> Event:
        """Return the event to record, once the rules allow the call and its file is kept or its loss accepted."""
        self._enforcer.check(call, event)
        self._shortcuts.forget_folders()
        try:
            keep()
        except CannotKeepError as error:
            self._enforcer.check(call, event := event | {"not_kept": str(error)})
            with self._keeper.allowing_loss():
                keep()
        return event

    def _event(self, call: Syscall, op: str, dirent: DirectoryEntry, **more: Any) -> Event:
        return file_event(self._processes.of(call.tid), op, dirent.path, **more)


def _kind(dirent: DirectoryEntry) -> dict[str, Any]:
    return {"directory": True} if dirent.is_folder else {}


def _can_rename(source: DirectoryEntry, target: DirectoryEntry, flags: int) -> bool:
    if not source.can_remove() or os.fstat(source.folder).st_dev != os.fstat(target.folder).st_dev:
        return False
    if f"{target.path}/".startswith(f"{source.path}/"):
        return False
    if target.status is None:
        return not flags & _EXCHANGE and target.can_create()
    if flags & _NO_REPLACE or not target.can_remove():
        return False
    return bool(flags & _EXCHANGE) or (
        source.is_folder == target.is_folder and not (target.is_folder and target.has_entries())
    )
