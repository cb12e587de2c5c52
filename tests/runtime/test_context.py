"""A process that can no longer do its work must say so, and one that can must ride out an outage."""

import asyncio
import secrets
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError

from haltline.kafka import tables
from haltline.kafka.patches import Consumer
from haltline.model.errors import UnavailableError
from haltline.roles.engine.rulesets import Rulesets
from haltline.runtime.context import Runtime
from haltline.settings import Settings
from haltline_api.http.routes.probes import alive
from tests.support.waiting import eventually_async


@pytest.fixture
async def runtime(broker, tmp_path):
    settings = Settings(**broker.settings, kafka_prefix=f"n{secrets.token_hex(4)}", data_dir=tmp_path)
    async with Runtime.open(settings, "api", lambda runtime: Rulesets(runtime).reload()) as opened:
        yield opened


async def test_a_stopped_consumer_fails_the_health_check(runtime):
    def handle(key, value):
        raise RuntimeError("a fault in the handler")

    await runtime.tables.subscribe("tokens", handle)
    assert await alive(SimpleNamespace(runtime=runtime)) == {"status": "ok"}
    await runtime.put("tokens", None, "a", b"{}")
    await eventually_async(runtime.failure.done, "the failure")
    with pytest.raises(UnavailableError, match="has stopped"):
        await alive(SimpleNamespace(runtime=runtime))


async def test_a_task_that_a_library_cuts_off_fails_its_process_and_one_that_we_cancel_does_not(runtime):
    awaited = asyncio.get_running_loop().create_future()

    async def wait():
        await awaited

    ours = runtime.spawn(asyncio.Event().wait())
    ours.cancel()
    await asyncio.wait([ours])
    assert not runtime.failure.done()
    runtime.spawn(wait())
    awaited.cancel()
    assert "cut off" in str(await runtime.failure)


async def test_sync_does_not_wait_for_the_pause_between_fetches(runtime, monkeypatch):
    monkeypatch.setitem(tables._FETCH_PAUSE_SECONDS, "tokens", 3600)
    seen = []
    await runtime.tables.subscribe("tokens", lambda key, _: seen.append(key))
    await runtime.put("tokens", None, "a", b"1")
    await eventually_async(lambda: seen)
    await runtime.put("tokens", None, "b", b"2")
    await runtime.tables.sync("tokens")
    assert seen == ["a", "b"]


async def test_a_read_waits_out_a_broker_that_it_cannot_reach(runtime, monkeypatch):
    await runtime.put("tokens", None, "a", b"1")
    refusals, start = [KafkaConnectionError()] * 2, Consumer.start

    async def start_at_last(consumer):
        if refusals:
            raise refusals.pop()
        await start(consumer)

    monkeypatch.setattr(Consumer, "start", start_at_last)
    assert [record.value async for record in runtime.kafka.read(TopicPartition(runtime.topics.name("tokens"), 0))] == [
        b"1"
    ]


async def test_a_producer_whose_write_kafka_lost_fails_its_process_instead_of_refusing_for_good(runtime):
    await runtime.put("tokens", None, "a", b"1")
    runtime.producer._txn_manager.increment_sequence_number(TopicPartition(runtime.topics.name("tokens"), 0), 1)
    with pytest.raises(UnavailableError):
        await runtime.put("tokens", None, "b", b"2")
    await eventually_async(runtime.failure.done, "the failure")
    assert "earlier write" in str(runtime.failure.result())
