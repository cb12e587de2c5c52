"""The disk under the engine's snapshots fails. An agent on the same machine could fill it on purpose."""

import random
import resource

import pytest

from tests.support.orchestrator import FakeOrchestrator
from tests.support.system import System
from tests.support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.slow


def delete(agent, numbers):
    agent.send(*({"type": "file", "id": f"d{n}", "op": "delete", "path": f"/home/agent/notes/{n}"} for n in numbers))


@pytest.fixture
def system(broker, tmp_path):
    with (
        FakeOrchestrator() as orchestrator,
        System(broker, tmp_path, env=orchestrator.env | {"HALTLINE_KAFKA_PARTITIONS": "1"}) as system,
    ):
        yield system


def overfill(system):
    """Give the engine more state than SQLite's cache holds, and no room but for its log. Return a large session."""
    resource.prlimit(system.processes["engine"].process.pid, resource.RLIMIT_FSIZE, (2**16, resource.RLIM_INFINITY))
    choose = random.Random(0)
    for _ in range(120):
        large = system.register(allowed_hosts=[f"{choose.randbytes(30).hex()}.example.com" for _ in range(900)])
    return large


def assert_killed_at_the_25th(wiper):
    delete(wiper, range(12, 25))
    eventually(lambda: wiper.state() == "contained")
    assert [record["event_id"] for record in wiper.records("finding", 1) if record["action"] == "kill"] == ["d24"]


def test_kills_go_on_and_windows_hold_with_no_room_for_snapshots(system):
    engine = system.processes["engine"].process
    wiper = system.register(sandbox={"ref": "box"}, credentials=[{"ref": "key"}])
    delete(wiper, range(12))
    large = overfill(system)

    def engine_says():
        assert engine.poll() is None, system.log("engine")
        [role] = [role for role in system.get("/v1/status")["roles"] if role["role"] == "engine"]
        return role.get("degraded", "")

    assert "snapshots are held in memory" in eventually(engine_says, "the engine to miss its disk")
    assert_killed_at_the_25th(wiper)
    large.send({"type": "heartbeat"})
    assert [record["seq"] for record in large.records(at_least=2)] == [1, 2]
    assert [item["state"] for item in system.items("/v1/verification", session_id=large.id)] == ["intact"]
    assert engine.poll() is None


def test_an_engine_stops_cleanly_when_its_last_snapshots_find_no_room(system):
    engine = system.processes["engine"].process
    wiper = system.register(sandbox={"ref": "box"}, credentials=[{"ref": "key"}])
    delete(wiper, range(12))
    overfill(system).gate(command="ls")  # which returns once the engine has read that far
    engine.terminate()
    assert engine.wait(PATIENCE) == 0, system.log("engine")
    system.kill("engine")
    system.start("engine")
    assert_killed_at_the_25th(wiper)
