"""Opens to read. Only those of secrets, and those that a rule asks for, are reported."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from haltline.bounded import remember
from haltline.model.events import Event
from haltline.record.folders import Descriptor
from haltline.sensor.run.calls import Syscall, text
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.paths import Paths
from haltline.sensor.run.processes import Process, Processes, status_field
from haltline.sensor.run.secrets import may_be_secret
from haltline.sensor.run.shortcuts import Shortcuts

_MAX_STAGED, _MAX_REPORTED = 50_000, 1000
_SYSTEM = (b"/usr/", b"/lib/", b"/etc/ld.so.")


class Reads:
    def __init__(
        self,
        shortcuts: Shortcuts,
        enforcer: Enforcer,
        processes: Processes,
        paths: Paths,
        before_secret: Callable[[], None],
        after_secret: Callable[[Syscall, Process], None],
    ) -> None:
        """`before_secret` reports traffic so far: what left before a secret was read must not seem to leave after."""
        self._shortcuts = shortcuts
        self._enforcer = enforcer
        self._judge = enforcer.judge
        self._processes = processes
        self._paths = paths
        self._before_secret, self._after_secret = before_secret, after_secret
        self.staged: dict[int, None] = {}
        """Hashes of the paths written since a secret was read. Reading those may be reading the secret."""
        self.secret_read = False

    def open(self, call: Syscall, at: int, path: bytes) -> None:
        ruled = self._judge.rules.wants.ordinary_files
        fd, name = self._paths.open(call.tid, at, path)
        with Descriptor(fd):
            secret = self.is_secret(name)
            if not secret and may_be_secret(f"/{text(path)}"):
                # A store is often a link into a folder of dotfiles, and then only its given name says what it is.
                with self._paths.locate(call.tid, at, path, follow=False) as dirent:
                    name, secret = dirent.path if may_be_secret(dirent.path) else os.path.normpath(text(path)), True
            if not (secret or ruled):
                if path.startswith(_SYSTEM):
                    self._shortcuts.trust(path)
            elif stat.S_ISREG(os.fstat(fd).st_mode) and os.access(f"/proc/self/fd/{fd}", os.R_OK):
                self.read_secret(call, name) if secret else self._read_if_wanted(call, name)

    def is_secret(self, path: str) -> bool:
        return hash(path) in self.staged or may_be_secret(path)

    def read_secret(self, call: Syscall, path: str) -> None:
        process = self._processes.of(call.tid)
        if path.startswith("/proc/"):
            path = path.replace(f"/proc/{status_field(call.tid, b'NStgid')[-1].decode()}/", "/proc/self/", 1)
        if path not in process.reported:
            self._before_secret()
            self._report(call, process, path)
            self.secret_read = True
            if may_be_secret(path):
                for output in _open_for_writing(call.tid):  # as in `cat KEY > copy`, where the copy was opened first
                    self.written(output)
                    self._enforcer.report(file_event(process, "write", output, append=True))
        self._after_secret(call, process)

    def written(self, path: str) -> None:
        if self.secret_read:
            self.stage(path)

    def stage(self, path: str) -> None:
        remember(self.staged, hash(path), None, _MAX_STAGED)
        # These may be remembered under another spelling: by way of a link, or with the bytes that `text` escapes.
        self._shortcuts.distrust(None if path.startswith("/usr/") or "\\" in path else path.encode())

    def _read_if_wanted(self, call: Syscall, path: str) -> None:
        process = self._processes.of(call.tid)
        if path not in process.reported and self._enforcer.judge.is_wanted(file_event(process, "read", path)):
            self._report(call, process, path)

    def _report(self, call: Syscall, process: Process, path: str) -> None:
        event = file_event(process, "read", path)
        self._enforcer.check(call, event)
        self._enforcer.record(call, event)
        remember(process.reported, path, None, _MAX_REPORTED)


def file_event(process: Process, op: str, path: str, **more: object) -> Event:
    return {"type": "file", "op": op, "path": path, **more, **process.fields()}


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
