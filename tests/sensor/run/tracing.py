"""The tracer with no server: the test acknowledges its events in the engine's place."""

import os
import shutil
import signal
import sys
import threading
from contextlib import contextmanager, suppress

import orjson
import psutil
import pytest

from haltline.model.errors import InvalidError
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.tracer import Tracer
from haltline.sensor.run.tree import Tree

DAEMONS = """(setsid sh -c 'trap "" TERM HUP INT; : > "$1/ready"; exec sleep 300' sh "$1" &); sleep 300"""


def alive(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def fill(folder, count):
    folder.mkdir(parents=True)
    for number in range(count):
        (folder / f"f{number}").write_text("precious")
    return folder


def python(code, *arguments):
    return [sys.executable, "-I", "-S", "-c", code, *map(str, arguments)]


def shell(script, *arguments):
    return ["sh", "-c", script, "sh", *map(str, arguments)]


def start_tree(argv, hidden=()):
    try:
        environment = {"PATH": os.environ["PATH"]}
        return Tree(shutil.which(argv[0]), argv, environment, hidden, own_group=True, foreground=False)
    except InvalidError as error:
        pytest.skip(str(error))


class Traced:
    def __init__(self, argv, workspace, hidden):
        self.tree = start_tree(argv, hidden)
        self.outbox = Outbox("s")
        self._acknowledged = []
        self._tracer = threading.Thread(target=Tracer(self.tree, self.outbox, str(workspace), "/nonexistent").run)
        self._tracer.start()

    def answer(self, halt=False):
        lines = self.outbox.unsent()
        self._acknowledged += lines
        self.outbox.acknowledge(len(lines), halt)

    def events(self, kind=None):
        events = map(orjson.loads, self._acknowledged + self.outbox.unsent())
        return [event for event in events if kind in (None, event["type"])]

    def files(self, under):
        """Each file event under a folder, as `(op, relative path)`."""
        inside = f"{under}/"
        return [(e["op"], e["path"].removeprefix(inside)) for e in self.events("file") if e["path"].startswith(inside)]

    def finish(self):
        """Answer until the command ends, and return its status."""
        while self._tracer.is_alive():
            self.answer()
            self._tracer.join(0.005)
        kind, value = self.tree.news()
        return value[0] if kind == "exited" else -signal.SIGKILL


@contextmanager
def tracing(argv, workspace="/nonexistent/workspace", hidden=()):
    traced = Traced(argv, workspace, hidden)
    try:
        yield traced
    finally:
        traced.tree.kill()
        traced._tracer.join()
        traced.tree.close()


def trace(argv, **options):
    with tracing(argv, **options) as traced:
        assert traced.finish() == 0
    assert traced.outbox.missed == 0
    return traced
