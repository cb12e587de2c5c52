"""System calls that the kernel has stopped for us: reading their arguments and answering them."""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import suppress

from haltline.record.folders import Descriptor

CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
"""The flags of an open that can change its file."""

_SEND, _IS_VALID, _ADD_FD, _SET_FLAGS = 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_ANSWER = struct.Struct("QqiI")
_CONTINUE = _SYNCHRONOUS_WAKE = 1
_AT_NUMBER, _AND_ANSWER = 1, 2
_PAGE, _MOST_VECTORS = 4096, 256
_PIDFD_GETFD = 438

libc = ctypes.CDLL(None, use_errno=True)
_read_memory = ctypes.PyDLL(None, use_errno=True).process_vm_readv  # too quick to be worth releasing the GIL
_buffer = ctypes.create_string_buffer(2**16)
_view = memoryview(_buffer)
_local = (ctypes.c_size_t * 2)(ctypes.addressof(_buffer), len(_buffer))
_remote = (ctypes.c_size_t * 2)()
# As ctypes would convert them, which it would otherwise do for every call.
_LOCAL, _REMOTE = map(ctypes.byref, (_local, _remote))
_ONE, _ZERO = map(ctypes.c_ulong.from_param, (1, 0))


class NotYet(Exception):
    """The call stays stopped, and its handler is run again later."""


class RefusedError(Exception):
    """The call fails with `EPERM`."""


class UnreadableCallError(Exception):
    """The call may well succeed, and we cannot tell on what. The text says why."""


def checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def signed(argument: int) -> int:
    """An argument that the kernel reads as a C `int`."""
    return (argument & 0xFFFFFFFF ^ 0x80000000) - 0x80000000


def text(raw: bytes) -> str:
    return raw.decode("utf-8", "backslashreplace")


def copy_fd(pid: int, fd: int) -> int:
    """Our own copy of a descriptor. Close it before the call goes on, or the caller's `close` would not close it."""
    with Descriptor(os.pidfd_open(pid)) as pidfd:
        return checked(libc.syscall(_PIDFD_GETFD, pidfd, signed(fd), 0))


def copy_socket(pid: int, fd: int) -> socket.socket:
    copy = copy_fd(pid, fd)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise


class Syscall:
    """One stopped call. Only the tracer's thread may read memory: there is one buffer."""

    __slots__ = ("answered", "args", "id", "name", "since", "tid")

    def __init__(self, id: int, tid: int, name: str, args: list[int]) -> None:
        self.id = id
        self.tid = tid
        self.name = name
        self.args = args
        self.answered = False
        self.since = time.monotonic()

    def read(self, address: int, size: int) -> bytes:
        """Up to 64 KiB of the caller's memory; less where its mapping ends."""
        _remote[0], _remote[1] = address, min(size, len(_buffer))
        count = _read_memory(self.tid, _LOCAL, _ONE, _REMOTE, _ONE, _ZERO)
        if count < 0 and ctypes.get_errno() == errno.EPERM:
            raise UnreadableCallError("its memory cannot be read")
        return _view[: count if count >= 0 else checked(count)].tobytes()

    def unpack(self, layout: str, address: int) -> tuple[int, ...]:
        size = struct.calcsize(layout)
        if len(raw := self.read(address, size)) < size:
            raise OSError(errno.EFAULT, "the call will fail too")
        return struct.unpack(layout, raw)

    def pointers(self, vector: int) -> Iterator[int]:
        """The addresses in a null-terminated array."""
        while vector:
            raw = self.read(vector, _MOST_VECTORS)
            if not (size := len(raw) - len(raw) % 8):
                raise OSError(errno.EFAULT, "the call will fail too")
            for address in memoryview(raw[:size]).cast("Q"):
                if not address:
                    return
                yield address
            vector += size

    def string(self, address: int, limit: int = _PAGE) -> bytes:
        found = end = b""
        while not end:
            if len(found) >= limit:
                raise OSError(errno.ENAMETOOLONG, "the call will fail too")
            start = address + len(found)
            part, end, _ = self.read(start, _PAGE - start % _PAGE).partition(b"\0")
            found += part
        return found


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._reply = bytearray(_ANSWER.size)
        """Mutable, because `ioctl` takes `bytes` only after raising and catching an error."""
        with suppress(OSError):  # Linux 6.6: the caller hands us its processor instead of waking another
            fcntl.ioctl(fd, _SET_FLAGS, _SYNCHRONOUS_WAKE)

    def waiting(self, call: Syscall) -> bool:
        try:
            fcntl.ioctl(self.fd, _IS_VALID, struct.pack("Q", call.id))
        except FileNotFoundError:
            return False
        return True

    def proceed(self, call: Syscall) -> None:
        self._answer(call.id, 0, _CONTINUE)

    def refuse(self, call: Syscall, number: int) -> None:
        self._answer(call.id, -number, 0)

    def return_fd(self, call: Syscall, ours: int, theirs: int | None, flags: int) -> None:
        """End the call with a copy of one of our descriptors as its result: `theirs`, or the first free one."""
        how = _AND_ANSWER | _AT_NUMBER * (theirs is not None)
        fcntl.ioctl(self.fd, _ADD_FD, struct.pack("Q4I", call.id, how, ours, theirs or 0, flags))
        call.answered = True

    def _answer(self, id: int, error: int, flags: int) -> None:
        _ANSWER.pack_into(self._reply, 0, id, 0, error, flags)
        try:
            fcntl.ioctl(self.fd, _SEND, self._reply)
        except FileNotFoundError:  # the caller was killed meanwhile
            return
