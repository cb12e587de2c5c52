"""Keeps in-memory tables up to date with the topics that every process reads in full."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError

from haltline.kafka.cluster import Kafka
from haltline.kafka.linger import Linger, end_wait
from haltline.kafka.retries import until_it_works
from haltline.kafka.topics import GLOBAL, NUDGE
from haltline.model.errors import UnavailableError

log = structlog.get_logger()

Handler = Callable[[str, bytes | None], None]
"""Called with each key and value in order. `None` is a deletion."""

Spawn = Callable[[Coroutine[Any, Any, None]], object]

_SYNC_SECONDS = 5
_IDLE_FETCH_MS, _PARTIAL_FETCH_MS = 5000, 500
"""News ends a fetch's wait at once, but only if it is in a partition that was asked for.

aiokafka leaves out a partition whose last records have lain unread for 0.1 s, so with several the wait must be short.
"""
_FETCH_PAUSE_SECONDS = {"incidents": 0.05}  # or each step of a kill costs every API a fetch; keep it under that 0.1 s


class _Table:
    def __init__(self, consumer: AIOKafkaConsumer, handler: Handler, pause: Linger | None) -> None:
        self._pause = pause
        self._wait: asyncio.Future[None] | None = None
        self._syncs = 0
        self.consumer = consumer
        self.handler = handler
        self.positions: dict[TopicPartition, int] = {}
        self.moved = asyncio.Condition()

    async def run(self) -> None:
        while True:
            fetched = await self.consumer.getmany(timeout_ms=1000)
            for records in fetched.values():
                for record in (record for record in records if record.key != NUDGE):
                    try:
                        self.handler((record.key or b"").decode(), record.value)
                    except (ValueError, KeyError, TypeError) as error:
                        where = {"topic": record.topic, "offset": record.offset}
                        log.error("skipped an unreadable record", cause=type(error).__name__, **where)
            for tp in self.positions:
                self.positions[tp] = await self.consumer.position(tp)
            async with self.moved:
                self.moved.notify_all()
            if fetched and self._pause and not self._syncs:
                self._wait = self._pause.wait()
                await self._wait

    async def reach(self, ends: dict[TopicPartition, int]) -> None:
        self._syncs += 1
        end_wait(self._wait)
        try:
            async with self.moved:
                await self.moved.wait_for(lambda: all(at >= ends[tp] for tp, at in self.positions.items()))
        finally:
            self._syncs -= 1


class Tables:
    def __init__(self, kafka: Kafka, probe: AIOKafkaConsumer, stack: AsyncExitStack, spawn: Spawn) -> None:
        self._kafka = kafka
        self._probe = probe  # its own connection: a request queued behind a waiting fetch would wait with it
        self._stack = stack
        self._spawn = spawn
        self._regions: list[str] = []
        self._regional: list[tuple[str, Handler, bool]] = []
        self._tables: list[tuple[str, _Table]] = []

    async def subscribe(self, kind: str, handler: Handler, *, from_end: bool = False) -> None:
        """Feed `handler` a kind of topic, in every region, present and future. Returns once it has caught up."""
        if kind in GLOBAL:
            await self._open_table(kind, None, handler, from_end)
            return
        self._regional.append((kind, handler, from_end))
        await asyncio.gather(*(self._open_table(kind, region, handler, from_end) for region in self._regions))

    async def add_region(self, region: str) -> None:
        if region not in self._regions:
            self._regions.append(region)
            await asyncio.gather(*(self._open_table(kind, region, how, end) for kind, how, end in self._regional))

    async def sync(self, *kinds: str) -> None:
        """Return once handlers have seen all that was written, to these kinds or to any, before this call."""
        tables = [table for kind, table in self._tables if not kinds or kind in kinds]
        try:
            async with asyncio.timeout(_SYNC_SECONDS):
                ends = await self._probe.end_offsets([tp for table in tables for tp in table.positions])
                for table in tables:
                    await table.reach(ends)
        except (TimeoutError, KafkaError):
            raise UnavailableError("Kafka does not answer") from None

    async def ends(self, partitions: list[TopicPartition]) -> dict[TopicPartition, int]:
        """The next offset of each partition. Waits out an outage."""
        async for attempt in until_it_works(KafkaError, 0.2):
            with attempt:
                ends: dict[TopicPartition, int] = await self._probe.end_offsets(partitions)
        return ends

    async def _open_table(self, kind: str, region: str | None, handler: Handler, from_end: bool) -> None:
        topic = self._kafka.topics.name(kind, region)
        partitions = [TopicPartition(topic, number) for number in range(self._kafka.topics.partitions[topic])]
        ends = await self.ends(partitions)
        starts = ends if from_end else await self._probe.beginning_offsets(partitions)
        consumer = self._kafka.consumer(
            bookmarked=not from_end,  # one that starts at the end wants only what happens now
            auto_offset_reset="latest" if from_end else "earliest",
            fetch_max_wait_ms=_PARTIAL_FETCH_MS if partitions[1:] else _IDLE_FETCH_MS,
        )
        pause = Linger(_FETCH_PAUSE_SECONDS[kind]) if kind in _FETCH_PAUSE_SECONDS else None
        table = _Table(await self._stack.enter_async_context(consumer), handler, pause)
        table.consumer.assign(partitions)
        for tp, offset in starts.items():
            table.consumer.seek(tp, offset)
            table.positions[tp] = offset
        self._spawn(table.run())
        self._tables.append((kind, table))
        await table.reach(ends)
