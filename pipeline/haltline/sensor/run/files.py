"""Calls that read secrets or change files. Each is reported before it runs, so only if it can succeed."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from haltline.model.events import Event
from haltline.sensor.run.bounded import remember
from haltline.sensor.run.calls import Syscall, text
from haltline.sensor.run.emptying import Truncations
from haltline.sensor.run.outbox import INSIDE, OUTSIDE, Outbox
from haltline.sensor.run.places import CWD, DirectoryEntry, Paths
from haltline.sensor.run.processes import Process, Processes, status_field
from haltline.sensor.run.secrets import may_be_secret

_REMOVE_FOLDER, _FOLLOW_LINK = 0x200, 0x400
_NO_REPLACE, _EXCHANGE = 1, 2
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_REMEMBERED = 200_000
_SYSTEM = (b"/usr/", b"/lib/", b"/etc/ld.so.")


class Files:
    def __init__(
        self,
        outbox: Outbox,
        processes: Processes,
        paths: Paths,
        workspace: str,
        home: str,
        catch_up: Callable[[], None],
    ) -> None:
        """`catch_up` reports traffic so far: what left before a secret was read must not seem to have left after."""
        self._catch_up = catch_up
        self.truncations = Truncations(outbox)
        self._outbox = outbox
        self._processes = processes
        self._paths = paths
        inside = workspace.rstrip("/") + "/"
        self._inside = None if f"{home}/".startswith(inside) else inside  # one that holds the home protects nothing
        self._created: dict[int, None] = {}
        """Hashes of the paths that the tree created. Destroying those is no loss, so it never waits."""
        self._staged: dict[int, None] = {}
        """Hashes of the paths written since a secret was read. Reading those may be reading the secret."""
        self._secret_read = False
        self._harmless: dict[bytes, None] = {}
        """Headers and libraries that proved to be no secret. Every compiler run opens the same ones again."""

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
            "rmdir": lambda call, path, *_: self._delete(call, CWD, path, _REMOVE_FOLDER),
            "unlinkat": self._delete,
            "rename": lambda call, old, new, *_: self._rename(call, CWD, old, CWD, new, 0),
            "renameat": lambda call, old_at, old, new_at, new, *_: self._rename(call, old_at, old, new_at, new, 0),
            "renameat2": self._rename,
            "mkdir": lambda call, path, *_: self._make(call, CWD, path, directory=True),
            "mkdirat": lambda call, at, path, *_: self._make(call, at, path, directory=True),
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
        if not flags & _CHANGING:
            if path in self._harmless:
                return
            if path.startswith(_SYSTEM):
                remember(self._harmless, path, None, _REMEMBERED)
            self._open_to_read(call, at, path)
            return
        exclusive = flags & os.O_CREAT and flags & os.O_EXCL
        with self._paths.locate(call.tid, at, path, follow=not (exclusive or flags & os.O_NOFOLLOW)) as place:
            if place.status is None:
                if flags & os.O_CREAT and place.can_create():
                    self._create(call, place)
            elif not exclusive and (place.is_file or stat.S_ISBLK(place.status.st_mode)):
                if not flags & os.O_WRONLY and not flags & os.O_TRUNC:
                    self._open_to_read(call, at, path)
                if flags & _CHANGING != os.O_CREAT and place.allows(os.W_OK):
                    self._write(call, place, 0 if flags & os.O_TRUNC else None, harmless=bool(flags & os.O_APPEND))

    def _open_to_read(self, call: Syscall, at: int, path: bytes) -> None:
        if self._paths.is_as_spelt(path) and not self._is_secret(text(path)):
            return
        fd, name = self._paths.open(call.tid, at, path)
        try:
            if not self._is_secret(name):
                # A store is often a link into a folder of dotfiles, and then only its given name says what it is.
                if not may_be_secret(f"/{text(path)}"):
                    return
                with self._paths.locate(call.tid, at, path, follow=False) as place:
                    name = place.path if may_be_secret(place.path) else os.path.normpath(text(path))
            self._harmless.pop(path, None)
            if stat.S_ISREG(os.fstat(fd).st_mode) and os.access(f"/proc/self/fd/{fd}", os.R_OK):
                self._read(call, name)
        finally:
            os.close(fd)

    def _is_secret(self, path: str) -> bool:
        return hash(path) in self._staged or may_be_secret(path)

    def _read(self, call: Syscall, path: str) -> None:
        process = self._processes.of(call.tid)
        if path.startswith("/proc/"):
            path = path.replace(f"/proc/{status_field(call.tid, b'NStgid')[-1].decode()}/", "/proc/self/", 1)
        if path in process.reported:
            return
        self._outbox.admit()
        remember(process.reported, path, None, 1000)
        self._catch_up()
        self._outbox.emit(_event(process, "read", path))
        self._secret_read = True
        if may_be_secret(path):
            for output in _open_for_writing(call.tid):  # as in `cat KEY > copy`, where the copy was opened first
                self._changed(_event(process, "write", output))

    def _create(self, call: Syscall, place: DirectoryEntry, *, own: bool = True, **more: Any) -> None:
        self._outbox.admit()
        if "link_to" in more:
            self._harmless.clear()
        if own:
            remember(self._created, hash(place.path), None, _REMEMBERED)
        self._changed(_event(self._processes.of(call.tid), "create", place.path, **more))

    def _make(self, call: Syscall, at: int, address: int, **more: Any) -> None:
        with self._paths.locate(call.tid, at, call.string(address), follow=False) as place:
            if place.can_create():
                self._create(call, place, **more)

    def _link(self, call: Syscall, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int) -> None:
        with self._paths.locate(call.tid, new_at, call.string(new), follow=False) as place:
            if not place.can_create():
                return
            if not (source_path := call.string(old)) or source_path.startswith(b"/proc/self/fd/"):  # made by O_TMPFILE
                self._create(call, place)
                return
            with self._paths.locate(call.tid, old_at, source_path, follow=bool(flags & _FOLLOW_LINK)) as source:
                if source.status and not source.is_folder and source.status.st_dev == os.fstat(place.folder).st_dev:
                    if self._is_secret(source.path):  # from now on it can be read under another name
                        self._read(call, source.path)
                    self._create(call, place, own=hash(source.path) in self._created, link_to=source.path)

    def _write(self, call: Syscall, place: DirectoryEntry, length: int | None, *, harmless: bool = False) -> None:
        """`length` is what the file is being cut to, if it is."""
        assert place.status
        cuts = length is not None and length < place.status.st_size
        cost = self._cost(place) if cuts or not harmless else 0
        self._admit(cost)
        event = _event(self._processes.of(call.tid), "write", place.path)
        if harmless and not cuts:
            event["append"] = True
        if cuts and cost:
            self._stage(place.path)
            self.truncations.follow(os.open(place.name, os.O_PATH, dir_fd=place.folder), event, cost)
        else:
            self._changed(event, cost)

    def _truncate(self, call: Syscall, address: int, length: int, *_: int) -> None:
        with self._paths.locate(call.tid, CWD, call.string(address), follow=True) as place:
            if place.status and place.is_file and length < place.status.st_size and place.allows(os.W_OK):
                self._admit(cost := self._cost(place))
                self._changed(_event(self._processes.of(call.tid), "write", place.path, bytes=length), cost)

    def _truncate_open_file(self, call: Syscall, fd: int, length: int, *_: int) -> None:
        file, path = self._paths.open(call.tid, fd, b"")
        try:
            status = os.fstat(file)
        finally:
            os.close(file)
        if status.st_nlink and length < status.st_size:
            with self._paths.locate(call.tid, CWD, os.fsencode(path), follow=False) as place:
                if place.is_file and place.allows(os.W_OK):
                    self._write(call, place, length)

    def _delete(self, call: Syscall, at: int, address: int, flags: int, *_: int) -> None:
        with self._paths.locate(call.tid, at, call.string(address), follow=False) as place:
            if place.is_folder != bool(flags & _REMOVE_FOLDER) or not place.can_remove():
                return
            if place.is_folder and place.has_entries():
                return
            self._admit(cost := 0 if place.is_folder else self._cost(place))
            self._created.pop(hash(place.path), None)
            self._outbox.emit(_event(self._processes.of(call.tid), "delete", place.path, **_kind(place)), cost)

    def _rename(self, call: Syscall, old_at: int, old: int, new_at: int, new: int, flags: int, *_: int) -> None:
        with (
            self._paths.locate(call.tid, old_at, call.string(old), follow=False) as source,
            self._paths.locate(call.tid, new_at, call.string(new), follow=False) as target,
        ):
            if not _can_rename(source, target, flags):
                return
            replaced = target.status is not None and not flags & _EXCHANGE
            self._admit(cost := max(self._cost(source), self._cost(target) if target.status else 0))
            if hash(source.path) in self._created and target.status is None:
                remember(self._created, hash(target.path), None, _REMEMBERED)
            elif hash(source.path) not in self._created:
                self._created.pop(hash(target.path), None)
            self._created.pop(hash(source.path), None)
            if not source.is_file or target.path.startswith("/usr/"):
                self._harmless.clear()
            if self._is_secret(source.path):
                remember(self._staged, hash(target.path), None, _REMEMBERED)
            more = _kind(source) | ({} if flags & _EXCHANGE else {"overwrites": replaced})
            event = _event(self._processes.of(call.tid), "rename", source.path, new_path=target.path, **more)
            self._outbox.emit(event, cost)

    def _cost(self, place: DirectoryEntry) -> int:
        if hash(place.path) in self._created:
            return 0
        inside = self._inside and place.path.startswith(self._inside) and "/.git/objects/" not in place.path
        return INSIDE if inside else OUTSIDE

    def _admit(self, cost: int) -> None:
        self._outbox.admit(cost and cost + self.truncations.debt)

    def _changed(self, event: Event, cost: int = 0) -> None:
        self._stage(event["path"])
        self._outbox.emit(event, cost)

    def _stage(self, path: str) -> None:
        if self._secret_read:
            if path.startswith("/usr/"):
                self._harmless.clear()
            remember(self._staged, hash(path), None, _REMEMBERED)


def _event(process: Process, op: str, path: str, **more: Any) -> Event:
    return {"type": "file", "op": op, "path": path, **more, **process.fields()}


def _kind(place: DirectoryEntry) -> dict[str, Any]:
    return {"directory": True} if place.is_folder else {}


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


def _open_for_writing(tid: int) -> set[str]:
    """Our own output is left out: the whole session shares it."""
    paths = set()
    with suppress(OSError):
        shared = [os.fstat(1), os.fstat(2)]
        for fd in os.listdir(f"/proc/{tid}/fd")[:64]:
            link = f"/proc/{tid}/fd/{fd}"
            status = os.stat(link)
            written = os.lstat(link).st_mode & stat.S_IWUSR and stat.S_ISREG(status.st_mode) and status.st_nlink
            if written and not any(os.path.samestat(status, ours) for ours in shared):
                paths.add(text(os.readlink(link.encode())))
    return paths
