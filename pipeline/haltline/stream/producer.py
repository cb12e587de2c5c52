"""A producer whose sequence numbers an outage cannot spoil.

An idempotent producer numbers its batches, and a broker refuses every batch after a missing number.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import OutOfOrderSequenceNumber, UnknownProducerId

from haltline.model.errors import UnavailableError

_FOR_GOOD_SECONDS = 10**9


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, on_broken: Callable[[BaseException], None], **options: Any) -> None:
        """`on_broken` is told if it can never write to a partition again, as when Kafka has lost its last write."""
        super().__init__(enable_idempotence=True, **options)
        self._on_broken = on_broken
        # aiokafka drops a batch whose partition has had no leader for one request's time-out, and its number with it.
        self._message_accumulator._batch_ttl = _FOR_GOOD_SECONDS
        self._request_timeout_ms = _FOR_GOOD_SECONDS * 1000  # by now it bounds only the wait for room in a batch

    async def send(self, topic: str, *arguments: Any, **options: Any) -> asyncio.Future[Any]:
        # aiokafka follows only topics that it had to look up. One that it happened to know is forgotten at the next
        # look-up, and a batch for it then waits for a leader for good.
        if topic not in self.client._topics:
            self.client.add_topic(topic)
        delivery: asyncio.Future[Any] = await super().send(topic, *arguments, **options)
        delivery.add_done_callback(self._inspect)
        return delivery

    def _inspect(self, delivery: asyncio.Future[Any]) -> None:
        if not delivery.cancelled() and isinstance(delivery.exception(), OutOfOrderSequenceNumber | UnknownProducerId):
            self._on_broken(UnavailableError("Kafka lacks an earlier write of this process and refuses the next ones"))
