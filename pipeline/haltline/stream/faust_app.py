"""The Faust app. It supplies group membership and delivery; state, offsets and output belong to the engine."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, cast

import faust
from aiokafka import ConsumerRecord, TopicPartition
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from mode.utils.futures import maybe_async

from haltline.stream.kafka import REQUEST_TIMEOUT_SECONDS
from haltline.stream.lookout import Lookout
from haltline.stream.node import Node

Deliver = Callable[[TopicPartition, int, bytes | None], None]


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    """Runs on the engine's own loop. On a thread, each step of a fetch would wait for the GIL."""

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
        consumer._fetch_max_wait_ms = 100  # Faust fixes it at 1.5 s, which idles a worker that has a backlog
        # Not `broker_request_timeout`, which also bounds steps of a rebalance that may take several requests.
        consumer._client._request_timeout_ms = REQUEST_TIMEOUT_SECONDS * 1000
        cast(_App, self.app).lookout.guard(consumer._client)
        return consumer


class _Fetched(bytes):
    """Stands for all that one fetch brought."""

    records: dict[TopicPartition, list[ConsumerRecord]]


class _Consumer(driver.Consumer):
    async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
        """Faust takes several tasks and rounds of the loop for each record, so it is given one for each fetch.

        That one is the last of the partition that Faust knows least of, so that its offsets move on in all.
        """
        value = _Fetched(b"-")
        fetched: Any = await super()._getmany(active_partitions, timeout)
        value.records = {tp: records for tp, records in fetched.items() if records}
        if not value.records:
            return {}
        tp = max(value.records, key=lambda tp: fetched[tp][-1].offset - (self._read_offset.get(tp) or 0))
        return {tp: [replace(fetched[tp][-1], value=value)]}

    async def _add_gap(self, tp: Any, offset_from: int, offset_to: int) -> None:
        """Every record comes after a gap, and `_new_offset` needs no account of them."""

    def _new_offset(self, tp: Any) -> int | None:
        """Where Faust's deliveries begin after a rebalance. The engine reads for itself whatever that skips."""
        acked, self._acked[tp], self._acked_index[tp] = self._acked[tp], [], set()
        return max(acked) + 1 if acked else None

    def _new_consumer_thread(self) -> _ConsumerThread:
        return _ConsumerThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)


class _Transport(driver.Transport):
    Consumer = _Consumer


class _NoTables(TableManager):
    async def on_start(self) -> None:
        """As Faust's own, without the second that it leaves for tables to be declared."""
        await self._update_channels()
        await self.recovery.start()


class _App(faust.App):
    lookout: Lookout

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)


def make_app(node: Node, deliver: Deliver) -> faust.App:
    settings = node.settings
    credentials = None
    if settings.kafka_password:
        credentials = faust.SASLCredentials(
            username=settings.kafka_username,
            password=settings.kafka_password.get_secret_value(),
            mechanism=settings.kafka_sasl_mechanism,
            ssl_context=node.kafka.tls,
        )
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    app = _App(
        node.topics.group("engine"),
        broker=[f"kafka://{server}" for server in node.kafka.servers],
        broker_credentials=credentials or node.kafka.tls,
        broker_session_timeout=6,  # the least that a stock broker accepts
        broker_heartbeat_interval=0.5,
        broker_commit_interval=1,
        producer_request_timeout=REQUEST_TIMEOUT_SECONDS,
        consumer_group_instance_id=node.kafka.static_id,
        datadir=str(settings.data_dir / "engine"),
        stream_buffer_maxsize=2048,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        TableManager=_NoTables,
    )
    app.lookout = node.kafka.lookout
    topics = (node.topics.name("events", region) for region in node.regions)

    @app.agent(app.topic(*topics, key_serializer="raw", value_serializer="raw"), name="engine")
    async def engine(stream: Any) -> None:
        async for event in stream.events():
            try:
                for tp, records in event.message.value.records.items():
                    for record in records:
                        deliver(tp, record.offset, record.value)
            except Exception as error:  # Faust would log it, commit the record and go on
                node.fail(error)
                raise

    app.finalize()
    return app
