"""Real processes that start at once, because a server has done their imports and only has to fork.

Imports are most of what it costs to start a role or a command. Each set of imports has a server of its own, so a role
holds the modules and the metrics that it would hold after a plain start, and no others.
"""

import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ")


def _interpreter_settings(env):
    return frozenset((name, value) for name, value in env.items() if name.startswith(_READ_AT_START))


@functools.cache
def _server(imports, interpreter_settings):
    """It ends when our end of the socket closes, however we end."""
    ours, theirs = socket.socketpair()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HALTLINE_", *_READ_AT_START))}
    command = [sys.executable, "-m", "tests.support.fork_server", *imports]
    with theirs:
        options = {"stdin": theirs, "stdout": subprocess.DEVNULL, "cwd": ROOT, "process_group": 0}
        return ours, subprocess.Popen(command, env=env | dict(interpreter_settings), **options)


class Forked:
    """`python -m COMMAND...`, with the methods of `Tethered`. It is its own `process`, with those of `Popen`."""

    def __init__(self, command, imports, *, env, stdout, stderr, stdin=None, cwd=".", constants=None):
        """`constants` gives new values to the modules' own, such as timers, by their full names."""
        self.args, self.returncode, self.process = [str(word) for word in command], None, self
        self._connection, theirs = socket.socketpair()
        requests, _ = _server(tuple(imports), _interpreter_settings(env))
        with theirs, open(os.devnull) as nothing:
            socket.send_fds(requests, [b"."], [each.fileno() for each in (theirs, stdin or nothing, stdout, stderr)])
        request = {"command": self.args, "env": dict(env), "cwd": os.path.abspath(cwd), "constants": constants or {}}
        self._connection.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        self._replies = self._connection.makefile("rb", buffering=0)

    @functools.cached_property
    def pid(self):
        """Read when first needed, so that several servers can be importing at once."""
        line = self._replies.readline()
        assert line, f"the fork server for {self.args} has ended"
        return int(line)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.pid and self.returncode is None:
            replies = select.poll()
            replies.register(self._replies, select.POLLIN)
            if not replies.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = int(self._replies.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def stop(self, grace):
        self.terminate()
        self.finish(grace)

    def finish(self, grace=0):
        """Give the process `grace` seconds to end by itself, then kill all that is left of its group."""
        if self._replies.closed:
            return
        with suppress(subprocess.TimeoutExpired):
            self.wait(grace)
        with self._connection, self._replies:
            self._connection.shutdown(socket.SHUT_WR)
            self.wait()
            self._replies.read()  # until the process has been reaped


def run(command, imports, *, env=os.environ, input="", timeout=None, cwd="."):
    """Like `subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)`."""
    with ExitStack() as stack:
        given = stack.enter_context(tempfile.TemporaryFile("w+"))
        given.write(input)
        given.seek(0)
        (out, out_end), (err, err_end) = (_pipe(stack) for _ in range(2))  # files would obey a limit on file sizes
        with out_end, err_end:
            process = Forked(command, imports, env=env, stdin=given, stdout=out_end, stderr=err_end, cwd=cwd)
        threads = stack.enter_context(ThreadPoolExecutor(2))
        stack.callback(process.finish)
        printed = [threads.submit(stream.read) for stream in (out, err)]
        status = process.wait(timeout)
        return subprocess.CompletedProcess(process.args, status, *(text.result(timeout) for text in printed))


def _pipe(stack):
    return [stack.enter_context(os.fdopen(end, mode)) for end, mode in zip(os.pipe(), "rw", strict=True)]


def run_haltline(*arguments, **options):
    """The `haltline` command."""
    return run(["haltline_api", *arguments], ["haltline_api.cli.client", "haltline_api.cli.output"], **options)
