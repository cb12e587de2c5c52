"""The file that a stopped call names, as its caller sees it: its root, its folder, its descriptors, its /proc."""

import ctypes
import errno
import os
import re
import stat
import struct
from typing import Self

from haltline.sensor.run.calls import UnreadableError, checked, copy_fd, libc, signed, text
from haltline.sensor.run.processes import status_field

CWD = -100
_OPENAT2 = 437
_MAX_LINKS = 40
_USER = os.geteuid()
_NO_LINKS, _IN_ROOT = (struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, resolve) for resolve in (0x04, 0x10))
_HOW_SIZE = ctypes.c_size_t(len(_NO_LINKS))
_syscall = libc.syscall
_is_normal = re.compile(rb"(?:/(?!\.\.?(?:/|\Z))[^/]+)+").fullmatch


class DirectoryEntry:
    """A name in a folder, whether or not a file has it. `status` is that file's, or `None`."""

    def __init__(self, folder: int, parent: str, name: bytes) -> None:
        self.folder = folder
        self.name = name
        self.status: os.stat_result | None = None
        self.path = parent if name == b"." else f"{parent.rstrip('/')}/{text(name)}"
        try:
            self.status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            pass
        except OSError:
            os.close(folder)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.folder)

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)

    @property
    def is_file(self) -> bool:
        return self.status is not None and stat.S_ISREG(self.status.st_mode)

    def allows(self, mode: int) -> bool:
        return os.access(self.name, mode, dir_fd=self.folder)

    def can_create(self) -> bool:
        return self.status is None and self._folder_is_writable()

    def can_remove(self) -> bool:
        if self.status is None or self.name == b"." or not self._folder_is_writable():
            return False
        if not self.is_folder and self.status.st_uid == _USER:
            return True
        folder = os.fstat(self.folder)
        if self.is_folder and folder.st_dev != self.status.st_dev:  # a mount point
            return False
        return not folder.st_mode & stat.S_ISVTX or _USER in (0, folder.st_uid, self.status.st_uid)

    def has_entries(self) -> bool:
        try:
            with os.scandir(b"/proc/self/fd/%d/%s" % (self.folder, self.name)) as entries:
                return any(entries)
        except PermissionError:
            return False

    def _folder_is_writable(self) -> bool:
        return os.access(".", os.W_OK | os.X_OK, dir_fd=self.folder)


def name_of(fd: int) -> str:
    try:
        return text(os.readlink(b"/proc/self/fd/%d" % fd))
    except OSError as error:
        raise UnreadableError from error


class Paths:
    """The kernel would follow a link from our root and our /proc/self, so it may only where that is the same."""

    def __init__(self, first: int) -> None:
        self._root = os.open(f"/proc/{first}/root", os.O_PATH)
        self._one_root = True

    def diverge(self) -> None:
        """A process is changing its root or its mounts: from now on each may see other files."""
        self._one_root = False

    def close(self) -> None:
        os.close(self._root)

    def is_as_spelt(self, path: bytes) -> bool:
        """Whether `path` can only mean the file of that very name, if any. Most opens need no more than this."""
        if not (self._one_root and _is_normal(path)):
            return False
        if (fd := _syscall(_OPENAT2, self._root, path[1:], _NO_LINKS, _HOW_SIZE)) < 0:
            return ctypes.get_errno() == errno.ENOENT
        os.close(fd)
        return True

    def open(self, tid: int, dirfd: int, path: bytes) -> tuple[int, str]:
        """An `O_PATH` descriptor of what `path` leads to, and its name. Raises `OSError` where the call would fail."""
        if self._one_root and path[:1] == b"/":
            fd = _syscall(_OPENAT2, self._root, path.lstrip(b"/") or b".", _NO_LINKS, _HOW_SIZE)
            if fd >= 0 and _is_normal(path):
                return fd, text(path)
            if fd < 0 and ctypes.get_errno() == errno.ELOOP:
                fd = _syscall(_OPENAT2, self._root, path, _IN_ROOT, _HOW_SIZE)
                fd = fd if fd >= 0 else _walk(tid, os.dup(self._root), path)
            checked(fd)
        else:
            fd = _open_from(tid, _start(tid, dirfd, path), path)
        try:
            return fd, name_of(fd)
        except UnreadableError:
            os.close(fd)
            raise

    def locate(self, tid: int, dirfd: int, path: bytes, *, follow: bool) -> DirectoryEntry:
        """Where `path` is or would be. `follow` says whether a link in the last position is followed."""
        if not path:
            raise FileNotFoundError
        for _ in range(_MAX_LINKS):
            head, slash, name = (path.rstrip(b"/") or b"/.").rpartition(b"/")
            if name in (b".", b".."):
                return DirectoryEntry(*self.open(tid, dirfd, path), b".")
            place = DirectoryEntry(*self.open(tid, dirfd, head or slash), name)
            linked = follow and place.status and stat.S_ISLNK(place.status.st_mode)
            if not linked and not (path.endswith(b"/") and place.status and not place.is_folder):
                return place
            with place:
                if not linked:
                    raise NotADirectoryError
                path = os.path.join(head + slash, os.readlink(name, dir_fd=place.folder))
        raise OSError(errno.ELOOP, "too many links")


def _open_from(tid: int, start: int, path: bytes) -> int:
    """Takes over `start`."""
    if not path:
        return start
    fd = _syscall(_OPENAT2, start, path.lstrip(b"/") or b".", _NO_LINKS, _HOW_SIZE)
    if fd < 0 and ctypes.get_errno() == errno.ELOOP:
        return _walk(tid, start, path)
    os.close(start)
    return checked(fd)


def _start(tid: int, dirfd: int, path: bytes) -> int:
    dirfd = signed(dirfd)
    link = "root" if path.startswith(b"/") else "cwd" if dirfd == CWD else f"fd/{dirfd}"
    try:
        return os.open(f"/proc/{tid}/{link}", os.O_PATH)
    except PermissionError:
        # The fd folder of a process that made itself undumpable belongs to root.
        return _copy_of(tid, dirfd)


def _copy_of(tid: int, fd: int) -> int:
    try:
        return copy_fd(int(status_field(tid, b"Tgid")[0]), fd)
    except OSError as error:
        raise UnreadableError from error


def _walk(tid: int, here: int, path: bytes) -> int:
    """Follow `path` from `here`, which this takes over, one name at a time."""
    names = path.split(b"/")[::-1]
    links = 0
    try:
        while names:
            if not (name := names.pop()):
                continue
            if name in (b"self", b"thread-self") and _is_proc(tid, here):
                name = status_field(tid, b"NStgid")[-1]
            try:
                target = os.readlink(name, dir_fd=here)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                target = b""
            if target and (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, "too many links")
            if not target or (target.startswith(b"/") and _is_proc(tid, here)):  # /proc's links lead to the file itself
                step = os.open(name, os.O_PATH, dir_fd=here)
            else:
                names += target.split(b"/")[::-1]
                step = _start(tid, CWD, target) if target.startswith(b"/") else os.dup(here)
            os.close(here)
            here = step
        return os.dup(here)
    finally:
        os.close(here)


def _is_proc(tid: int, fd: int) -> bool:
    try:
        return os.fstat(fd).st_dev == os.stat(f"/proc/{tid}/root/proc").st_dev and name_of(fd).startswith("/proc")
    except FileNotFoundError:
        return False
