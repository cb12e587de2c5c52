"""The Faust app. It supplies group membership and delivery; state, offsets and output belong to the engine."""

from collections.abc import Callable
from typing import Any

import faust
from aiokafka import TopicPartition
from faust.auth import OAuthCredentials
from faust.tables import TableManager

from haltline.kafka.cluster import HEARTBEAT_SECONDS, REQUEST_TIMEOUT_SECONDS
from haltline.kafka.patches import faust_transport
from haltline.runtime.context import Runtime

Deliver = Callable[[TopicPartition, int, bytes | None, int], None]


class _NoTables(TableManager):
    async def sleep(self, n: Any, **_: Any) -> None:
        """Faust's own leaves a second at the start for tables to be declared, and the engine has none."""


def make_app(runtime: Runtime, deliver: Deliver) -> faust.App:
    settings = runtime.settings
    credentials: Any = None
    if runtime.kafka.tokens:
        credentials = OAuthCredentials(oauth_cb=runtime.kafka.tokens, ssl_context=runtime.kafka.tls)
    elif settings.kafka_password:
        credentials = faust.SASLCredentials(
            username=settings.kafka_username,
            password=settings.kafka_password.get_secret_value(),
            mechanism=settings.kafka_sasl_mechanism,
            ssl_context=runtime.kafka.tls,
        )
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    app = faust.App(
        runtime.topics.group("engine"),
        broker=[f"kafka://{server}" for server in runtime.kafka.servers],
        broker_credentials=credentials or runtime.kafka.tls,
        broker_session_timeout=6,  # the least that a stock broker accepts
        broker_heartbeat_interval=HEARTBEAT_SECONDS,
        broker_commit_interval=1,
        producer_request_timeout=REQUEST_TIMEOUT_SECONDS,
        consumer_group_instance_id=runtime.kafka.static_id,
        datadir=str(settings.data_dir / "engine"),
        stream_buffer_maxsize=2048,
        table_standby_replicas=0,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
        TableManager=_NoTables,
    )
    app.transport = faust_transport(app, REQUEST_TIMEOUT_SECONDS * 1000, runtime.kafka.monitor.guard)
    topics = (runtime.topics.name("events", region) for region in runtime.regions)

    @app.agent(app.topic(*topics, key_serializer="raw", value_serializer="raw"), name="engine")
    async def engine(stream: Any) -> None:
        async for event in stream.events():
            try:
                message = event.message
                tp = TopicPartition(message.topic, message.partition)
                deliver(tp, message.offset, message.value, round(message.timestamp * 1000))
            except Exception as error:  # Faust would log it, commit the record and go on
                runtime.fail(error)
                raise

    app.finalize()
    return app
