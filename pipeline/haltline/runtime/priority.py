"""Lowers a process's CPU priority, so that the kill path runs first."""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress

import psutil

_NICENESS = 10  # not the idle class, in which a busy machine would starve the process of its heartbeats too
_SLICE_NANOSECONDS = 100_000
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_ATTRIBUTES = struct.Struct("IIQiIQQQ")  # size, policy, flags, niceness, priority, runtime, deadline, period


def lower_priority() -> None:
    """Let every other process go first. On Linux each thread has its own priority, which new threads inherit."""
    for thread in [each.id for each in psutil.Process().threads()] if sys.platform == "linux" else [0]:
        with suppress(OSError):
            niceness = max(_NICENESS, os.getpriority(os.PRIO_PROCESS, thread))
            os.setpriority(os.PRIO_PROCESS, thread, niceness)
            _shorten_slices(thread, niceness)


def _shorten_slices(thread: int, niceness: int) -> None:
    """Even at low priority, a thread keeps a core for some milliseconds. From Linux 6.12 it may ask for less."""
    if sys.platform == "linux" and (number := _SCHED_SETATTR.get(platform.machine())):
        attributes = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_BATCH, 0, niceness, 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(number, thread, attributes, 0)
