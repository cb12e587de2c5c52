"""Child processes that end when this process does, even if it is killed with SIGKILL."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# Nothing is ever written to the guard's input, so the read ends only when the kernel closes our end of the pipe.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0", "haltline-guard"]


class GuardedProcess:
    """A process in a group of its own, beside a guard that kills the whole group once we are gone.

    The separate group also keeps a terminal's Ctrl-C from reaching it, so that we choose the order of stopping.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
        try:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command, stdin=quiet, process_group=self._guard.pid, **options
            )
        except BaseException:
            self._guard.communicate()
            raise

    def stop(self, grace: float) -> None:
        """Send SIGTERM, and after `grace` seconds at most, kill all that is left of the group."""
        self.process.terminate()
        self.finish(grace)

    def finish(self, grace: float = 0) -> None:
        """Give the process `grace` seconds to end by itself, then kill all that is left of the group."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        if self._guard.returncode is None:  # until the guard is reaped, the group's number cannot be anyone else's
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.process.kill()
        self.process.wait()
