"""Every place where haltline goes past the public API of aiokafka or Faust. Check each when either is upgraded.

`tests/kafka/test_patches.py` has a test for each, which fails without it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, conn
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, for_code
from aiokafka.protocol.admin import AlterPartitionReassignmentsRequest

_FOR_GOOD_SECONDS = 10**9
_FAUST_FETCH_MS = 100


class BrokerConnection(conn.AIOKafkaConnection):  # type: ignore[misc]
    def send(self, request: Any, expect_response: bool = True) -> Any:
        """After a reset, aiokafka takes some rounds of the loop to close, and uvloop raises `RuntimeError` meanwhile.

        That would end whichever of the client's own tasks was writing, unseen, and the client would then wait for it
        for good (aiokafka's issue 1038).
        """
        if self._writer is not None and self._writer.is_closing():
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)
            raise KafkaConnectionError(f"the connection to {self.host}:{self.port} was reset")
        return super().send(request, expect_response)

    def close(self, *arguments: Any, **options: Any) -> Any:
        """A client that stops waits 30 seconds for the broker to end TLS in turn, and often a broker never does.

        Taking over a partition stops several clients, and no kill moves meanwhile.
        """
        writer = self._writer
        closed = super().close(*arguments, **options)
        if writer is not None and self._ssl_context:
            writer.transport.abort()
        return closed


conn.AIOKafkaConnection = BrokerConnection  # for every client of this process, Faust's too: there is no setting for it


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    @property
    def client(self) -> AIOKafkaClient:
        """For the broker monitor. Only a producer's is public."""
        return self._client

    @property
    def tenure(self) -> object:
        """The same object for as long as one assignment lasts, and another even for the same partitions again."""
        return self._subscription.subscription and self._subscription.subscription.assignment

    async def commits(self, partitions: list[TopicPartition]) -> dict[TopicPartition, tuple[int, str | None]]:
        """The committed offsets with their metadata, which `committed` leaves out."""
        found = await self._coordinator.fetch_committed_offsets(partitions)
        return {tp: (each.offset, each.metadata) for tp, each in found.items() if each.offset >= 0}

    async def stop(self) -> None:
        """aiokafka cancels a fetch that waits to be retried, and lets that end its caller, as if cancelled itself."""
        try:
            await super().stop()
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            with suppress(OSError):
                await self._client.close()


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        """aiokafka drops a batch whose partition has had no leader for one request's time-out.

        Its sequence number goes with it, and the broker then refuses every later batch of an idempotent producer.
        """
        super().__init__(**options)
        self._message_accumulator._batch_ttl = _FOR_GOOD_SECONDS
        self._request_timeout_ms = _FOR_GOOD_SECONDS * 1000  # by now it bounds only the wait for room in a batch

    async def send(self, topic: str, *arguments: Any, **options: Any) -> Any:
        """aiokafka follows only topics that it had to look up.

        One that it happened to know is forgotten at the next look-up, and a batch for it then waits for good.
        """
        if topic not in self.client._topics:
            self.client.add_topic(topic)
        return await super().send(topic, *arguments, **options)


async def reassign(admin: AIOKafkaAdminClient, replicas: dict[str, dict[int, list[int]]]) -> None:
    """Give partitions these replicas. aiokafka has the request, and no call that sends it."""
    topics: Any = [(name, [(*each, {}) for each in partitions.items()], {}) for name, partitions in replicas.items()]
    response = await admin._send_to_controller(AlterPartitionReassignmentsRequest(10_000, topics, {}))
    results = [(code, message) for _, partitions, _ in response.responses for _, code, message, _ in partitions]
    for code, message in [(response.error_code, response.error_message), *results]:
        if code:
            raise for_code(code)(message)


def dead_metadata_task(client: AIOKafkaClient) -> asyncio.Task[None] | None:
    """The task that keeps a client informed of the cluster, if it has ended unasked. aiokafka tells nobody."""
    task: asyncio.Task[None] | None = client._sync_task
    return task if task and task.done() and not task.cancelling() else None


def connections_to(client: AIOKafkaClient, brokers: set[int]) -> list[BrokerConnection]:
    """aiokafka waits out a request to a broker that the cluster has given up, and has no call to cut it short."""
    return [each for (broker, _), each in client._conns.items() if broker in brokers and each.connected()]


def faust_transport(app: Any, request_timeout_ms: int, guard: Callable[[AIOKafkaClient], None]) -> Any:
    """Faust's own transport, with a consumer that runs on the engine's event loop and is tuned like the others."""
    # Imported here because Faust is slow to load, and only the engine needs it.
    from faust.transport.drivers import aiokafka as driver
    from mode.utils.futures import maybe_async

    class OnOurLoop(driver.AIOKafkaConsumerThread):
        """On another thread, the broker monitor could not close its connections, and fetches would wait for the GIL."""

        async def start(self) -> None:
            self._thread_started.set()
            await self._default_start()

        async def stop(self) -> None:
            if self._started.is_set() and not self._stopped.is_set():
                self._stopped.set()
                await self._shutdown_thread()

        async def call_thread(self, fun: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
            return await maybe_async(fun(*args, **kwargs))

        def _create_worker_consumer(self, transport: Any) -> Any:
            consumer = super()._create_worker_consumer(transport)
            # Faust fixes this at 1.5 s, for which a partition that a fetch left out then gets nothing.
            consumer._fetch_max_wait_ms = _FAUST_FETCH_MS
            # `broker_request_timeout` would also bound the steps of a rebalance, which may take several requests.
            consumer._client._request_timeout_ms = request_timeout_ms
            guard(consumer._client)
            return consumer

    class Transport(driver.Transport):
        class Consumer(driver.Consumer):
            def _new_consumer_thread(self) -> OnOurLoop:
                return OnOurLoop(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    return Transport(app.conf.broker_consumer, app)
