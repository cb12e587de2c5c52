"""The file that a stopped call names, as its caller sees it: its root, its folder, its descriptors, its /proc."""

import ctypes
import errno
import os
import re
import stat
import struct
from typing import Self

from haltline.record.folders import Descriptor
from haltline.sensor.run.calls import UnreadableCallError, checked, copy_fd, libc, signed, text
from haltline.sensor.run.processes import status_field

CWD, REMOVE_FOLDER = -100, 0x200
_OPENAT2 = 437
_MAX_LINKS = 40
_LONGEST_PATH = 2**15
_NEEDS_A_WALK = (errno.ELOOP, errno.ENAMETOOLONG)
"""A link's target can make a path longer than a call may give."""
_USER = os.geteuid()
_NO_LINKS, _IN_ROOT = (struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, resolve) for resolve in (0x04, 0x10))
_HOW_SIZE = ctypes.c_size_t.from_param(len(_NO_LINKS))
_syscall = libc.syscall
_needs_normalising = re.compile(rb"/\.{0,2}+(?![^/])").search
"""Finds an empty name, `.` or `..` in an absolute path."""


class DirectoryEntry:
    """A name in a folder, whether or not a file has it. `status` is that file's, or `None`."""

    __slots__ = ("folder", "is_file", "is_folder", "name", "path", "raw", "status")

    def __init__(self, folder: int, parent: bytes, name: bytes) -> None:
        self.folder = folder
        self.name = name
        self.raw = parent if name == b"." else b"%s/%s" % (parent.rstrip(b"/"), name)
        self.path = text(self.raw)
        self.status: os.stat_result | None = None
        self.is_file = self.is_folder = False
        try:
            self.status = status = os.lstat(name, dir_fd=folder)
            self.is_file, self.is_folder = stat.S_ISREG(status.st_mode), stat.S_ISDIR(status.st_mode)
        except FileNotFoundError:
            pass
        except OSError:
            os.close(folder)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.folder)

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


def _name_of(fd: int) -> bytes:
    """The kernel spells no path of over 4,096 bytes, so the rest of a deep folder's is looked up in those above it."""
    rest, here = b"", fd
    try:
        while len(rest) < _LONGEST_PATH:
            try:
                return os.readlink(b"/proc/self/fd/%d" % here) + rest
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
            status, below = os.fstat(here), here
            here = os.open("..", os.O_RDONLY, dir_fd=below)
            if below != fd:
                os.close(below)
            with os.scandir(here) as entries:
                folders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
                name = next(entry.name for entry in folders if os.path.samestat(entry.stat(), status))
            rest = b"/%s%s" % (os.fsencode(name), rest)
    except (OSError, StopIteration):
        pass
    finally:
        if here != fd:
            os.close(here)
    raise UnreadableCallError("its path is too long to be read")


class Paths:
    """The kernel would follow a link from our root and our /proc/self, so it may only where that is the same."""

    def __init__(self, first: int) -> None:
        self.root = os.open(f"/proc/{first}/root", os.O_PATH)
        self._one_root = True

    def diverge(self) -> None:
        """A process is changing its root or its mounts: from now on each may see other files."""
        self._one_root = False

    def close(self) -> None:
        os.close(self.root)

    def open(self, tid: int, dirfd: int, path: bytes) -> tuple[int, str]:
        """An `O_PATH` descriptor of what `path` leads to, and its name. Raises `OSError` where the call would fail."""
        try:
            fd, name = self._open(tid, dirfd, path)
        except UnreadableCallError:  # a file that lies deep can be named only by way of its folder
            if not path:
                raise
            with self.locate(tid, dirfd, path, follow=True) as dirent:
                return os.open(dirent.name, os.O_PATH, dir_fd=dirent.folder), dirent.path
        return fd, text(name)

    def locate(self, tid: int, dirfd: int, path: bytes, *, follow: bool) -> DirectoryEntry:
        """Where `path` is or would be. `follow` says whether a link in the last position is followed."""
        if not path:
            raise FileNotFoundError
        for _ in range(_MAX_LINKS):
            head, slash, name = (path.rstrip(b"/") or b"/.").rpartition(b"/")
            if name in (b".", b".."):
                return DirectoryEntry(*self._open(tid, dirfd, path), b".")
            dirent = DirectoryEntry(*self._open(tid, dirfd, head or slash), name)
            linked = follow and dirent.status and stat.S_ISLNK(dirent.status.st_mode)
            if not linked and not (path.endswith(b"/") and dirent.status and not dirent.is_folder):
                return dirent
            with dirent:
                if not linked:
                    raise NotADirectoryError
                path = os.path.join(head + slash, os.readlink(name, dir_fd=dirent.folder))
        raise OSError(errno.ELOOP, "too many links")

    def locate_open_file(self, tid: int, fd: int) -> DirectoryEntry:
        """Raises `FileNotFoundError` if it has no name."""
        file, path = self._open(tid, fd, b"")
        with Descriptor(file):
            if not (path.startswith(b"/") and os.fstat(file).st_nlink):
                raise FileNotFoundError
        return self.locate(tid, CWD, path, follow=False)

    def _open(self, tid: int, dirfd: int, path: bytes) -> tuple[int, bytes]:
        if self._one_root and path[:1] == b"/":
            fd = _syscall(_OPENAT2, self.root, path.lstrip(b"/") or b".", _NO_LINKS, _HOW_SIZE)
            if fd >= 0 and not _needs_normalising(path):
                return fd, path
            if fd < 0 and ctypes.get_errno() in _NEEDS_A_WALK:
                fd = _syscall(_OPENAT2, self.root, path, _IN_ROOT, _HOW_SIZE)
                fd = fd if fd >= 0 else _walk(tid, os.dup(self.root), path)
            checked(fd)
        else:
            fd = _open_from(tid, _start(tid, dirfd, path), path)
        try:
            return fd, _name_of(fd)
        except UnreadableCallError:
            os.close(fd)
            raise


def _open_from(tid: int, start: int, path: bytes) -> int:
    """Takes over `start`."""
    if not path:
        return start
    fd = _syscall(_OPENAT2, start, path.lstrip(b"/") or b".", _NO_LINKS, _HOW_SIZE)
    if fd < 0 and ctypes.get_errno() in _NEEDS_A_WALK:
        return _walk(tid, start, path)
    os.close(start)
    return checked(fd)


def _link_to(dirfd: int) -> bytes:
    return b"cwd" if dirfd & 0xFFFFFFFF == CWD & 0xFFFFFFFF else b"fd/%d" % signed(dirfd)


def _start(tid: int, dirfd: int, path: bytes) -> int:
    try:
        return os.open(b"/proc/%d/%s" % (tid, b"root" if path.startswith(b"/") else _link_to(dirfd)), os.O_PATH)
    except PermissionError:
        # The fd folder of a process that made itself undumpable belongs to root.
        return _copy_of(tid, dirfd)


def _copy_of(tid: int, fd: int) -> int:
    try:
        return copy_fd(int(status_field(tid, b"Tgid")[0]), fd)
    except OSError as error:
        raise UnreadableCallError("its folders cannot be seen") from error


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
        return os.fstat(fd).st_dev == os.stat(f"/proc/{tid}/root/proc").st_dev and _name_of(fd).startswith(b"/proc")
    except FileNotFoundError:
        return False
