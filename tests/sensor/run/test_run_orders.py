"""The `run` orchestrator's reading of proofs. Kafka is left out here: test_run_system.py has the real one."""

from types import SimpleNamespace

import pytest

from haltline.model.errors import InvalidError
from haltline.model.runners import RunnerProof
from haltline.model.sessions import Sandbox, Session
from haltline.model.times import now_us
from haltline.respond.targets import Call, UnsupportedError
from haltline.state import runners as module
from haltline.state.runners import Runners, RunOrchestrator

SESSION = Session(id="s", uid="u1", approved_by="dana", region="local", correlation_id="c", started=now_us())


@pytest.fixture
def table(monkeypatch):
    async def put(kind, region, key, value, timeout):
        runners.apply(key, value)

    async def sync(kind):
        pass

    monkeypatch.setattr(module, "_PROOF_WAIT_SECONDS", 0)
    runtime = SimpleNamespace(put=put, regions=["local"], tables=SimpleNamespace(sync=sync))
    runners = Runners(runtime)
    return runners, RunOrchestrator(None, runners)


def call(verb, ordered_seconds_ago=0):
    receipt = {"ordered_us": now_us() - ordered_seconds_ago * 10**6}
    return Call(verb, Sandbox(orchestrator="run", ref="r"), SESSION, f"key-{verb}", now_us(), receipt=receipt)


async def test_a_silent_runner_fails_the_step(table):
    _, orchestrator = table
    assert (await orchestrator.check(call("terminate"))).outcome == "pending"
    with pytest.raises(InvalidError, match="has not answered"):
        await orchestrator.check(call("terminate", module.SILENT_SECONDS + 1))


async def test_only_the_proof_of_this_order_counts(table):
    runners, orchestrator = table
    await runners.put(SESSION, RunnerProof(state="frozen", order="an earlier one"))
    assert (await orchestrator.check(call("freeze"))).outcome == "pending"
    await runners.put(SESSION, RunnerProof(state="frozen", order="key-freeze"))
    assert (await orchestrator.check(call("freeze"))).outcome == "done"
    assert (await orchestrator.check(call("terminate"))).outcome == "pending"


async def test_no_later_order_calls_back_a_kill(table):
    runners, orchestrator = table
    await orchestrator.request(call("terminate"))
    await orchestrator.request(call("resume"))
    assert runners.order("u1").verb == "terminate"
    with pytest.raises(UnsupportedError):
        await orchestrator.request(call("snapshot"))
    await runners.forget("u1")
    assert not runners.uids()
