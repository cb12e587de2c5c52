"""Notices and buttons through the real roles and broker."""

import json
import secrets

import pytest

from tests.respond.drivers.server import Recorder
from tests.respond.drivers.steps import with_rules
from tests.support.orchestrator import FakeOrchestrator
from tests.support.slack import FakeSlack, buttons
from tests.support.system import System
from tests.support.waiting import eventually

POLICY = """
kill_budget: {kills: 0, per: 10m}
approvals: {allow_own: false}
"""
LEE, DANA, UNNAMED, STRANGER = "U0LEE", "U0DANA", "U0UNNAMED", "U0STRANGER"


class World:
    def __init__(self, system, slack, orchestrator, splunk):
        self.system, self.slack, self.orchestrator, self.splunk = system, slack, orchestrator, splunk

    def register(self):
        name = f"s-{secrets.token_hex(4)}"
        return self.system.register(id=name, sandbox={"ref": name}, credentials=[{"ref": f"{name}-token"}])

    def message(self, agent, button):
        def shown():
            return [each for each in self.slack.about(agent.id) if button in buttons(each)]

        return eventually(shown, f"a {button} button")[0]

    def frozen(self):
        """A session that the kill budget has frozen, and the message that asks about it."""
        agent = self.register()
        agent.send({"type": "command", "command": "please kill"})
        eventually(lambda: agent.state() == "frozen")
        return agent, self.message(agent, "resume")

    def post(self, payload, **options):
        return self.system.http.post("/v1/slack/actions", **self.slack.signed(payload, **options))

    def refusal(self, payload):
        before = len(self.slack.sent("chat.postEphemeral"))
        assert self.post(payload).status_code == 200
        [told] = eventually(lambda: self.slack.sent("chat.postEphemeral")[before:])
        assert told["user"] == payload["user"]["id"]
        return told["text"]


@pytest.fixture(scope="module")
def world(broker, tmp_path_factory):
    with FakeSlack() as slack, FakeOrchestrator() as orchestrator, Recorder() as splunk:
        env = {
            "HALTLINE_SLACK_USERS": f"{LEE}=lee@example.com, {DANA}=Dana@example.com, {UNNAMED}",
            "HALTLINE_SLACK_APP_TOKEN": "xapp-made-up",
            "HALTLINE_SPLUNK_URL": splunk.url,
            "HALTLINE_SPLUNK_TOKEN": "made-up",
        }
        folder, roles = tmp_path_factory.mktemp("notify"), ("api", "engine", "responder")
        with with_rules(System(broker, folder, POLICY, slack.env | orchestrator.env | env, roles)) as system:
            yield World(system, slack, orchestrator, splunk)


def decisions(agent):
    return [(decision["order"], decision["by"]) for decision in agent.incidents()[0]["decisions"]]


def test_only_a_fresh_signed_press_of_a_listed_user_is_obeyed_and_only_once(world):
    agent, message = world.frozen()
    kill = world.slack.press(message, "kill", LEE)
    signed = world.slack.signed(kill)
    for request in (
        signed | {"content": signed["content"] + "+"},
        signed | {"headers": {}},
        signed | {"headers": signed["headers"] | {"X-Slack-Request-Timestamp": "soon"}},
        signed | {"content": b"\xff"},
        world.slack.signed(kill, age=600),
    ):
        assert world.system.http.post("/v1/slack/actions", **request).status_code == 401
    assert "not listed" in world.refusal(world.slack.press(message, "kill", STRANGER))
    assert world.post({"type": "view_closed"}).status_code == 200
    assert agent.state() == "frozen"

    resume = world.slack.press(message, "resume", LEE)
    assert world.post(resume).status_code == 200
    eventually(lambda: agent.state() == "active" and world.orchestrator.states[agent.id] == "running")
    agent.send({"type": "command", "command": "please kill again"})
    eventually(lambda: agent.state() == "frozen")
    for payload in (resume, kill, kill):
        assert world.post(payload).status_code == 200
    eventually(lambda: world.slack.about(f"{agent.id}: contained", "token: verified"))
    assert decisions(agent) == [("dismiss", "lee@example.com"), ("kill", "lee@example.com")]


def test_going_ahead_over_socket_mode(world):
    agent, message = world.frozen()
    eventually(lambda: world.slack.sockets)
    world.slack.send_over_socket("envelope-1", world.slack.press(message, "proceed", UNNAMED))
    eventually(lambda: agent.state() == "contained" and world.slack.acknowledged == ["envelope-1"])
    assert decisions(agent) == [("approve", f"slack:{UNNAMED}")]


def test_a_button_answers_only_its_own_question(world):
    agent = world.system.register(id="s-shared", sandbox={"ref": "b"}, credentials=[{"ref": "c", "shared": True}])
    agent.send({"type": "command", "command": "please kill"})
    first = world.message(agent, "resume")
    world.post(world.slack.press(first, "proceed", LEE))
    world.message(agent, "dismiss")
    assert "already been answered" in world.refusal(world.slack.press(first, "proceed", LEE))
    assert world.orchestrator.posts("rotate", "c") == []


@pytest.mark.parametrize(("button", "decision"), [("approve", "allow"), ("deny", "deny")])
def test_an_approval_is_decided_by_someone_other_than_the_sessions_approver(world, button, decision):
    agent = world.register()
    path = f"/v1/approvals/{agent.gate(command='please ask')['approval_id']}"
    message = world.message(agent, "approve")
    for user in (DANA, UNNAMED):
        assert "own session" in world.refusal(world.slack.press(message, "approve", user))
    assert world.system.get(path)["decision"] == "pending"
    world.post(world.slack.press(message, button, LEE))
    eventually(lambda: world.slack.about(agent.id, "Decided by lee@example.com"))
    assert world.system.get(path)["decision"] == decision


def test_an_output_that_is_down_delays_nothing_and_loses_nothing_to_kill_9(world):
    def contain():
        agent = world.register()
        world.system.http.post(f"/v1/sessions/{agent.id}/kill", json={"reason": "a test"}).raise_for_status()
        eventually(lambda: agent.state() == "contained")
        return agent

    def in_splunk(agent):
        events = [json.loads(line)["event"] for *_, body in list(world.splunk.requests) for line in body.split(b"\n")]
        return any(f"{agent.id}: contained" in event["summary"] for event in events)

    waiting, asked = world.frozen()
    world.slack.down = True
    missed_by_slack = contain()
    eventually(lambda: in_splunk(missed_by_slack))
    world.splunk.answer = lambda *_: (503, {})
    missed_by_both = contain()

    world.system.kill("responder")
    world.slack.down = False
    world.system.start("responder")
    world.post(world.slack.press(asked, "kill", LEE))
    for agent in (missed_by_slack, missed_by_both, waiting):
        assert len(eventually(lambda agent=agent: world.slack.about(f"{agent.id}: contained"))) == 1
    assert world.slack.about(f"{waiting.id}: contained")[0]["ts"] == asked["ts"]

    world.splunk.answer = lambda *_: (200, {})
    world.splunk.requests.clear()
    eventually(lambda: in_splunk(missed_by_both) and in_splunk(waiting))
