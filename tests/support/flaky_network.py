"""A broker behind a network that can reset its connections, as a load balancer or a crashed peer does."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress

from haltline.local.broker import Broker
from haltline.local.ports import free_ports

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class RelayedBroker(Broker):
    """It tells its clients to come through `relay`, which must be entered before it is started."""

    def __init__(self, folder):
        super().__init__(folder)
        self.relay = Relay(self.port)

    def properties(self):
        return {**super().properties(), "advertised.listeners": f"CLIENT://127.0.0.1:{self.relay.port}"}


class Relay:
    def __init__(self, target):
        [self.port], self._target = free_ports(1), target
        self._loop, self._clients = asyncio.new_event_loop(), []
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", self.port))
        return self

    def __exit__(self, *_):
        self._run(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def reset(self, chosen=lambda: True):
        """Reset each connection for which `chosen()` is true. Return how many those were."""
        return self._run(self._reset(chosen))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _reset(self, chosen):
        victims = [client for client in self._clients if not client.is_closing() and chosen()]
        for client in victims:
            client.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            client.transport.abort()
        return len(victims)

    async def _close(self):
        self._server.close()
        await self._reset(lambda: True)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    async def _serve(self, from_client, client):
        self._clients.append(client)
        with suppress(OSError):
            from_broker, broker = await asyncio.open_connection("127.0.0.1", self._target)
            await asyncio.gather(_copy(from_client, broker), _copy(from_broker, client))
        client.close()
        self._clients.remove(client)


async def _copy(reader, writer):
    with suppress(OSError):
        while (data := await reader.read(2**16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    writer.close()
