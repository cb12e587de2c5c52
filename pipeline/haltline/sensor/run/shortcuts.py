"""The binding of `native/shortcuts.c`, which waits for the tree's calls and answers the routine ones itself."""

import ctypes
import mmap
import struct
from collections.abc import Callable, Iterable
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache
from importlib.util import find_spec
from typing import Any, Protocol

from haltline.model.errors import InvalidError
from haltline.sensor.run.abi import Abi
from haltline.sensor.run.calls import Syscall, checked, text
from haltline.sensor.run.processes import SAME_THREAD_SECONDS

TICK_SECONDS = 0.01
TRUST_SECONDS = 1.0
"""For how long a path is taken to be unchanged by anybody outside the session."""
RUNNING_SECONDS = 0.1
"""For how long after its answer a call is taken to be still running, unless its thread makes another."""

PAUSE, CALL, OTHER_FD = range(3)
"""Why `serve` returns: for a tick or a batch of changes, for a call that is not routine, or for `other_fd`."""

READS, CHANGES, BATCHES, NOTHING_STAGED, IDLE = 1, 2, 4, 8, 16
"""The bits of a mode. Reads can be routine; changes can; changes may wait to be taken; only its name can make a file a
secret; no tick is needed."""

NOT_ROUTINE, BY_FILE, DISPOSABLE = range(3)
"""Of a folder: changes in it take the full path; each is asked about; nothing in it is judged or kept."""


class Questions(Protocol):
    """What `serve` asks while a call waits. A falsy answer, or an `OSError`, leaves the call to the full path."""

    def identify(self, tid: int, changing: bool) -> bool: ...
    def is_no_secret(self, path: bytes) -> bool: ...
    def examine(self, folder: bytes) -> int: ...
    def may_create(self, path: bytes) -> bool: ...
    def may_delete(self, path: bytes) -> bool: ...
    def may_link(self, source: bytes, path: bytes) -> bool: ...


_NOTICE = struct.Struct("QI4xi12x6Q")
_QUESTIONS = {
    "identify": CFUNCTYPE(c_int, c_uint32, c_bool),
    **dict.fromkeys(("is_no_secret", "examine", "may_create", "may_delete"), CFUNCTYPE(c_int, c_char_p)),
    "may_link": CFUNCTYPE(c_int, c_char_p, c_char_p),
}


class _Shared(ctypes.Structure):
    _fields_ = [
        ("call", ctypes.c_byte * _NOTICE.size),
        *((name, c_int) for name in ("listener", "other_fd", "root", "mode")),
        *((name, c_int64) for name in ("tick_us", "trust_us", "running_us", "same_thread_us")),
        *_QUESTIONS.items(),
    ]


@cache
def library() -> ctypes.PyDLL:
    """Its functions keep the GIL, being too quick to be worth releasing it."""
    found = find_spec("haltline_native")
    loaded = ctypes.PyDLL(found.origin) if found else None
    if not loaded or c_size_t.in_dll(loaded, "shortcuts_shared_size").value != ctypes.sizeof(_Shared):
        raise InvalidError("haltline_native.so is missing, or is another version's: install haltline again")
    loaded.shortcuts_take_changes.restype, loaded.shortcuts_may_be_secret.restype = c_size_t, c_bool
    return loaded


class Shortcuts:
    """Only the tracer's thread may use it."""

    def __init__(self, listener: int, other_fd: int, root: int) -> None:
        self._native = native = library()
        self._serve = ctypes.CDLL(native._name, use_errno=True).shortcuts_serve
        self._memory = mmap.mmap(-1, c_size_t.in_dll(native, "shortcuts_size").value, mmap.MAP_PRIVATE)
        self._shared = shared = _Shared.from_buffer(self._memory)
        shared.listener, shared.other_fd, shared.root = listener, other_fd, root
        shared.tick_us, shared.trust_us, shared.running_us, shared.same_thread_us = (
            round(seconds * 1e6) for seconds in (TICK_SECONDS, TRUST_SECONDS, RUNNING_SECONDS, SAME_THREAD_SECONDS)
        )
        self._state, self._changes = ctypes.byref(shared), c_void_p()
        self._names = {number: name for name, number in Abi.native().numbers.items()}
        self._faults: list[Exception] = []
        native.shortcuts_start(self._state)

    def consult(self, questions: Questions) -> None:
        """Until then the mode must allow neither reads nor changes."""
        for name, kind in _QUESTIONS.items():
            setattr(self._shared, name, kind(_guarded(getattr(questions, name), self._faults)))

    def serve(self, mode: int) -> int:
        self._shared.mode = mode
        outcome = checked(self._serve(self._state))
        if self._faults:
            raise self._faults[0]
        return outcome

    def call(self) -> Syscall:
        """The one for which `serve` has just returned."""
        id, tid, number, *args = _NOTICE.unpack_from(self._memory)
        return Syscall(id, tid, self._names[number], args)

    def take_changes(self) -> Iterable[tuple[str, ...]]:
        """Those that were let run: the kind, thread, time in microseconds, path and second path of each."""
        if not (size := self._native.shortcuts_take_changes(self._state, ctypes.byref(self._changes))):
            return ()
        fields = iter(text(ctypes.string_at(self._changes, size - 1)).split("\0"))
        return zip(*[fields] * 5, strict=True)

    def trust(self, path: bytes) -> None:
        """It leads to no secret, though by way of links."""
        self._native.shortcuts_trust(self._state, path)

    def distrust(self, path: bytes | None) -> None:
        """This path, or any, may lead to a secret by now."""
        self._native.shortcuts_distrust(self._state, path)

    def forget_folders(self) -> None:
        """The rules or the keeper may make something else of them by now."""
        self._native.shortcuts_forget_folders(self._state)

    def forget_paths(self, call: Syscall) -> None:
        """This call is about to run, and may make any path lead elsewhere."""
        self._native.shortcuts_forget_paths(self._state, call.tid)

    def diverge(self, call: Syscall) -> None:
        """From this call on, the processes may have different roots."""
        self._shared.root = -1
        self.forget_paths(call)


def _guarded(answer: Callable[..., int], faults: list[Exception]) -> Callable[..., int]:
    """An exception cannot pass through C. After a falsy answer, `serve` returns before any other call runs."""

    def guarded(*arguments: Any) -> int:
        try:
            return answer(*arguments)
        except OSError:  # the full path meets the same error, and knows what that means
            pass
        except Exception as fault:
            faults.append(fault)
        return False

    return guarded
