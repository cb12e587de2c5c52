"""Who made a call, and which command it descends from.

Forks are not reported, and a process in the middle of a double fork is gone before its child does anything. But a fork
keeps its parent's memory layout, which is random for each execution. So the layout names the command that a process
came from, whoever has adopted it since.
"""

import os
import pwd
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from haltline.bounded import remember

_REMEMBERED = 20_000
SAME_THREAD_SECONDS = 0.05  # far too short for the kernel to run through every id and reuse one

_Layout = tuple[bytes, ...]


@dataclass(slots=True)
class Process:
    pid: int
    ppid: int | None
    """The nearest ancestor that executed something: forks between the two appear in no command event."""
    program: str
    user: str
    layout: _Layout
    executed: bool = False
    reported: dict[str, None] = field(default_factory=dict)
    """The files whose reading was reported since its last execution."""
    refused: tuple[int, float] | None = None
    """The hash of the arguments of its last refused execution, and until when a search of PATH may repeat them."""

    def fields(self) -> dict[str, Any]:
        parent = {} if self.ppid is None else {"ppid": self.ppid}
        return {"pid": self.pid, **parent, "process": self.program, "user": self.user}


class Processes:
    def __init__(self) -> None:
        self._by_thread: dict[tuple[int, bytes], Process] = {}
        """By thread id and start time, because ids are reused."""
        self._by_layout: dict[_Layout, tuple[int, str]] = {}
        self._first: Process | None = None
        self._last: tuple[int, Process | None, float] = (0, None, 0)
        self.executing: dict[int, None] = {}
        """Processes that have not been seen since they executed something."""

    def of(self, tid: int) -> Process:
        now = time.monotonic()
        last, process, until = self._last
        if process is None or tid != last or now > until or tid in self.executing:
            process = self._identify(tid)
            self._last = (tid, process, now + SAME_THREAD_SECONDS)
        return process

    def _identify(self, tid: int) -> Process:
        fields = _read(f"/proc/{tid}/stat").rpartition(b")")[2].split()
        if len(fields) < 46:
            raise ProcessLookupError
        key, layout = (tid, fields[19]), (fields[23], fields[25], fields[45])  # start of code, stack and arguments
        if (process := self._by_thread.get(key)) is None:
            status = _read(f"/proc/{tid}/status")
            pid, uid = int(_field(status, b"Tgid")[0]), int(_field(status, b"Uid")[0])
            process = self._meet(pid, int(fields[1]), _user_name(uid), layout) if pid == tid else self.of(pid)
            remember(self._by_thread, key, process, _REMEMBERED)
        elif tid in self.executing and layout != process.layout:
            del self.executing[tid]
            process.layout = layout
            remember(self._by_layout, layout, (tid, process.program), _REMEMBERED)
        return process

    def check_user(self, process: Process, tid: int) -> None:
        """A program such as `setpriv` changes its user before it executes another."""
        process.user = _user_name(int(status_field(tid, b"Uid")[0]))

    def executes(self, process: Process, program: str) -> None:
        process.program, process.executed = program, True
        process.reported.clear()
        remember(self.executing, process.pid, None, _REMEMBERED)

    def _meet(self, pid: int, parent: int, user: str, layout: _Layout) -> Process:
        if self._first is None:
            self._first = Process(pid, None, "", user, layout)
            return self._first
        ppid, program = self._by_layout.get(layout) or self._through_parent(parent, self._first)
        return Process(pid, ppid, program, user, layout)

    def _through_parent(self, pid: int, first: Process) -> tuple[int, str]:
        """For the child of a static program that forked before it made any call of interest."""
        try:
            if status_field(pid, b"NStgid")[1:2] not in ([], [b"1"]):
                parent = self.of(pid)
                return parent.pid if parent.executed or parent.ppid is None else parent.ppid, parent.program
        except OSError:
            pass
        return first.pid, first.program


def status_field(tid: int, name: bytes) -> list[bytes]:
    return _field(_read(f"/proc/{tid}/status"), name)


def _field(status: bytes, name: bytes) -> list[bytes]:
    values = status.partition(b"\n%s:" % name)[2].partition(b"\n")[0].split()
    if not values:
        raise ProcessLookupError
    return values


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 16384)
    finally:
        os.close(fd)


@cache
def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)
