"""Executions. A search of PATH tries many names, and only the first that can run is judged."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress

from haltline.record.folders import Descriptor
from haltline.sensor.run.calls import RefusedError, Syscall, UnreadableCallError, text
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.paths import CWD, Paths
from haltline.sensor.run.processes import Processes

_LONGEST_ARGUMENT = 2**17  # the kernel's limit
_ARGV_BYTES = 2**19  # half of what an event may hold
_PATH_SEARCH_SECONDS = 2.0


class Commands:
    def __init__(self, enforcer: Enforcer, processes: Processes, paths: Paths) -> None:
        self._enforcer = enforcer
        self._processes = processes
        self._paths = paths

    def handlers(self) -> dict[str, Callable[..., None]]:
        return {
            "execve": lambda call, path, argv, environment, *_: self._execute(call, CWD, path, argv, environment),
            "execveat": self._execute,
        }

    def _execute(self, call: Syscall, at: int, path: int, vector: int, environment: int, *_: int) -> None:
        process = self._processes.of(call.tid)
        searching = process.refused and time.monotonic() < process.refused[1]
        if searching and process.refused and process.refused[0] == hash(tuple(_arguments(call, vector)[0])):
            raise RefusedError  # for absent names too, or the search would end by saying "not found"
        fd, program = self._paths.open(call.tid, at, call.string(path))
        with Descriptor(fd):
            if not (stat.S_ISREG(os.fstat(fd).st_mode) and os.access(f"/proc/self/fd/{fd}", os.X_OK)):
                return
        argv, whole = _arguments(call, vector)
        folder, cwd = self._paths.open(call.tid, CWD, b"")
        os.close(folder)
        self._processes.check_user(process, call.tid)
        cut = {} if whole else {"argv_truncated": True}
        event = {
            "type": "command",
            "argv": argv or [program],
            **cut,
            "cwd": cwd,
            **process.fields(),
            "process": program,
        }
        try:
            self._enforcer.execute(call, event)
        except RefusedError:
            process.refused = hash(tuple(argv)), time.monotonic() + _PATH_SEARCH_SECONDS
            raise
        self._processes.executes(process, program)
        installs = self._enforcer.installs
        installs.read()
        if program.endswith("/go"):
            installs.notice_go(process.pid, argv, cwd)
        elif "--crate-name" in argv[:3]:
            with suppress(UnreadableCallError):
                installs.notice_crate(_arguments(call, environment)[0])


def _arguments(call: Syscall, vector: int) -> tuple[list[str], bool]:
    argv: list[str] = []
    size = 0
    for address in call.pointers(vector):
        if size > _ARGV_BYTES:
            return argv, False
        argv.append(text(call.string(address, _LONGEST_ARGUMENT)))
        size += len(argv[-1]) + 3
    return argv, True
