"""A process that can no longer do its work must say so, and one that can must ride out an outage."""

import asyncio
import secrets
from types import SimpleNamespace

import pytest
import uvloop
from aiokafka import TopicPartition
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from haltline.model.errors import UnavailableError
from haltline.settings import Settings
from haltline.stream import kafka as kafka_module
from haltline.stream import tail as tail_module
from haltline.stream.consumer import Consumer
from haltline.stream.kafka import Kafka
from haltline.stream.node import Node
from haltline.stream.rulesets import Rulesets
from haltline_api.http.routes.probes import alive
from tests.support.waiting import eventually_async


@pytest.fixture
async def node(broker, tmp_path):
    settings = Settings(**broker.settings, kafka_prefix=f"n{secrets.token_hex(4)}", data_dir=tmp_path)
    async with Node.open(settings, "api", lambda node: Rulesets(node).reload()) as opened:
        yield opened


async def test_a_stopped_consumer_fails_the_health_check(node):
    def handle(key, value):
        raise RuntimeError("a fault in the handler")

    await node.tail.follow("tokens", handle)
    assert await alive(SimpleNamespace(node=node)) == {"status": "ok"}
    await node.put("tokens", None, "a", b"{}")
    await eventually_async(node.failure.done, "the failure")
    with pytest.raises(UnavailableError, match="has stopped"):
        await alive(SimpleNamespace(node=node))


async def test_a_task_that_a_library_cuts_off_fails_its_process_and_one_that_we_cancel_does_not(node):
    awaited = asyncio.get_running_loop().create_future()

    async def wait():
        await awaited

    ours = node.spawn(asyncio.Event().wait())
    ours.cancel()
    await asyncio.wait([ours])
    assert not node.failure.done()
    node.spawn(wait())
    awaited.cancel()
    assert "cut off" in str(await node.failure)


async def test_a_client_that_no_longer_follows_the_cluster_fails_its_process(node, monkeypatch):
    async def break_down(*_):
        raise RuntimeError("a fault in the library")

    monkeypatch.setattr(node.producer.client, "_metadata_update", break_down)
    node.producer.client.force_metadata_update()
    assert "a fault in the library" in str(await node.failure)
    node.producer.client._sync_task = None  # or closing it would raise that again


def test_a_write_to_a_connection_that_was_just_reset_is_an_error_that_aiokafka_retries(broker):
    async def write_after_a_reset():
        async with Kafka(Settings(**broker.settings)).producer() as producer:
            connection = await producer.client._get_conn(producer.client.get_random_node())
            connection._writer.transport.abort()
            with pytest.raises(KafkaConnectionError):
                await connection.send(MetadataRequest([]))
            assert await producer.client.force_metadata_update()

    uvloop.run(write_after_a_reset())


async def test_sync_does_not_wait_for_a_reader_that_rests(node, monkeypatch):
    monkeypatch.setitem(tail_module._REST_SECONDS, "tokens", 3600)
    seen = []
    await node.tail.follow("tokens", lambda key, _: seen.append(key))
    await node.put("tokens", None, "a", b"1")
    await eventually_async(lambda: seen)
    await node.put("tokens", None, "b", b"2")
    await node.tail.sync("tokens")
    assert seen == ["a", "b"]


async def test_a_read_waits_out_a_broker_that_it_cannot_reach(node, monkeypatch):
    await node.put("tokens", None, "a", b"1")
    refusals, start = [KafkaConnectionError()] * 2, Consumer.start

    async def start_at_last(consumer):
        if refusals:
            raise refusals.pop()
        await start(consumer)

    monkeypatch.setattr(Consumer, "start", start_at_last)
    assert [record.value async for record in node.kafka.read(TopicPartition(node.topics.name("tokens"), 0))] == [b"1"]


async def test_a_producer_whose_write_kafka_lost_fails_its_process_instead_of_refusing_for_good(node):
    await node.put("tokens", None, "a", b"1")
    node.producer._txn_manager.increment_sequence_number(TopicPartition(node.topics.name("tokens"), 0), 1)
    with pytest.raises(UnavailableError):
        await node.put("tokens", None, "b", b"2")
    await eventually_async(node.failure.done, "the failure")
    assert "earlier write" in str(node.failure.result())


async def test_a_write_that_waits_is_not_stranded_when_the_producer_looks_up_another_topic(node):
    first, second = (node.topics.name(kind, "local") for kind in ("replies", "notices"))
    async with node.kafka.producer() as producer:
        await producer.client.force_metadata_update()  # as after a reset: with no topic of its own, it learns of all
        producer._sender._muted_partitions.add(tp := TopicPartition(first, 0))  # as while a batch waits for a retry
        waiting = await producer.send(first, b"a", partition=0)
        await producer.client.add_topic(second)
        known = producer.client.cluster.topics()
        producer.client.add_topic(first)
        producer._sender._muted_partitions.remove(tp)
        await producer.send_and_wait(second, b"b", partition=0)
        await waiting
    assert known == {first, second}


async def test_writes_outlast_a_partition_that_has_no_leader_for_longer_than_a_request_may_take(node, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kafka_module, "REQUEST_TIMEOUT_SECONDS", 2)
        producer = node.kafka.producer()
    producer.client._request_timeout_ms = 60_000  # only the wait for a leader is to be short, not a busy broker's
    tp = TopicPartition(node.topics.name("replies", "local"), 0)
    loop, values = asyncio.get_running_loop(), [b"a" * 20_000] * 3
    async with producer:
        await producer.send_and_wait(tp.topic, b"first", partition=0)
        leader, elected_at = producer.client.cluster.leader_for_partition, loop.time() + 3
        producer.client.cluster.leader_for_partition = lambda tp: leader(tp) if loop.time() > elected_at else -1
        await asyncio.gather(*(producer.send_and_wait(tp.topic, value, partition=0) for value in values))
    assert [record.value async for record in node.kafka.read(tp)] == [b"first", *values]
