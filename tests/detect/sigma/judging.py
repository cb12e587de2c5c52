"""Small rules, and one session to try them on."""

import orjson
import yaml

from haltline.detect.core import Judge, Ruleset
from haltline.ingest.intake import admit
from haltline.model.bundle import Bundle
from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import SECOND, parse_time
from haltline.offline.bundles import DEFAULT_RULES, read_bundle

START = parse_time("2026-03-02T10:00:00Z")


def rule(name, selection=None, category="process_creation", detection=None, **haltline):
    detection = detection or {"selection": selection, "condition": "selection"}
    source = {"product": "linux", "category": category}
    return {"title": name, "name": name, "logsource": source, "detection": detection, "haltline": haltline}


def correlation(name, kind, rules, timespan="60s", haltline=None, **more):
    more = {key.replace("_", "-"): value for key, value in more.items()}
    body = {"type": kind, "rules": rules, "timespan": timespan, **more}
    return {"title": name, "name": name, "correlation": body, "haltline": haltline}


def compiled(*documents, policy=None):
    text = yaml.safe_dump_all(documents, sort_keys=False)
    return Ruleset.compile(Bundle(rules={"rules.yml": text}, policy=yaml.safe_dump(policy)))


def session_rules():
    """The built-in rules about sensors, refusals and baselines."""
    return Ruleset.compile(read_bundle(None, [DEFAULT_RULES / "session"], default_rules=False))


def command(text, **more):
    return {"type": "command", "command": text, "cwd": "/work/app", **more}


def delete(path, **more):
    return {"type": "file", "op": "delete", "path": path, **more}


def connect(host, **more):
    return {"type": "network", "host": host, "port": 443, **more}


class Run:
    """Times are seconds after `START`. An event is received when it happens, unless `received` says otherwise."""

    def __init__(self, rules, **session):
        fields = {"id": "s", "uid": "u", "correlation_id": "c", "region": "local", "started": START}
        fields |= {"approved_by": "dana", "workspace": "/work/app", "home": "/home/a"}
        self.session = Session.model_validate(fields | session)
        self.rules, self.judge = rules, Judge(self.session)
        self.findings, self.notes = [], []

    def send(self, event, at=0, received=None, origin="sensor"):
        event = {"session_id": "s", "time": _instant(at), **event}
        return self._observe(admit(event, self.session, origin, _instant(at if received is None else received)))

    def own(self, event, at=0):
        return self._observe(Entry.own(self.session, {"id": f"own-{at}", **event}, _instant(at)))

    def tick(self):
        """As the engine does: at the time that the judge asked for."""
        return self._observe(Entry.own(self.session, {"type": "tick", "id": "tick"}, self.judge.deadline()))

    def restart(self):
        self.judge = Judge.load(self.session, orjson.loads(orjson.dumps(self.judge.dump())))

    def fired(self):
        return [(finding.rule_name, finding.event_id) for finding in self.findings if finding.count == 1]

    def _observe(self, entry):
        judgement = self.judge.observe(entry, self.rules)
        self.findings += judgement.findings
        self.notes += judgement.notes
        return judgement


def _instant(seconds):
    return START + round(seconds * SECOND)
