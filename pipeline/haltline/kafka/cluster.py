"""Connections to the cluster, and the creation of our topics in it."""

import asyncio
import itertools
import ssl
import zlib
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import structlog
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidReplicationFactorError,
    InvalidRequestError,
    KafkaError,
    KafkaTimeoutError,
    LeaderNotAvailableError,
    OutOfOrderSequenceNumber,
    PolicyViolationError,
    TopicAlreadyExistsError,
    UnknownProducerId,
    for_code,
)

from haltline.kafka.broker_monitor import BrokerMonitor
from haltline.kafka.losses import Losses
from haltline.kafka.oauth import token_provider
from haltline.kafka.patches import Consumer, Producer
from haltline.kafka.reader import Reader
from haltline.kafka.retries import until_it_works
from haltline.kafka.topics import (
    CONCESSIONS,
    GLOBAL,
    MAX_RECORD_BYTES,
    MIN_IN_SYNC,
    NUDGE,
    REGIONAL,
    Kind,
    Topics,
    min_in_sync,
)
from haltline.model.errors import InvalidError, UnavailableError
from haltline.settings import Settings

log = structlog.get_logger()

REQUEST_TIMEOUT_SECONDS = 10
"""Longer than a group takes to drop a silent member, for which a request to join must wait."""
HEARTBEAT_SECONDS = 0.5
"""A member learns of a rebalance from its next heartbeat."""
REFUSED_SETTINGS = (PolicyViolationError, InvalidConfigurationError, InvalidRequestError)
"""How clusters refuse a topic's settings."""
_REPLICAS = 3
_METADATA_PAUSE_SECONDS = 0.5
_UNREACHABLE = "cannot reach Kafka; check its address and the HALTLINE_KAFKA_* settings for TLS and SASL"


class _IdempotentProducer(Producer):
    def __init__(self, on_broken: Callable[[TopicPartition, BaseException], None], **options: Any) -> None:
        """`on_broken` is told if it can never write to a partition again, as when Kafka has lost its last write."""
        super().__init__(enable_idempotence=True, **options)
        self._on_broken = on_broken

    async def send(
        self, topic: str, value: Any = None, key: Any = None, partition: int | None = None, *more: Any, **options: Any
    ) -> asyncio.Future[Any]:
        while partition and (known := self.client.cluster.partitions_for_topic(topic)) and partition not in known:
            await self.client.force_metadata_update()  # the topic has grown
            if partition not in (self.client.cluster.partitions_for_topic(topic) or ()):
                await asyncio.sleep(_METADATA_PAUSE_SECONDS)
        delivery: asyncio.Future[Any] = await super().send(topic, value, key, partition, *more, **options)
        delivery.add_done_callback(partial(self._inspect, topic, partition))
        return delivery

    def _inspect(self, topic: str, partition: int | None, delivery: asyncio.Future[Any]) -> None:
        error = None if delivery.cancelled() else delivery.exception()
        if isinstance(error, OutOfOrderSequenceNumber | UnknownProducerId):
            self._on_broken(TopicPartition(topic, partition or 0), error)


class Kafka:
    def __init__(self, settings: Settings, on_broken: Callable[[BaseException], None] = lambda _: None) -> None:
        """`on_broken` is told if a producer can never write again, so that its process can start afresh."""
        if not settings.kafka:
            raise InvalidError("HALTLINE_KAFKA is not set: name your brokers (host:port,...), or use `haltline up`")
        if bool(settings.kafka_username) != bool(settings.kafka_password):
            raise InvalidError("set both HALTLINE_KAFKA_USERNAME and HALTLINE_KAFKA_PASSWORD, or neither")
        self._settings, self._on_broken = settings, on_broken
        self.topics = Topics(settings.kafka_prefix)
        self._configured = [server.strip().removeprefix("kafka://") for server in settings.kafka.split(",")]
        self.tls = _tls_context(settings)
        self.tokens = token_provider(settings)
        protocol = "SSL" if self.tls else "PLAINTEXT"
        self._access: dict[str, Any] = {
            "client_id": "haltline",
            "security_protocol": f"SASL_{protocol}" if settings.kafka_username or self.tokens else protocol,
            "ssl_context": self.tls,
            "sasl_mechanism": settings.kafka_sasl_mechanism,
            "sasl_oauth_token_provider": self.tokens,
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password.get_secret_value() if settings.kafka_password else None,
        }
        self.monitor = BrokerMonitor(lambda **options: AIOKafkaClient(**(self._connection | options)))
        self.losses = Losses(self.topics, self.producer)
        self.replicas = settings.kafka_replicas or _REPLICAS
        """How many each partition should have, if there are brokers enough."""

    @property
    def servers(self) -> list[str]:
        """Where a new client should start: at a broker in service, if the broker monitor knows of one."""
        return self.monitor.addresses or self._configured

    @property
    def _connection(self) -> dict[str, Any]:
        return self._access | {"bootstrap_servers": self.servers, "request_timeout_ms": REQUEST_TIMEOUT_SECONDS * 1000}

    @property
    def static_id(self) -> str | None:
        """This process's lasting name in its groups.

        A member that returns under its name gets its old partitions, even if it now asks for more topics, or they
        have grown. So the name changes with the topics and their counts.
        """
        topics = zlib.crc32(repr(sorted(self.topics.partitions.items())).encode())
        return self._settings.instance and f"{self._settings.instance}-{topics:08x}"

    def producer(self) -> AIOKafkaProducer:
        """An idempotent producer, not yet started. It keeps order, and retries for as long as an outage lasts."""
        producer = _IdempotentProducer(self._broken, max_request_size=MAX_RECORD_BYTES, **self._connection)
        self.monitor.guard(producer.client)
        return producer

    def consumer(self, *, bookmarked: bool = False, **options: Any) -> AIOKafkaConsumer:
        """A consumer, not yet started, that commits only when told to. With bookmarks, it notices a lost end."""
        options = self._connection | {"enable_auto_commit": False, "auto_offset_reset": "earliest"} | options
        consumer = Reader(self.losses, **options) if bookmarked else Consumer(**options)
        self.monitor.guard(consumer.client)
        return consumer

    def member(self, role: str, **options: Any) -> AIOKafkaConsumer:
        """A consumer in the group of `role`, not yet started or subscribed."""
        membership = {
            "group_id": self.topics.group(role),
            "group_instance_id": self.static_id,
            "session_timeout_ms": 6000,  # the least that a stock broker accepts
            "heartbeat_interval_ms": int(HEARTBEAT_SECONDS * 1000),
        }
        return self.consumer(bookmarked=True, **(membership | options))

    @asynccontextmanager
    async def admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        client = AIOKafkaAdminClient(**(self._connection | {"request_timeout_ms": 15_000}))
        try:
            await client.start()
            yield client
        finally:
            await client.close()

    async def read(
        self, tp: TopicPartition, start: int | None = None, end: int | None = None
    ) -> AsyncIterator[ConsumerRecord]:
        """The records of one partition from `start` (its first) to just before `end` (its present end).

        Waits out an outage.
        """
        async for attempt in until_it_works(KafkaError, 0.2, _raise_unless_passing):
            consumer = self.consumer(fetch_max_wait_ms=20)
            try:
                with attempt:
                    await consumer.start()
                    consumer.assign([tp])
                    if end is None:
                        end = (await consumer.end_offsets([tp]))[tp]
                    if start is not None:
                        consumer.seek(tp, start)
                    while await consumer.position(tp) < end:
                        for record in (await consumer.getmany(timeout_ms=200)).get(tp, ()):
                            start = record.offset + 1
                            if record.offset < end and record.key != NUDGE:
                                yield record
            finally:
                await consumer.stop()

    async def read_latest(self, tp: TopicPartition) -> dict[str, bytes]:
        """The latest value of each key in a compacted partition, without the keys that were deleted."""
        latest = {(record.key or b"").decode(): record.value async for record in self.read(tp)}
        return {key: value for key, value in latest.items() if value}

    async def ensure_topics(self, regions: Iterable[str] = ()) -> None:
        """Create what is missing and learn the partition counts. Waits for a cluster that is down."""
        regions, failures = list(regions), itertools.count(1)

        def report(error: Exception) -> None:
            if next(failures) % 100 == 0:
                log.warning(_UNREACHABLE, servers=self.servers, cause=str(error))

        async for attempt in until_it_works((KafkaError, OSError), 0.1, report):
            with attempt:
                async with self.admin() as admin:
                    await self._create_missing(admin, regions)

    def _broken(self, tp: TopicPartition, error: BaseException) -> None:
        if isinstance(error, OutOfOrderSequenceNumber) and not self.topics.kind_of(tp.topic).fleeting:
            self.losses.note_lost_write(tp)
        self._on_broken(UnavailableError("Kafka lacks an earlier write of this process and refuses the next ones"))

    async def _create(self, admin: AIOKafkaAdminClient, topics: dict[str, tuple[int, Kind]]) -> None:
        for concessions in CONCESSIONS:
            errors = await self._ask_for(admin, topics, concessions)
            if not any(error in REFUSED_SETTINGS for _, error, _ in errors):
                if concessions:
                    log.warning("Kafka refuses some topic settings, so deleted data stays longer", using=concessions)
                break
        for name, error, message in errors:
            if error is not TopicAlreadyExistsError and not error.retriable:
                raise InvalidError(f"Kafka refuses to create topic {name}: {message[0] or error.message}")

    async def _ask_for(
        self, admin: AIOKafkaAdminClient, topics: dict[str, tuple[int, Kind]], concessions: dict[str, str | None]
    ) -> list[tuple[str, Any, list[str]]]:
        """Kafka lists only the brokers in service, but places replicas on those that are away too. So just ask."""
        for replicas in range(self.replicas, 0, -1):
            common, new = {"max.message.bytes": str(MAX_RECORD_BYTES), MIN_IN_SYNC: str(min_in_sync(replicas))}, []
            for name, (count, kind) in topics.items():
                config = {
                    key: value for key, ours in (common | kind.config).items() if (value := concessions.get(key, ours))
                }
                new.append(NewTopic(name, count, replicas, topic_configs=config))
            results = (await admin.create_topics(new)).topic_errors
            errors = [(name, for_code(code), message) for name, code, *message in results if code]
            if self._settings.kafka_replicas or all(each[1] is not InvalidReplicationFactorError for each in errors):
                return errors
        return []  # no broker is in service yet

    async def _create_missing(self, admin: AIOKafkaAdminClient, regions: list[str]) -> None:
        """Raises `LeaderNotAvailableError` unless every topic was already there with its leaders elected."""
        described = {topic["topic"]: topic["partitions"] for topic in await admin.describe_topics()}
        counts = {name: len(partitions) for name, partitions in described.items()}
        layouts = {region: self._layout(region, counts) for region in regions}
        common = {self.topics.name(name): 1 for name in GLOBAL}
        wanted = dict(common)
        for region, layout in layouts.items():
            wanted |= self.topics.counts_for(region, layout)
        if missing := wanted.keys() - counts.keys():
            await self._create(admin, {name: (wanted[name], self.topics.kind_of(name)) for name in missing})
            raise LeaderNotAvailableError
        for name, count in wanted.items():
            if 0 < counts[name] < count:
                raise InvalidError(f"topic {name} has {counts[name]} partitions, but {count} are in use: add the rest")
        if not all(described[name] and all(part["leader"] >= 0 for part in described[name]) for name in wanted):
            raise LeaderNotAvailableError
        self.topics.partitions |= common
        for region, layout in layouts.items():
            self.topics.use(region, layout)

    def _layout(self, region: str, counts: dict[str, int]) -> list[int]:
        """The region's first count and its present one. Until those are known, the least that Kafka reports."""
        if region in self.topics.first_counts:
            return [self.topics.first_counts[region], self.topics.in_use(region)]
        found = (counts.get(self.topics.name(name, region)) for name, kind in REGIONAL.items() if kind.partitioned)
        return [min(filter(None, found), default=self._settings.kafka_partitions)]


def _raise_unless_passing(error: Exception) -> None:
    if not (getattr(error, "retriable", False) or isinstance(error, KafkaTimeoutError)):
        raise error


def _tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not (settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file)
    except OSError as error:
        raise InvalidError(f"cannot load HALTLINE_KAFKA_CA_FILE, _CERT_FILE or _KEY_FILE: {error}") from None
    return context
