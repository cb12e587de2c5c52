"""Saves what one release writes, for test_upgrade.py to open with every later one.

In a checkout of that release:

    PYTHONPATH=. uv run python PATH/TO/make_fixture.py RELEASE.tar.xz

Commit the result beside this file, and never make it again. Its keys and tokens guard nothing else.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.local.up import Up, haltline
from tests.support.orchestrator import FakeOrchestrator
from tests.support.waiting import eventually

# Nothing may run out while the fixture ages, so every duration is a century.
POLICY = """\
default_region: eu
regions: {eu: {retention: 36500d}}
approvals: {expire_after: 36500d}
thresholds: {destroyed_window: 36500d}
environments: {dev: {allowed_hosts: [git.example.com]}}
"""
SETTINGS = {"HALTLINE_KAFKA_PARTITIONS": "2", "HALTLINE_INSTANCE": "fixture"}
LEFT_OUT = ("data/logs", "data/store/config.xml")  # they name the scratch folder, and every start writes them


class Writer:
    def __init__(self):
        self.tokens, self.replies = {}, {}

    def register(self, up, name):
        fields = {"id": name, "approved_by": "dana@example.com", "tenant": "acme", "agent": "claude-code"}
        fields |= {"workspace": "/workspace/shop", "home": "/home/agent", "sandbox": {"ref": f"sbx-{name}"}}
        fields |= {"credentials": [{"ref": f"token-{name}"}]}
        self.tokens[name] = up.api.post("/v1/sessions", json=fields).raise_for_status().json()["token"]

    def post(self, up, name, path, body):
        headers = {"Authorization": f"Bearer {self.tokens[name]}"}
        return up.api.post(path, json=body, headers=headers).raise_for_status().json()

    def send(self, up, name, *events):
        reply = self.post(up, name, "/v1/events", [{"session_id": name, **event} for event in events])
        assert reply["accepted"] == len(events)

    def act(self, up):
        for name in ("honest", "killed", "deleting", "asking", "held", "erased", "unjudged"):
            self.register(up, name)
            self.send(up, name, {"id": "first", "type": "command", "command": "python tidy.py", "pid": 10})
        self.send(
            up,
            "honest",
            {"type": "file", "op": "write", "path": "/workspace/shop/größe.py", "bytes": 7, "pid": 10},
            {"type": "dns", "query": "git.example.com", "answers": ["192.0.2.7"]},
            {"type": "network", "host": "git.example.com", "port": 443, "bytes_out": 900, "note": {"kept": [1]}},
        )
        self.send(up, "killed", {"type": "command", "command": "rm -rf ~"})
        photos = (f"/home/agent/photos/{number}.jpg" for number in range(20))
        self.send(up, "deleting", *({"id": path, "type": "file", "op": "delete", "path": path} for path in photos))
        self.question = {"session_id": "asking", "type": "command", "command": "git push --force origin main"}
        self.approval = self.post(up, "asking", "/v1/gate", self.question)["approval_id"]
        assert self.approval
        for name in ("analyst", "revoked"):
            token = up.api.post("/v1/tokens", json={"name": name, "role": "analyst", "tenant": "acme"}).json()
            self.tokens[name] = token["token"]
        up.api.delete(f"/v1/tokens/{token['id']}").raise_for_status()
        for name in ("honest", "held", "erased"):
            up.api.post(f"/v1/sessions/{name}/end").raise_for_status()
        up.api.put("/v1/sessions/held/legal-hold").raise_for_status()
        eventually(lambda: up.api.get("/v1/sessions/killed").json()["state"] == "contained")
        eventually(lambda: up.api.delete("/v1/sessions/erased").is_success)

    def read(self, up):
        eventually(lambda: len(up.items("/v1/sessions/deleting/events", type="file")) == 20)
        paths = ["/v1/tokens", "/v1/incidents", "/v1/findings", f"/v1/approvals/{self.approval}"]
        for name in ("honest", "killed", "deleting", "asking", "held"):
            paths += [f"/v1/sessions/{name}", f"/v1/sessions/{name}/events"]
        for path in paths:
            self.replies[path] = eventually(lambda path=path: up.api.get(path).is_success) and up.api.get(path).json()
        self.replay = up.api.post("/v1/replays", json={"session_id": "killed"}).raise_for_status().json()
        Path("key.pem").write_text(up.api.get("/v1/key").raise_for_status().text)
        Path("export.jsonl").write_bytes(up.api.get("/v1/sessions/killed/export").raise_for_status().content)

    def leave_events_unjudged(self, up):
        engine = up.part("engine")
        engine.suspend()
        self.send(up, "unjudged", *({"type": "command", "command": f"echo {number}"} for number in range(3)))
        up.process.terminate()
        engine.kill()
        up.process.wait()


def anonymous(member):
    return None if member.name in LEFT_OUT else member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(target):
    writer = Writer()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), FakeOrchestrator() as orchestrator:
        Path("policy.yml").write_text(POLICY)
        # The first run ends with a snapshot of each session, and the second with events still waiting in Kafka.
        with Up(Path("data"), "--policy", "policy.yml", **SETTINGS, **orchestrator.env) as up:
            up.wait_ready()
            writer.act(up)
            up.stop()
        with Up(Path("data"), "--policy", "policy.yml", **SETTINGS, **orchestrator.env) as up:
            up.wait_ready()
            writer.read(up)
            writer.leave_events_unjudged(up)
        haltline("backup", "backup.zip", "--data-dir", "data").check_returncode()
        Path("written.json").write_text(json.dumps(vars(writer), indent=1))
        with tarfile.open(target, "w:xz", preset=9) as archive:
            for name in ("data", "backup.zip", "export.jsonl", "key.pem", "policy.yml", "written.json"):
                archive.add(name, filter=anonymous)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
