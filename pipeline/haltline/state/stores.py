"""Which ClickHouse each region's records are in."""

import os
from pathlib import Path

from haltline.record.store.database import Connection
from haltline.record.store.settings import StoreSettings
from haltline.runtime.context import Runtime


def embedded_folder(runtime: Runtime) -> Path:
    return runtime.settings.data_dir / "store"


class Servers:
    def __init__(self, runtime: Runtime, settings: StoreSettings) -> None:
        self._runtime = runtime
        self._shared = settings.clickhouse_url.get_secret_value() if settings.clickhouse_url else None
        self._connections: dict[tuple[str, str | None], Connection] = {}

    def of(self, region: str) -> Connection | None:
        """`None` where the region uses the embedded store."""
        own = self._runtime.config.regions[region].clickhouse
        if (url := own or self._shared) is None:
            return None
        password = os.environ.get(f"HALTLINE_CLICKHOUSE_PASSWORD_{region.upper().replace('-', '_')}") if own else None
        if (url, password) not in self._connections:
            self._connections[url, password] = Connection.to_server(url, password)
        return self._connections[url, password]

    def close(self) -> None:
        for connection in self._connections.values():
            connection.close()
