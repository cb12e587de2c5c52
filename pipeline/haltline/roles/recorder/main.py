"""The recorder role: it stores each region's records, and keeps the stores in order."""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial

from haltline.model.errors import UnavailableError
from haltline.record.evidence.signing import Keyring
from haltline.record.store.database import Connection
from haltline.record.store.embedded import EmbeddedStore, open_embedded
from haltline.record.store.relay import serve_reads
from haltline.record.store.settings import StoreSettings
from haltline.roles.recorder.archiver import Archiver, SessionRows
from haltline.roles.recorder.deferral import Deferral
from haltline.roles.recorder.proof_exporter import export_proofs
from haltline.roles.recorder.recording import Recording
from haltline.roles.recorder.sweeper import Sweeper
from haltline.runtime.context import Runtime
from haltline.runtime.priority import lower_priority
from haltline.state.catalog import Catalog
from haltline.state.ledger import Ledger
from haltline.state.stores import Servers, embedded_folder

_SECURE_EVERY_SECONDS = 1


async def serve(runtime: Runtime) -> None:
    # The ClickHouse libraries load these if they can: over a second, and 100 MB, for nothing that we use.
    for library in ("numpy", "pandas", "pyarrow"):
        sys.modules.setdefault(library, None)  # type: ignore[arg-type]
    settings, keys = StoreSettings.load(), Keyring.open(runtime.settings)
    regions, starting = list(runtime.regions), set(runtime.regions)

    def started(region: str) -> None:
        """A region that is known to be cut off from its store counts too, because kills do not depend on one."""
        starting.discard(region)
        runtime.ready(not starting)

    async with AsyncExitStack() as stack:
        servers = Servers(runtime, settings)
        stack.callback(servers.close)
        stores: dict[str, Connection] = {region: db for region in regions if (db := servers.of(region))}
        deferrals = {region: Deferral() for region in regions if region not in stores}
        embedded = None
        if deferrals:
            embedded = stack.enter_context(open_embedded(embedded_folder(runtime), settings.store_memory_mb))
            before_read = partial(_before_read, deferrals.values())
            await stack.enter_async_context(serve_reads(embedded, embedded_folder(runtime), before_read))
            stores = dict.fromkeys(regions, embedded) | stores
        ledger = await Ledger.open(runtime)
        catalog, rows = await asyncio.gather(
            Catalog.open(runtime, ledger, stores.__getitem__), SessionRows.open(runtime)
        )
        lower_priority()  # records can wait in Kafka, and kills cannot
        tasks = [runtime.spawn(_restart_when_moved(runtime, servers, regions))]
        if embedded:
            tasks.append(runtime.spawn(_restart_when_damaged(runtime, embedded)))
        for region, db in stores.items():
            recording = Recording(runtime, region, db, ledger, keys, started, deferrals.get(region))
            jobs = [recording.run(), recording.keep_trimmed(), recording.keep_lag_known()]
            archiver = Archiver(recording, catalog, rows, settings)
            jobs += [archiver.run(), Sweeper(recording, catalog, archiver, settings).run()]
            if settings.checkpoint_file or settings.checkpoint_url:
                jobs.append(export_proofs(recording, settings))
            tasks += map(runtime.spawn, jobs)
        try:
            await asyncio.Event().wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=5)


async def _before_read(deferrals: Iterable[Deferral]) -> None:
    await asyncio.gather(*(deferral.before_read() for deferral in deferrals))


async def _restart_when_moved(runtime: Runtime, servers: Servers, regions: list[str]) -> None:
    """Readers follow a region to another server at once, so its records must go there too."""
    before = list(map(servers.of, regions))
    while list(map(servers.of, regions)) == before:
        await runtime.config.changed()
    runtime.restart.set()


async def _restart_when_damaged(runtime: Runtime, store: EmbeddedStore) -> None:
    """Merges write between our own writes, and the parts that they replace keep their room until they are checked."""
    while not store.damage:
        await asyncio.sleep(_SECURE_EVERY_SECONDS)
        with suppress(UnavailableError):
            await store.secure()
    runtime.set_degraded(store.label, store.damage)
    await asyncio.to_thread(store.stop)  # what a failed merge left may be all the room that there is
    while not await asyncio.to_thread(store.has_room):
        await asyncio.sleep(_SECURE_EVERY_SECONDS)
    runtime.restart.set()
