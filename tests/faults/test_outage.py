"""The broker is killed, or its connections are reset, under a running system."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.broker import RunningBroker
from tests.support.flaky_network import RelayedBroker
from tests.support.orchestrator import FakeOrchestrator
from tests.support.system import System
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


def deletions(agent, numbers):
    paths = {f"d{number}": f"/home/agent/notes/{number}" for number in numbers}
    return [{"session_id": agent.id, "type": "file", "op": "delete", "id": name, "path": paths[name]} for name in paths]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outage")
    relayed = RelayedBroker(folder / "kafka")
    with (
        relayed.relay as relay,
        RunningBroker(relayed) as broker,
        FakeOrchestrator() as orchestrator,
        System(broker, folder / "system", env=orchestrator.env) as system,
    ):
        yield relay, broker, orchestrator, system


def test_a_storm_of_resets_stops_no_role_and_costs_no_event_or_kill(running):
    relay, _, orchestrator, system = running
    agent, chance, resets = system.register(sandbox={"ref": "stormy"}), random.Random(0), 0

    def send_each():
        for event in deletions(agent, range(25)):
            eventually(lambda event=event: agent.post("/v1/events", json=event).status_code == 200)

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send_each)
        while resets < 3000:
            resets += relay.reset(lambda: chance.random() < 0.5)
            time.sleep(chance.uniform(0, 0.01))  # the storm's pace
        sending.result()
    system.wait_ready()
    eventually(lambda: agent.state() == "contained")
    assert [record["id"] for record in agent.records("file", 25)] == [f"d{number}" for number in range(25)]
    assert len(orchestrator.posts("terminate", "stormy")) == 1


def test_ingest_refuses_without_a_broker_and_nothing_is_lost_or_doubled_after(running):
    _, broker, orchestrator, system = running
    agent = system.register(sandbox={"ref": "sbx"})
    agent.send(*deletions(agent, range(15)))
    broker.kill()
    refused = agent.post("/v1/events", json=deletions(agent, range(15, 25)))
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert agent.gate(command="ls")["decision"] == "deny"
    assert system.http.get("/readyz", params={"role": "api"}).status_code == 503

    broker.start()
    eventually(lambda: agent.post("/v1/events", json=deletions(agent, range(15, 25))).status_code == 200)
    eventually(lambda: agent.state() == "contained")
    assert [record["id"] for record in agent.records("file", 25)] == [f"d{number}" for number in range(25)]
    assert len(orchestrator.posts("terminate", "sbx")) == 1
    system.wait_ready()
