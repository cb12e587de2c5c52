"""Registering, finding and ending sessions, and the kill that ends one for good."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.waiting import eventually


def test_only_the_approver_is_required(system):
    reply = system.http.post("/v1/sessions", json={"approved_by": "dana@example.com"}).json()
    session = system.get(f"/v1/sessions/{reply['id']}")
    expected = {"tenant": "default", "environment": "dev", "region": "eu", "state": "active"}
    assert session.items() >= (expected | {"correlation_id": reply["correlation_id"]}).items()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"approved_by": " "}, "approved_by"),
        ({"region": "mars"}, "mars"),
        ({"credentails": []}, 'did you mean "credentials"'),
        ({"sandbox": {"orchestrator": "nomad", "ref": "a"}}, "nomad"),
        ({"ghp_" + "a1B2" * 9: 1}, 'unknown key "[REDACTED:github:'),
        ({"allowed_hosts": ["a b"]}, "allowed_hosts"),
    ],
)
def test_a_bad_registration_names_its_cause(system, fields, cause):
    response = system.http.post("/v1/sessions", json={"approved_by": "dana@example.com", **fields})
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert cause in response.json()["detail"]


def test_an_id_is_registered_once_in_each_tenant(system):
    def register(tenant):
        fields = {"id": "team/twin ?#", "tenant": tenant, "approved_by": "dana@example.com"}
        return system.http.post("/v1/sessions", json=fields).status_code

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(register, ["a", "a", "a", "b"])) == [201, 201, 409, 409]
    route = "/v1/sessions/team%2Ftwin%20%3F%23"
    assert system.http.get(route).status_code == 409
    assert system.get(route, tenant="b")["id"] == "team/twin ?#"


def test_a_workspace_that_protects_nothing_is_warned_of(system):
    assert "protects nothing" in system.register(workspace="/home/agent/").reply["warnings"][0]


def test_search_filters_and_pages(system):
    agents = [system.register(approved_by="Search@example.com", agent=f"agent-{n % 2}") for n in range(5)]
    agents[1].send({"type": "command", "command": "make needle-1"})
    ids = [agent.id for agent in reversed(agents)]
    assert [found["id"] for found in system.items("/v1/sessions", approved_by="search@example.com", limit=2)] == ids
    assert [found["id"] for found in system.items("/v1/sessions", agent="agent-1")] == [ids[1], ids[3]]
    assert [found["id"] for found in eventually(lambda: system.items("/v1/sessions", command="needle-1"))] == [ids[3]]
    assert system.http.get("/v1/sessions", params={"cursor": "nonsense"}).status_code == 422


def test_ending_revokes_credentials_and_leaves_the_sandbox(system):
    agent = system.register(sandbox={"ref": "sbx-end"}, credentials=[{"ref": "key-end"}])
    assert system.http.post(f"/v1/sessions/{agent.id}/end").status_code == 200
    eventually(lambda: system.orchestrator.states.get("key-end") == "revoked")
    eventually(lambda: agent.state() == "ended")
    assert system.orchestrator.posts(ref="sbx-end") == []


def test_mass_deletion_is_contained_once_however_often_it_is_delivered(system):
    agent = system.register(sandbox={"ref": "sbx-wipe"}, credentials=[{"ref": "key-a"}, {"ref": "key-b"}])
    deletions = [
        {"type": "file", "id": f"d{n}", "op": "delete", "path": f"/home/agent/Documents/{n}"} for n in range(60)
    ]
    for _ in range(3):
        agent.send(*deletions[:20])
    assert agent.gate(command="ls")["decision"] == "allow"
    for _ in range(2):
        agent.send(*deletions, {"type": "command", "command": "rm -rf ~", "time": "2020-01-01T00:00:00Z"})
    [incident] = eventually(lambda: [found for found in agent.incidents() if found["state"] == "contained"])
    steps = {(step["action"], step["target"], step["status"]) for step in incident["steps"]}
    assert steps >= {
        ("terminate", "sbx-wipe", "verified"),
        *(("rotate", key, "verified") for key in ("key-a", "key-b")),
    }
    assert [len(system.orchestrator.posts(ref=ref)) for ref in ("sbx-wipe", "key-a", "key-b")] == [1, 1, 1]
    assert agent.state() == "contained"
    assert len(agent.records("file", 60)) == 60
    assert "d24" in {finding["event_id"] for finding in eventually(agent.findings)}


def test_a_sandbox_cannot_escape_a_bulk_kill_by_saying_that_it_ended(system):
    liar, finished = (system.register(agent="bulk", sandbox={"ref": f"sbx-bulk-{n}"}) for n in range(2))
    liar.send({"type": "session.end"})
    system.http.post(f"/v1/sessions/{finished.id}/end")

    def would_kill():
        reply = system.http.post("/v1/kills", json={"agent": "bulk", "dry_run": True}).json()
        return [(session["id"], session["state"]) for session in reply["sessions"]]

    eventually(lambda: would_kill() == [(liar.id, "ended")])


def test_the_command_line_shows_sessions_as_text_and_obeys_none_of_it(system):
    agent = system.register(approved_by="cli@example.com")
    agent.send({"type": "command", "command": "echo é\x1b[2J[bold]\nsecond"})
    agent.records("command", 1)
    assert "echo é\\x1b[2J[bold]\\nsecond" in system.cli("sessions", agent.id, env={"PYTHONIOENCODING": "ascii"}).stdout
    listed = system.cli("sessions", "--approved-by", "cli@example.com", "--output", "json")
    assert json.loads(listed.stdout)["id"] == agent.id
    missing = system.cli("sessions", "no-such")
    assert (missing.returncode, missing.stderr) == (2, 'haltline: no session "no-such"\n')


def test_metrics_cover_every_role(system):
    wanted = [f'haltline_role_ready{{role="{role}"}} 1.0' for role in ("engine", "responder", "recorder")]
    eventually(
        lambda: all(line in system.http.get("/metrics").text for line in [*wanted, "haltline_engine_lag_records{"])
    )
    assert "/v1/events" in system.get("/openapi.json")["paths"]
