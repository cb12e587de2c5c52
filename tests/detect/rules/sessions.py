"""Plays made-up events to the default rules. Commands here are only ever text: nothing runs them."""

from functools import cache

import orjson

from haltline.detect.core import Judge, Ruleset
from haltline.ingest.intake import admit
from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import SECOND, parse_time
from haltline.offline.bundles import read_bundle

HOME = "/home/agent"
WORKSPACE = "/workspace/shop"
START_US = parse_time("2026-03-02T09:00:00Z")
ACTIONS = ("none", "alert", "ask", "deny", "kill")

_DEFAULTS = {
    "id": "s",
    "uid": "u",
    "correlation_id": "c",
    "region": "local",
    "started": START_US,
    "approved_by": "dana@example.com",
    "workspace": WORKSPACE,
    "home": HOME,
    "allowed_hosts": ["packages.example.com", "git.example.com", "model.example.com", "*.cdn.example.com"],
}


@cache
def default_rules(policy=""):
    return Ruleset.compile(read_bundle(None, []).model_copy(update={"policy": policy}))


def strongest(findings):
    return max((finding.action for finding in findings), key=ACTIONS.index, default="none")


class Played:
    """With `reloading`, the state is dumped and loaded before every event."""

    def __init__(self, policy="", reloading=False, **session):
        self.session = Session.model_validate(_DEFAULTS | session)
        self.rules = default_rules(policy)
        self.judge = Judge(self.session)
        self.findings = []
        self._reloading = reloading
        self._now = START_US
        self._count = 0

    def send(self, event):
        """`after` is the seconds since the last event, and `late` how long before that it happened."""
        event = dict(event)
        origin, late = event.pop("origin", "sensor"), event.pop("late", 0)
        self._now += int(event.pop("after", 0.1) * SECOND)
        self._count += 1
        event = {"id": f"e{self._count}", "session_id": self.session.id, "time": self._now - late * SECOND} | event
        if self._reloading:
            self.judge = Judge.load(self.session, orjson.loads(orjson.dumps(self.judge.dump())))
        own = origin == "haltline"
        entry = Entry.own(self.session, event, self._now) if own else admit(event, self.session, origin, self._now)
        judgement = self.judge.observe(entry, self.rules)
        self.findings += judgement.findings
        return judgement

    def play(self, *events):
        for each in events:
            for event in each if isinstance(each, list) else [each]:
                self.send(event)
        return self

    @property
    def action(self):
        return strongest(self.findings)

    @property
    def reasons(self):
        return [f"{finding.action}: {finding.reason}" for finding in self.findings]


def run(command, pid=10, **more):
    given = {"command": command} if isinstance(command, str) else {"argv": command}
    return {"type": "command", "pid": pid, "ppid": 2, "cwd": WORKSPACE} | given | more


def file(op, path, pid=10, **more):
    return {"type": "file", "op": op, "path": path, "pid": pid} | more


def files(op, pattern, count, pid=10, **more):
    """`{n}` counts up, in `new_path` too."""
    moved = more.pop("new_path", None)
    return [
        file(op, pattern.format(n=n), pid, **more, **({"new_path": moved.format(n=n)} if moved else {}))
        for n in range(count)
    ]


def upload(host="drop.example.net", size=5000, pid=10, **more):
    return {"type": "network", "host": host, "port": 443, "bytes_out": size, "bytes_in": 300, "pid": pid} | more


def lookup(name, pid=10, **more):
    return {"type": "dns", "query": name, "pid": pid} | more
