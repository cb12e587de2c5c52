import json

import pytest

from haltline.model.errors import InvalidError
from haltline.model.sessions import Credential, Sandbox
from haltline.respond.drivers.outbound import retry_after
from haltline.respond.targets import TryLaterError, UnsupportedError
from tests.respond.drivers.steps import Step, use
from tests.support.orchestrator import HANG, LIE, UNSUPPORTED, FakeOrchestrator, Reply, fail, rate_limit

BOX, TOKEN = Sandbox(ref="box-7"), Credential(ref="token-7")


@pytest.fixture
def orchestrator(monkeypatch):
    with FakeOrchestrator() as fake:
        use(monkeypatch, fake.env)
        yield fake
        assert fake.unsigned == []


def says(**fields):
    return Reply(200, body=json.dumps(fields).encode())


@pytest.mark.parametrize(
    ("target", "verb"), [(BOX, "terminate"), (BOX, "freeze"), (TOKEN, "rotate"), (TOKEN, "revoke")]
)
async def test_only_the_get_confirms_a_step(orchestrator, targets, target, verb):
    orchestrator.script(verb, target.ref, LIE)
    step = await Step.registered(targets, target, verb)
    assert [await step.run(), await step.run()] == ["pending", "done"]
    body = {"session_id": "s-41", "incident_id": "inc-1", "reason": "a wipe"}
    assert [(post.key, post.body) for post in orchestrator.posts()] == [(step.call.key, body)] * 2
    assert step.driver.repeatable(step.call) == (verb != "rotate")


@pytest.mark.parametrize("ref", ["a/b c?d#e%2F", "..", "../credentials/x", "büro\r\n"])
async def test_a_ref_stays_one_part_of_the_path(orchestrator, targets, ref):
    assert await (await Step.registered(targets, Sandbox(ref=ref), "terminate")).run() == "done"
    assert orchestrator.states == {ref: "terminated"}


@pytest.mark.parametrize(
    ("reply", "error", "wait"),
    [
        (fail(500), TryLaterError, None),
        (fail(409), TryLaterError, None),
        (rate_limit(7), TryLaterError, 7),
        (UNSUPPORTED, UnsupportedError, None),
        (fail(403), InvalidError, None),
        (Reply(307, acts=False, headers={"Location": "/v1/sandboxes/other/terminate"}), InvalidError, None),
    ],
)
async def test_failures_are_told_apart(orchestrator, targets, reply, error, wait):
    orchestrator.script("terminate", BOX.ref, reply)
    with pytest.raises(error) as raised:
        await (await Step.registered(targets, BOX, "terminate")).request()
    assert (getattr(raised.value, "retry_after", None), orchestrator.states) == (wait, {})


@pytest.mark.parametrize("reply", [HANG, Reply(200, body=b"<html>"), Reply(200, body=b"[]"), says(state=None)])
async def test_silence_and_nonsense_are_for_later(orchestrator, targets, monkeypatch, reply):
    monkeypatch.setenv("HALTLINE_ORCHESTRATOR_TIMEOUT", "0.2")
    orchestrator.always("get", BOX.ref, reply)
    with pytest.raises(TryLaterError):
        await Step.registered(targets, BOX, "terminate")


async def test_not_found_counts_only_for_what_was_seen(orchestrator, targets):
    step = await Step.registered(targets, BOX, "terminate")
    orchestrator.missing.add(BOX.ref)
    assert await step.run() == "gone"
    assert await step.without("pinned").outcome() == "pending"
    with pytest.raises(InvalidError, match="404"):
        await step.without("pinned").request()


@pytest.mark.parametrize(("target", "verb"), [(BOX, "terminate"), (TOKEN, "rotate")])
async def test_another_instance_of_the_name_is_left_alone(orchestrator, targets, target, verb):
    orchestrator.instances[target.ref] = "A"
    step = await Step.registered(targets, target, verb)
    orchestrator.instances[target.ref] = "B"
    assert (await step.run(), orchestrator.posts()) == ("replaced", [])


async def test_a_rotation_from_before_the_session_is_not_taken_for_ours(orchestrator, targets):
    orchestrator.states[TOKEN.ref] = "rotated"
    step = await Step.registered(targets, TOKEN, "rotate")
    assert [await step.outcome(), await step.run()] == ["pending", "done"]


async def test_a_new_secret_in_the_reply_stays_out_of_the_proof(orchestrator, targets):
    orchestrator.always("get", TOKEN.ref, says(state="revoked", value="made-up-secret"))
    assert (await (await Step.registered(targets, TOKEN, "revoke")).check()).proof == {"state": "revoked"}


async def test_a_snapshot_is_confirmed_only_where_it_is_listed(orchestrator, targets):
    step = await Step.registered(targets, BOX, "snapshot")
    assert [await step.outcome(), await step.run()] == ["pending", "unverifiable"]
    orchestrator.script(
        "get", BOX.ref, says(state="frozen", snapshots=[]), says(state="frozen", snapshots=[step.call.key])
    )
    assert [await step.outcome(), await step.outcome()] == ["pending", "done"]


async def test_isolation_is_asked_only_of_an_orchestrator_that_offers_it(orchestrator, targets):
    with pytest.raises(UnsupportedError):
        await (await Step.registered(targets, BOX, "isolate")).request()
    assert orchestrator.posts() == []
    orchestrator.always("isolate", BOX.ref, LIE)
    orchestrator.always("get", BOX.ref, says(state="running", isolated=False))
    step = await Step.registered(targets, BOX, "isolate")
    assert await step.run() == "pending"
    orchestrator.always("get", BOX.ref, says(state="running", isolated=True))
    assert [await step.outcome(), await step.then("resume").outcome()] == ["done", "pending"]


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("2", 2), ("1.5", 1.5), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("1e99", 3600), ("nan", None), ("", None)],
)
def test_retry_after(header, seconds):
    assert retry_after(header) == seconds
