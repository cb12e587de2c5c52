"""Sending one partition's output, the urgent part first, and knowing when all of it has been acknowledged."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any

from aiokafka import TopicPartition

from haltline.model.errors import UnavailableError
from haltline.model.failures import Failure
from haltline.model.notices import About
from haltline.model.sessions import Session
from haltline.runtime.alerts import alert
from haltline.state.approvals import publish_approval
from haltline.runtime.context import Node
from haltline.roles.engine.session_log import Output
from haltline.kafka.writer import LogWriter

_MAX_UNACKNOWLEDGED_BYTES = 16 * 2**20


class Dispatcher:
    def __init__(self, node: Node, bulk: LogWriter, source: TopicPartition) -> None:
        self._node = node
        self._bulk = bulk  # on a producer of its own, so that no verdict waits behind records
        self._region = node.topics.region_of(source.topic)
        self._records = (node.topics.name("records", self._region), source.partition)
        self._sending: set[asyncio.Future[None]] = set()
        self._bytes = 0

    async def send(self, out: Output) -> None:
        """Start sending. Waits only if Kafka has fallen far behind."""
        node = self._node
        for verdict in out.verdicts:
            self._start(self._confined(verdict.session, node.send_verdict(verdict)))
        for session, failure in out.failures:
            failure.log(session)
        if out.replies or out.approvals:
            self._start(self._answer(out))
        if out.entries:
            self._start(node.log.append(self._region, out.entries))
        for kind, key, value in out.rows:
            self._start(node.put(kind, self._region, key, value))
        if out.records:
            acknowledged = self._bulk.enqueue(*self._records, out.records)
            self._bytes += (size := sum(map(len, out.records)))
            self._sending.add(acknowledged)
            acknowledged.add_done_callback(partial(self._release, size))
        if self._bytes > _MAX_UNACKNOWLEDGED_BYTES:
            await self.settled()

    async def settled(self) -> None:
        """Wait until Kafka has all that was sent before this call. Raises if any of it ever failed."""
        if self._sending:
            await asyncio.wait(self._sending)
        if self._node.failure.done():
            raise self._node.failure.result()

    async def _answer(self, out: Output) -> None:
        for session, approval in out.approvals:  # first, so that an id in a reply can be looked up
            await self._confined(session, publish_approval(self._node, session, approval))
        replies = ((key, answer.model_dump_json().encode()) for key, answer in out.replies)
        await asyncio.gather(*(self._node.put("replies", self._region, key, value) for key, value in replies))

    async def _confined(self, session: Session, write: Coroutine[Any, Any, None]) -> None:
        """Only Kafka's trouble stops the engine. A write that cannot be encoded would fail again at every start."""
        try:
            await write
        except UnavailableError:
            raise
        except Exception as error:
            await alert(self._node, About.of(session), Failure("report on the session", error))

    def _release(self, size: int, acknowledged: asyncio.Future[None]) -> None:
        self._sending.discard(acknowledged)
        self._bytes -= size
        if error := acknowledged.exception():
            self._node.fail(error)

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._node.spawn(work)
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)
