"""Deletes from Kafka the data that has been processed or erased."""

import asyncio
from collections import deque
from collections.abc import Callable

import structlog
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError

from haltline.kafka.topics import NUDGE, REGIONAL
from haltline.runtime.context import Runtime

log = structlog.get_logger()

_MINUTE = 60.0
_KEEP_MINUTES = 10  # input outlives its snapshot by this long, since Kafka does not sync the snapshot to disk
_NUDGE_MINUTES = 16  # over half of `segment.ms`, so that every second nudge closes a segment


async def purge_input(runtime: Runtime, resume_offsets: Callable[[], dict[TopicPartition, int]]) -> None:
    """Delete input that snapshots have made needless. Nothing else does, so no outage can lose any."""
    history: deque[dict[TopicPartition, int]] = deque(maxlen=_KEEP_MINUTES + 1)
    while True:
        await asyncio.sleep(_MINUTE)
        history.append(resume_offsets())
        if len(history) > _KEEP_MINUTES:
            await delete_before(runtime, {tp: min(offset, history[-1].get(tp, 0)) for tp, offset in history[0].items()})


async def delete_before(runtime: Runtime, offsets: dict[TopicPartition, int]) -> None:
    """Delete the records before each offset. A failure is only logged: the next call covers it."""
    if cuts := {tp: RecordsToDelete(offset) for tp, offset in offsets.items() if offset}:
        try:
            async with runtime.kafka.admin() as admin:
                await admin.delete_records(cuts)
        except KafkaError as error:
            log.warning("could not delete processed records from Kafka", cause=str(error))


async def close_segments(runtime: Runtime) -> None:
    """Kafka purges only closed segments, and closes one only on an append. An idle partition needs one from us."""
    await asyncio.sleep(_MINUTE)  # soon, or an engine that is often restarted would never get to it
    while True:
        try:
            await nudge(runtime)
        except KafkaError as error:
            log.warning("could not make Kafka close its segments", cause=str(error))
        await asyncio.sleep(_NUDGE_MINUTES * _MINUTE)


async def nudge(runtime: Runtime) -> None:
    for region in runtime.regions:
        for name, kind in REGIONAL.items():
            topic = runtime.topics.name(name, region)
            for partition in range(runtime.topics.partitions[topic]):
                if name in ("events", "records"):
                    await runtime.producer.send_and_wait(topic, b"", partition=partition)
                elif kind.config.get("cleanup.policy") == "compact":
                    await runtime.producer.send_and_wait(topic, None, NUDGE, partition)
