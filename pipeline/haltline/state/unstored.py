"""Counts the records that wait in Kafka for the recorders."""

from collections.abc import Iterable

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from haltline.runtime.context import Runtime


def recorder_group(region: str) -> str:
    """A group for each region, so that one region's outage holds up no other."""
    return f"recorder.{region}"


async def unstored(runtime: Runtime, regions: Iterable[str]) -> int:
    """How many Kafka records. While the broker cannot say how far the recorders are, all that it holds."""
    waiting = 0
    async with runtime.kafka.admin() as admin, runtime.kafka.consumer() as consumer:
        for region in regions:
            topic = runtime.topics.name("records", region)
            partitions = [TopicPartition(topic, number) for number in range(runtime.topics.partitions[topic])]
            try:
                stored = await admin.list_consumer_group_offsets(runtime.topics.group(recorder_group(region)))
            except KafkaError:  # the broker is still loading its groups
                stored = {}
            starts = await consumer.beginning_offsets(partitions)
            for tp, end in (await runtime.tables.ends(partitions)).items():
                waiting += max(0, end - max(starts[tp], stored[tp].offset if tp in stored else 0))
    return waiting
