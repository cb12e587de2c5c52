"""The tracer with no server: the test acknowledges its events in the engine's place."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import orjson
import psutil
import pytest

from haltline.detect.core import Ruleset
from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.model.sessions import Session
from haltline.offline.bundles import read_bundle
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.judging import LocalJudge
from haltline.sensor.run.messages import Messages
from haltline.sensor.run.outbox import Outbox
from haltline.sensor.run.tracer import Tracer
from haltline.sensor.run.tree import CommandTree
from haltline.sensor.undo.keeper import Keeper
from haltline.sensor.undo.store import UndoStore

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
        return CommandTree(shutil.which(argv[0]), argv, environment, hidden, own_group=True, foreground=False)
    except InvalidError as error:
        pytest.skip(str(error))


@cache
def compiled(rules):
    return Ruleset.compile(read_bundle() if rules == "default" else Bundle(rules={"test.yml": rules}))


class Traced:
    def __init__(self, argv, folder, home="/nonexistent", hidden=(), rules=""):
        """`rules` is the text of a rule file, or `default`. The workspace is `work` in the home folder."""
        self.tree = start_tree(argv, hidden)
        self.outbox = Outbox()
        self.said = []
        self._acknowledged = []
        known = {"id": "s", "uid": "u", "approved_by": "dana", "region": "local", "correlation_id": "c", "started": 0}
        self.session = Session(**known, home=str(home), workspace=f"{home}/work")
        self.store = UndoStore(folder)
        self.store.folder.mkdir()
        self.keeper = Keeper(self.store, "s", Path(home, "work"), Path(home))
        judge = LocalJudge(self.session, compiled(rules))
        self.enforcer = Enforcer(judge, self.outbox, Messages(self.said.append, "http://127.0.0.1"))
        self._tracer = threading.Thread(target=Tracer(self.tree, self.outbox, self.enforcer, self.keeper).run)
        self._tracer.start()

    def answer(self):
        if batch := self.outbox.unsent():
            self.acknowledge(batch)

    def acknowledge(self, batch):
        self._acknowledged += batch
        self.outbox.acknowledge(batch, halt=False)

    def running(self):
        self._tracer.join(0.005)
        return self._tracer.is_alive()

    def events(self, kind=None):
        events = ({"session_id": "s"} | orjson.loads(each.line) for each in self._acknowledged + self.outbox.unsent())
        return [event for event in events if kind in (None, event["type"])]

    def files(self, under):
        """Each file event under a folder, as `(op, relative path)`."""
        inside = f"{under}/"
        return [(e["op"], e["path"].removeprefix(inside)) for e in self.events("file") if e["path"].startswith(inside)]

    def stop(self):
        self.tree.kill()
        self._tracer.join()
        self.keeper.close()

    def finish(self):
        """Answer until the command ends, and return its status."""
        while self.running():
            self.answer()
        kind, value = self.tree.news()
        return value[0] if kind == "exited" else -signal.SIGKILL


@contextmanager
def tracing(argv, **options):
    with tempfile.TemporaryDirectory() as folder:
        traced = Traced(argv, Path(folder), **options)
        try:
            yield traced
        finally:
            traced.stop()
            traced.tree.close()
            os.close(traced.outbox.changed)


def trace(argv, **options):
    with tracing(argv, **options) as traced:
        assert traced.finish() == 0
    assert traced.outbox.missed == 0
    return traced
