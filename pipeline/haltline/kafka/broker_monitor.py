"""Disconnects this process's Kafka clients from a broker that the cluster has dropped.

A broker that hangs, or whose machine drops off the network, leaves its connections open. Left alone, each client
waits out one request on it, and may then ask the same broker who has replaced it. The cluster knows within
`broker.session.timeout.ms`, so one client with a short time-out keeps asking on behalf of all. A short time-out for
every request would not do: on a busy machine it gives up on brokers that work.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import structlog
from aiokafka import AIOKafkaClient
from aiokafka.conn import CloseReason
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from haltline.kafka.patches import connections_to, dead_metadata_task
from haltline.model.errors import UnavailableError

log = structlog.get_logger()

_ASK_EVERY_SECONDS = 0.5
_ONE_BROKER_SECONDS = 3.0  # it has no successor to turn to, and the roles' questions would be a tenth of its idle work
_TIMEOUT_MS = 1000


class BrokerMonitor:
    def __init__(self, connect: Callable[..., AIOKafkaClient]) -> None:
        self.addresses: list[str] = []
        """Those of the brokers in service. Empty while that is not known."""
        self._connect = connect
        self._clients: WeakSet[AIOKafkaClient] = WeakSet()
        self._seen: set[int] = set()
        self._gone: set[int] = set()

    def guard(self, client: AIOKafkaClient) -> None:
        self._clients.add(client)

    async def run(self) -> None:
        """Raises if a client can no longer learn where the brokers are: it would wait for that for good."""
        while True:
            probe = self._connect(request_timeout_ms=_TIMEOUT_MS)
            try:
                await probe.bootstrap()
                while await self._look(probe):
                    await asyncio.sleep(_ASK_EVERY_SECONDS if len(self._seen) > 1 else _ONE_BROKER_SECONDS)
            except (KafkaError, OSError):
                pass
            finally:
                self.addresses = []
                with suppress(OSError):
                    await probe.close()
            await asyncio.sleep(_ASK_EVERY_SECONDS)

    async def _look(self, probe: AIOKafkaClient) -> bool:
        """Return whether there is a broker to ask next time."""
        for client in self._clients:
            if learning := dead_metadata_task(client):
                raise UnavailableError(f"a Kafka client has stopped following the cluster: {learning!r}")
        if (asked := probe.get_random_node()) is None:
            return False
        probe.cluster.update_metadata(await probe.send(asked, MetadataRequest([])))
        brokers = probe.cluster.brokers()
        self.addresses = [f"[{b.host}]:{b.port}" if ":" in b.host else f"{b.host}:{b.port}" for b in brokers]
        serving = {broker.nodeId for broker in brokers}
        self._seen |= serving
        gone = self._seen - serving
        if gone - self._gone:
            log.warning("Kafka has given up a broker", brokers=sorted(gone))
        self._gone = gone
        if gone and (misled := [client for client in self._clients if _relies_on(client, gone)]):
            metadata = await probe.send(asked, MetadataRequest(None))
            for client in misled:
                _redirect(client, metadata, gone)
        return True


def _relies_on(client: AIOKafkaClient, brokers: set[int]) -> bool:
    return any(map(client.cluster.broker_metadata, brokers)) or bool(connections_to(client, brokers))


def _redirect(client: AIOKafkaClient, metadata: Any, gone: set[int]) -> None:
    """The requests that this cuts off fail as after a crash of the broker, and are sent again to its successors."""
    client.cluster.update_metadata(metadata)
    for connection in connections_to(client, gone):
        connection.close(reason=CloseReason.CONNECTION_BROKEN)
