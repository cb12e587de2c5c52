"""Sessions recorded by the engine's and the responder's own code, with no broker and a clock that tests set."""

from collections import deque
from functools import cache

from haltline.ingest.intake import admit, opening
from haltline.model.log import Entry, Record
from haltline.model.sessions import Session
from haltline.model.times import SECOND
from haltline.offline.bundles import read_bundle
from haltline.record.redaction.redactor import Redactor
from haltline.replay.changes import Changes
from haltline.replay.run import Replay
from haltline.replay.setups import prepare
from haltline.respond.runbooks.response_state import ResponseState
from haltline.roles.engine.session_log import Results, SessionLog
from tests.respond.runbooks.simulation import START, Simulation

REDACTOR = Redactor(b"k" * 32)
SHIPPED = read_bundle()
SESSION = {
    "id": "s-1",
    "uid": "u" * 32,
    "correlation_id": "c-1",
    "region": "local",
    "started": START,
    "approved_by": "dana@example.com",
    "workspace": "/workspace/shop",
    "home": "/home/agent",
    "allowed_hosts": ["packages.example.com"],
    "sandbox": {"ref": "sbx"},
    "credentials": [{"ref": "token"}],
}


def deletions(count, folder="/home/agent/docs"):
    return [{"type": "file", "op": "delete", "path": f"{folder}/{n}.txt"} for n in range(count)]


def command(text, **fields):
    return {"type": "command", "command": text, "cwd": "/workspace/shop", **fields}


def rule(word, action="kill", name="mine"):
    return {
        "title": f"It says {word}",
        "name": name,
        "logsource": {"category": "process_creation"},
        "detection": {"said": {"CommandLine|contains": word}, "condition": "said"},
        "haltline": {"action": action},
    }


@cache
def _setup(changes_json):
    return prepare(SHIPPED, Changes.model_validate_json(changes_json))


class Recording:
    """`world` is the responder's simulated orchestrator, which tests may script."""

    def __init__(self, config=None, **session):
        self.session = Session.model_validate(SESSION | session)
        self.now, self.records, self.findings, self.bundles = self.session.started, [], {}, {}
        self.world = Simulation()
        self.world.session, self.world.state = self.session, ResponseState(session=self.session)
        self.world._pending.clear()
        self._announced = 0
        self.configure(**(config or {}))
        start = opening(self.session, REDACTOR)
        self.log = SessionLog.start(start)
        self._apply(start)

    def configure(self, **changes):
        self.setup = _setup(Changes(**changes).model_dump_json())
        self.bundles[self.setup.version] = self.setup.bundle
        self.world.runbooks = self.setup.runbooks

    def send(self, *events, every=1, origin="sensor"):
        for event in events:
            self.wait(every)
            self._apply(
                admit({"session_id": self.session.id, **event}, self.session, origin, self.now, redactor=REDACTOR)
            )
        return self

    def ask(self, event):
        self.wait(1)
        pending = {"session_id": self.session.id, "outcome": "pending", **event}
        entry = admit(pending, self.session, "session", self.now, redactor=REDACTOR)
        entry.reply = "gate"
        return self._apply(entry)[0]

    def decide(self, decision):
        [approval] = self.log.gate.waiting()
        self.own(approval.model_copy(update={"decision": decision, "decided_by": "sam"}).event())

    def own(self, event):
        self._apply(Entry.own(self.session, event, self.now))

    def order(self, name):
        self.world.now = self.now
        self.world.order(name)
        self._announce()

    def wait(self, seconds):
        """Let time pass, with each time-out a little after it is due."""
        end = self.now + int(seconds * SECOND)
        while (due := self.log.deadline()) is not None and due + 1000 <= end and (entries := self.log.due(due + 1000)):
            self.now = max(self.now, due + 1000)
            self._apply(*entries)
        self.now = end
        self.world.run(max(0, end - self.world.now) / SECOND)
        self._announce()
        return self

    def through(self, reader, records=None, **changes):
        for record in self.records if records is None else records:
            reader.add(record, prepare(self.bundles[record.config], Changes(**changes)))
        return reader.finish(self.now)

    def replay(self, records=None, every_event=False, **changes):
        return self.through(Replay(self.session, self.setup, every_event=every_event), records, **changes)

    def live_findings(self):
        return [finding.model_dump(mode="json") for finding in self.findings.values()]

    def _apply(self, *entries):
        waiting, answers = deque(entries), []
        while waiting:
            out = Results()
            self.log.apply(waiting.popleft(), self.setup.rules, self.setup.version, out)
            self.records += map(Record.decode, out.records)
            answers += [answer for _, answer in out.replies]
            waiting += [Entry.decode(entry.encode()) for entry in out.entries]
            for verdict in out.verdicts:
                if verdict.finding:
                    self.findings[verdict.finding.id] = verdict.finding
                self.world.now = max(self.world.now, self.now)
                self.world.tell(verdict)
        self._announce()
        return answers

    def _announce(self):
        incident = self.world.incident
        if incident and incident.revision > self._announced:
            self._announced = incident.revision
            mark = f"{incident.id}/{incident.revision}"
            self.own({**incident.view(), "type": "incident", "id": mark, "incident_id": incident.id})
