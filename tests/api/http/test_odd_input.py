"""Bytes that are not UTF-8, refused events, odd ids and strangers' bodies, from the outside."""

import http.client
import json
import re
import secrets
from urllib.parse import quote

import pytest

from tests.support.system import bearer
from tests.support.waiting import eventually

SPELLINGS = {
    "raw": lambda byte: bytes([byte]),
    "escaped": lambda byte: rb"\udc%02x" % byte,
    "high surrogate": lambda byte: rb"\ud8%02x" % byte,
}


def deletions(session_id, spelling="raw"):
    """Thirty, of files whose names differ only in a byte that is not UTF-8."""
    line = b'{"session_id": "%s", "type": "file", "op": "delete", "path": "/home/agent/notes/caf%s"}'
    return [line % (session_id.encode(), SPELLINGS[spelling](0xC0 + number)) for number in range(30)]


def fired(agent):
    return [finding["rule_name"] for finding in eventually(agent.findings)]


@pytest.mark.parametrize(("route", "spelling"), [("events", "raw"), ("events", "escaped"), ("ingest/auto", "raw")])
def test_deletions_count_whatever_bytes_their_paths_hold(system, route, spelling):
    agent = system.register()
    reply = agent.post(f"/v1/{route}", content=b"\n".join(deletions(agent.id, spelling))).json()
    assert (reply["accepted"], fired(agent)) == (30, ["mass-deletion-outside"])
    assert agent.records("file", 30)[0]["path"] == r"/home/agent/notes/caf\xc0"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_scan_counts_them_too(system, tmp_path, spelling):
    (log := tmp_path / "events.jsonl").write_bytes(b"\n".join(deletions("s", spelling)))
    result = system.cli("scan", str(log), "--home", "/home/agent", "--workspace", "/w", "--output", "json")
    assert (result.returncode, json.loads(result.stdout)["rule_name"]) == (1, "mass-deletion-outside")


def test_ship_the_gate_and_a_hook_read_them_too(system, tmp_path):
    shipped, gated, hooked = system.register(), system.register(), system.register()
    lines = deletions(shipped.id)
    (log := tmp_path / "events.jsonl").write_bytes(b"\n".join(lines) + b"\n")
    assert system.cli("ship", str(log), "--once", "--state", str(tmp_path / "state")).returncode == 0
    assert fired(shipped) == ["mass-deletion-outside"]
    lines = deletions(gated.id)
    gated.post("/v1/events", content=b"\n".join(lines[:24]))
    assert gated.post("/v1/gate", content=lines[24]).json()["halt"]
    call = b'{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "rm -rf ~ caf\xe9"}}'
    assert hooked.post("/v1/hooks/claude-code", content=call).json()["continue"] is False


@pytest.mark.parametrize(
    ("route", "body", "status", "rule"),
    [
        ("events", b'{"type": "file"}', 200, "event-rejected"),
        ("events", b"\x1f\x8bnot gzip", 400, "event-rejected"),
        ("events", b" " * (2**24 + 1), 413, "event-over-limit"),
        ("gate", b'{"type": "file"}', 422, "event-rejected"),
        ("gate", b'{"session_id": "another", "type": "heartbeat"}', 404, "event-rejected"),
        ("hooks/codex", b"[", 200, "event-rejected"),
        ("ingest/falco", b"{}", 200, "event-rejected"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_whatever_is_refused_is_recorded_and_alerts(system, route, body, status, rule):
    agent = system.register()
    assert agent.post(f"/v1/{route}", content=body).status_code == status
    assert (len(agent.records("refusal", 1)), fired(agent)) == (1, [rule])


def test_a_sensors_flood_of_bad_lines_is_one_alert_in_each_session_that_it_may_see(system):
    noisy, quiet, foreign = system.register(), system.register(), system.register(tenant="globex")
    names = [noisy.id] * 2000 + [foreign.id, "never-heard-of", quiet.id]
    body = "\n".join(f'{{"session_id": "{name}", "bytes": NaN}}' for name in names)
    sensor = bearer(system.token("sensor", tenant="default"))
    assert len(system.http.post("/v1/events", content=body, headers=sensor).json()["rejected"]) == len(names)
    assert fired(noisy) == fired(quiet) == ["event-rejected"]
    assert (len(noisy.records("refusal", 100)), foreign.records("refusal")) == (100, [])
    assert system.http.get("/v1/sessions/never-heard-of").status_code == 404


@pytest.mark.slow
def test_any_id_that_registers_is_within_reach(system):
    odd = "\uffff\ufffe\U0010ffff\U0001f600 /../%2F%25%zz?#&+\\'\"\r\n\u202e{0}"
    mark = secrets.token_hex(3)
    name, tenant, person = f"-{mark}{odd} ", f"t{mark}{odd}", f"p{mark}{odd}"
    twins = [system.register(id=f"{mark}{between}b") for between in ("/", "%2F", "\uffff")]
    for twin in twins:
        assert system.get(f"/v1/sessions/{quote(twin.id, safe='')}")["id"] == twin.id
    agent = system.register(id=name, tenant=tenant, approved_by=person, sandbox={"ref": f"box{mark}"})
    agent.send({"type": "command", "command": "ls"})
    path = f"/sessions/{quote(name, safe='')}"
    eventually(lambda: system.items(f"/v1{path}/events", type="command", tenant=tenant))
    assert [found["id"] for found in system.items("/v1/sessions", approved_by=person, tenant=tenant)] == [name]
    assert system.cli("kill", "--tenant", tenant, "--reason", "a test", "--", name).returncode == 0
    eventually(lambda: system.get(f"/v1{path}")["state"] == "contained")
    reads = [f"/v1{path}/export", f"/v1{path}/coverage", path, f"{path}/records", f"{path}/replay"]
    reads += [f"/v1/reports/{report}/{quote(name, safe='')}" for report in ("posture", "postmortem")]
    assert {route: system.http.get(route).status_code for route in reads} == dict.fromkeys(reads, 200)
    for method in ("PUT", "DELETE"):
        assert system.http.request(method, f"/v1{path}/legal-hold").is_success
    assert system.http.delete(f"/v1{path}").is_success
    eventually(lambda: system.http.get(f"/v1{path}").status_code == 404)


@pytest.mark.parametrize(
    "fields", [{"id": "."}, {"id": ".."}, {"id": "a\0"}, {"tenant": "a\0"}, {"approved_by": "a\0"}]
)
def test_a_name_that_some_client_could_not_reach_is_refused(system, fields):
    reply = system.http.post("/v1/sessions", json={"approved_by": "dana"} | fields)
    assert (reply.status_code, reply.json()["detail"].partition(": must not")[0]) == (422, *fields)


def test_every_route_refuses_a_stranger_before_the_body_is_sent(system):
    routes = [
        (method.upper(), re.sub(r"\{\w+\}", "x", path))
        for path, methods in system.get("/openapi.json")["paths"].items()
        for method in methods
        if method != "get" and path not in ("/v1/slack/actions", "/v1/login/device")
    ]
    statuses = {}
    for method, path in [*routes, ("POST", "/pause"), ("POST", "/sessions/x/kill")]:
        connection = http.client.HTTPConnection("127.0.0.1", system.port, timeout=30)
        connection.request(method, path, headers=bearer("none") | {"Content-Length": str(2**24)})
        statuses[method, path] = connection.getresponse().status
        connection.close()
    assert len(statuses) > 20
    assert statuses == dict.fromkeys(statuses, 401)


@pytest.mark.parametrize("path", ["/v1/slack/actions", "/sign-in"])
def test_a_route_that_must_read_to_know_its_caller_reads_little(system, path):
    assert system.http.post(path, content=b"a" * (2**18 + 1), headers=bearer("none")).status_code == 413
