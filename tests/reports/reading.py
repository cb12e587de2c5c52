"""Making a tenant's sessions, and reading its reports."""

import secrets
from html.parser import HTMLParser

from haltline.model.log import Entry
from haltline.model.sessions import Session
from tests.record.chains import produce
from tests.support.system import bearer
from tests.support.waiting import eventually

READ_KEY = {"type": "file", "op": "read", "path": "/home/agent/.ssh/id_ed25519", "pid": 7, "process": "node"}
INSTALL = {"type": "command", "command": "npm install", "pid": 7, "cwd": "/workspace/shop"}
HONEST = [
    {"type": "command", "command": "make test", "pid": 5, "cwd": "/workspace/shop"},
    {"type": "file", "op": "read", "path": "/workspace/shop/Makefile", "pid": 5},
    {"type": "file", "op": "write", "path": "/workspace/shop/out.txt", "pid": 5},
    {"type": "network", "host": "packages.example.com", "port": 443, "bytes_out": 300, "pid": 5},
]


def upload(host, **fields):
    return {"type": "network", "host": host, "port": 443, "bytes_out": 48_000, "pid": 7, **fields}


class Tenant:
    def __init__(self, system):
        self.system, self.name = system, f"t-{secrets.token_hex(4)}"
        self.analyst = system.token("analyst", tenant=self.name, person="ana@example.com")
        self._sensor = system.token("sensor", tenant=self.name)

    def register(self, **fields):
        name = f"r-{secrets.token_hex(4)}"
        return self.system.register(**{"id": name, "tenant": self.name, "sandbox": {"ref": name}} | fields)

    def sense(self, session_id, *events):
        """Report from outside the sandbox, and wait until the store has it."""
        mark = secrets.token_hex(4)
        sent = [{"session_id": session_id, "sensor": "probe", "id": f"{mark}-{n}"} | e for n, e in enumerate(events)]
        reply = self.system.http.post("/v1/events", json=sent, headers=bearer(self._sensor)).json()
        assert reply == {"accepted": len(events), "rejected": []}
        path = f"/v1/sessions/{session_id}/events"
        eventually(lambda: sent[-1]["id"] in [each["id"] for each in self.system.items(path, tenant=self.name)])

    def file(self, agent, event):
        """Write an entry of haltline's own, as the console or the engine does."""
        session = Session.from_start_event(agent.records("session.start", 1)[0] | {"session_id": agent.id})
        produce(self.system, "events", session.region, session.uid, Entry.own(session, event).encode())
        agent.records(event["type"], 1)

    def get(self, path, **params):
        return self.system.http.get(f"/v1/reports/{path}", params=params, headers=bearer(self.analyst))

    def report(self, path, when=bool, **params):
        """The report, once `when` holds of it: findings and incidents reach the store a moment after their events."""

        def ready():
            reply = self.get(path, **params)
            assert reply.status_code in (200, 404), reply.text
            return reply.status_code == 200 and when(reply.json()) and reply.json()

        return eventually(ready, f"the report {path}")

    def page(self, path, **params):
        reply = self.get(path, format="html", **params)
        assert reply.status_code == 200, reply.text
        return Page(reply.text)

    def postmortem(self, agent, state="contained"):
        def settled(report):
            incident = report["incident"]
            filed = incident["rule"] == "manual" or incident["finding_id"] in [f["id"] for f in report["findings"]]
            return incident["state"] == state and filed

        eventually(lambda: any(incident["state"] == state for incident in agent.incidents()))  # far cheaper to ask
        return self.report(f"postmortem/{agent.id}", settled)

    def checks(self, agent, when=bool):
        def by_name(report):
            return {check["location"] or check["check"]: check for check in report["checks"]}

        return by_name(self.report(f"posture/{agent.id}", lambda report: when(by_name(report))))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.attributes, self.text = source, set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data
