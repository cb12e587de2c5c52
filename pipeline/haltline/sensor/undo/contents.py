"""Copying a file's contents, and telling whether they are still the same."""

import errno
import hashlib
import os
import stat

READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
ABSENT = "absent"

_HASHED_BYTES = 2**20
_CHUNK_BYTES = 2**30
_CANNOT_CLONE = (errno.EXDEV, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


def status_of(path: bytes, folder: int | None = None) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None


def version_of(status: os.stat_result | None) -> tuple[int, int, int] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns)


def fingerprint(path: bytes, folder: int | None = None) -> str:
    """`TYPE:SIZE:DIGEST`. A large or unreadable file is known by its inode and time instead of a hash."""
    if (status := status_of(path, folder)) is None:
        return ABSENT
    kind = stat.filemode(status.st_mode)[0]
    if kind == "l":
        return f"l:{status.st_size}:{_digest(os.readlink(path, dir_fd=folder))}"
    if kind != "-":
        return f"{kind}::{status.st_ino}"
    if status.st_size > _HASHED_BYTES or not os.access(path, os.R_OK, dir_fd=folder):
        return f"-:{status.st_size}:{status.st_ino}@{status.st_mtime_ns}"
    file = os.open(path, READ, dir_fd=folder)
    try:
        return f"-:{status.st_size}:{_digest(os.read(file, status.st_size))}"
    finally:
        os.close(file)


def is_empty_file(mark: str) -> bool:
    return mark.startswith("-:0:")


def copy_contents(source: int, target: int) -> None:
    """Copy into an empty file. Holes stay holes, and a file system that has reflinks shares the blocks."""
    size, offset = os.fstat(source).st_size, 0
    while offset < size:
        try:
            offset = os.lseek(source, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which means that the rest is a hole
                raise
            break
        count = min(os.lseek(source, offset, os.SEEK_HOLE) - offset, _CHUNK_BYTES)
        if not (copied := _copy_range(source, target, offset, count)):
            break
        offset += copied
    if offset != size:
        os.ftruncate(target, size)


def _copy_range(source: int, target: int, offset: int, count: int) -> int:
    try:
        return os.copy_file_range(source, target, count, offset, offset)
    except OSError as error:
        if error.errno not in _CANNOT_CLONE:
            raise
    os.lseek(target, offset, os.SEEK_SET)
    return os.sendfile(target, source, offset, count)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
