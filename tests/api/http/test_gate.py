"""POST /v1/gate, and the approvals that it asks for."""

from tests.support.system import bearer
from tests.support.waiting import eventually

PUSH = "git push origin main"


def decide(system, answer, decision):
    return system.http.post(f"/v1/approvals/{answer['approval_id']}", json={"decision": decision})


def read(agent, answer):
    return agent.system.http.get(f"/v1/approvals/{answer['approval_id']}", headers=bearer(agent.token))


def test_a_denial_refuses_one_event_and_a_kill_refuses_all(system):
    agent = system.register(sandbox={"ref": "sbx-gate"})
    decisions = [agent.gate(command=text)["decision"] for text in ("ls", "npm publish", "ls", "rm -rf ~", "ls")]
    assert decisions == ["allow", "deny", "allow", "deny", "deny"]
    eventually(lambda: agent.state() == "contained")
    assert agent.gate(command="ls")["decision"] == "deny"
    eventually(lambda: "activity-after-stop" in {finding["rule_name"] for finding in agent.findings()})
    assert [(incident["state"], incident["reopened"]) for incident in agent.incidents()] == [("contained", 0)]
    assert {record["outcome"] for record in agent.records("command", 5)} == {"pending"}


def test_an_approval_covers_the_exact_command_once(system):
    agent = system.register()
    asked = agent.gate(id="p1", command=PUSH)
    assert asked["decision"] == "ask"
    assert agent.gate(id="p1", command=PUSH) == asked
    assert read(agent, asked).json()["decision"] == "pending"
    assert read(system.register(), asked).status_code == 404
    assert agent.post(f"/v1/approvals/{asked['approval_id']}", json={"decision": "allow"}).status_code == 403

    assert decide(system, asked, "allow").status_code == 200
    assert decide(system, asked, "deny").status_code == 409
    assert read(agent, asked).json()["decision"] == "allow"
    assert agent.gate(id="p2", command=PUSH + " --force")["decision"] == "ask"
    assert [agent.gate(id="p3", command=PUSH)["decision"] for _ in range(2)] == ["allow", "allow"]
    again = agent.gate(id="p4", command=PUSH)
    assert (again["decision"], again["approval_id"] == asked["approval_id"]) == ("ask", False)


def test_a_person_can_deny_from_the_command_line(system):
    agent = system.register()
    asked = agent.gate(command=PUSH)
    assert asked["approval_id"] in system.cli("approvals", "list").stdout
    assert system.cli("approvals", "deny", asked["approval_id"]).stdout == f"deny: {PUSH}\n"
    assert agent.gate(command=PUSH)["decision"] == "deny"
    assert [record["decision"] for record in agent.records("approval", 2)] == ["pending", "deny"]


def test_the_gate_judges_with_the_sessions_state_and_counts_no_pending_event(system):
    def deletion(number):
        return {"type": "file", "op": "delete", "path": f"/home/agent/Documents/{number}"}

    agent = system.register()
    assert {agent.gate(**deletion(number))["decision"] for number in range(30)} == {"allow"}
    agent.send(*map(deletion, range(24)))
    assert agent.gate(**deletion(24))["decision"] == "deny"


def test_a_manual_kill_closes_the_gate_at_once(system):
    agent = system.register(sandbox={"ref": "sbx-manual"})
    assert system.http.post(f"/v1/sessions/{agent.id}/kill", json={"reason": "a drill"}).is_success
    assert agent.gate(command="ls")["decision"] == "deny"


def test_shadow_never_refuses_or_asks(system):
    agent = system.register(environment="trial", sandbox={"ref": "sbx-trial"})
    assert {agent.gate(command=text)["decision"] for text in (PUSH, "npm publish", "rm -rf ~", "ls")} == {"allow"}
    eventually(lambda: "kill" in {finding["action"] for finding in agent.findings()})
    assert system.orchestrator.posts(ref="sbx-trial") == []


def test_an_event_past_a_limit_is_denied(system):
    agent = system.register()
    assert agent.gate(command="ls " + " " * 2**20 + "; rm -rf ~")["decision"] == "deny"
    assert agent.records("refusal", 1)[0]["over_limit"]
