"""Bringing an unpacked backup up to date, and verifying it, before it takes the data folder's place.

Only the broker and the recorder run. With no API nothing can be read, with no engine nothing is judged, and with no
responder no orchestrator is called.
"""

import asyncio
import os
import shutil
import time
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import SecretStr

from haltline.local.backup.later_changes import LaterChanges
from haltline.local.backup.segments import Segments, TableKey
from haltline.local.broker import Broker
from haltline.local.folder import BROKER
from haltline.local.supervisor import Part, Supervisor
from haltline.model.errors import InvalidError, UnavailableError
from haltline.model.times import format_time, parse_time
from haltline.record.evidence.audit import StoredChain
from haltline.record.store.scope import Scope
from haltline.respond.runbooks.response_state import ResponseState
from haltline.runtime.context import Runtime
from haltline.runtime.health import Health
from haltline.settings import Settings
from haltline.state.access_log import AccessLog
from haltline.state.baselines import Baselines
from haltline.state.catalog import Catalog
from haltline.state.erasure import apply_erasure, place_hold
from haltline.state.evidence import Subject, subjects, verify_sessions
from haltline.state.ledger import Ledger
from haltline.state.registrar import Registrar
from haltline.state.store_reader import StoreReader
from haltline.state.unstored import unstored

_ACTOR = "haltline restore"
_FOR_THE_RECORDER = ("SECRET_KEY", "SIGNING_KEY_FILE", "KAFKA_PREFIX", "STORE_MEMORY_MB")
_LONGER_THAN_ANY_RECORD_IS_OLD = 50 * 365 * 86_400
_PAGE = 500
_STALLED_SECONDS = 600


@dataclass
class StagingResult:
    erased: int = 0
    kept: list[str] = field(default_factory=list)
    """The sessions that a later hold saved from an erasure."""
    holds: int = 0
    unfinished: list[str] = field(default_factory=list)
    """The sessions whose response was under way."""
    states: Counter[str] = field(default_factory=Counter)
    broken: list[dict[str, Any]] = field(default_factory=list)


def update_and_verify(
    settings: Settings, haltline: Sequence[str], later: LaterChanges, holds: Sequence[str], backed_up_us: int
) -> StagingResult:
    folder = settings.data_dir
    segments = Segments(folder, settings.kafka_prefix)
    staging = _Staging(segments, later)  # reads the files, so before the broker has them
    broker = Broker(folder / BROKER)
    # None of the operator's other settings, so that nothing is sent anywhere.
    kept = [f"HALTLINE_{name}" for name in _FOR_THE_RECORDER]
    env = {
        name: value for name, value in os.environ.items() if name in kept or not name.upper().startswith("HALTLINE_")
    }
    env |= broker.env | {"HALTLINE_DATA_DIR": str(folder)}
    ours = Settings.model_construct(
        data_dir=folder,
        secret_key=settings.secret_key,
        kafka_prefix=settings.kafka_prefix,
        kafka=env["HALTLINE_KAFKA"],
        kafka_username=env["HALTLINE_KAFKA_USERNAME"],
        kafka_password=SecretStr(env["HALTLINE_KAFKA_PASSWORD"]),
    )

    async def work() -> None:
        async with Runtime.open(ours, "restore") as runtime:
            await staging.prepare(runtime)
            # The backup's policy may keep records for less long than today's, so nothing may expire meanwhile.
            ledger = staging.store.ledger
            retentions = {region: ledger.retention(region) for region in runtime.regions}
            for region in retentions:
                await ledger.settle_retention(region, _LONGER_THAN_ANY_RECORD_IS_OLD)
            with Supervisor(folder / "logs", _muted) as supervisor:
                supervisor.start(Part("recorder", [*haltline, "serve", "recorder"], env))
                await _watched(staging.verify(runtime, holds), supervisor)
            for region, seconds in retentions.items():
                await ledger.settle_retention(region, seconds)
            event = {"type": "restore", "actor": _ACTOR, "backup": format_time(backed_up_us)}
            await _note(runtime, staging.catalog, event | {"erasures": staging.outcome.erased})

    with Supervisor(folder / "logs", _muted) as supervisor:
        supervisor.start(Part("kafka", broker.prepare(), cwd=broker.folder))
        asyncio.run(_watched(work(), supervisor))
    shutil.rmtree(folder / "logs")
    return staging.outcome


def _muted(line: str) -> None:
    """Discard the parts' warnings, which only say that the other roles are not running."""


async def _watched(work: Coroutine[Any, Any, None], supervisor: Supervisor) -> None:
    working = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([working], timeout=0.1))[0]:
            supervisor.watch(0)
    finally:
        working.cancel()
    working.result()


class _Staging:
    catalog: Catalog
    store: StoreReader

    def __init__(self, segments: Segments, later: LaterChanges) -> None:
        self.outcome = StagingResult()
        self._later = later
        self._states = segments.table("incidents")
        self._states |= {table_key: row for table_key, row in later.rows.items() if ".incidents." in table_key.topic}
        self._approvals = list(segments.table("approvals"))
        self._judged = {
            table_key.key.partition("/")[0] for table_key, row in segments.table("checkpoints").items() if row.value
        }

    async def prepare(self, runtime: Runtime) -> None:
        for table_key, row in self._later.rows.items():
            if table_key.topic in runtime.topics.partitions:  # not if its region is newer than the backup
                await _write(runtime, table_key, row.value, row.written_ms)
        self.store = await StoreReader.open(runtime)
        self.catalog = await Catalog.open(runtime, self.store.ledger, self.store.database)
        await self._erase(runtime)
        for table_key, row in self._states.items():
            session = self.catalog.registry.sessions.get(table_key.key)
            if session and row.value and _is_under_way(row.value):
                self.outcome.unfinished.append(session.id)

    async def _hold(self, holds: Sequence[str]) -> None:
        for session_id in holds:
            if not (sessions := await self.catalog.named(session_id)):
                raise InvalidError(f'cannot hold "{session_id}": the backup has no such session, or it was erased')
            for session in sessions:
                await place_hold(self.store, session, _ACTOR, "placed again at a restore")
        self.outcome.holds = len(self.store.ledger.holds)

    async def _erase(self, runtime: Runtime) -> None:
        ledger = self.store.ledger
        for uid, proof in self._later.erasures.items():
            if uid in ledger.erasures or proof["region"] not in runtime.regions:
                continue
            session = self.catalog.registry.sessions.get(uid)  # the recorder sees to an archived one
            hold = ledger.holds.get(uid)
            # A held session cannot be erased, so a hold that is older than the proof had been released.
            if hold and parse_time(hold["since"]) < parse_time(proof["signed"]):
                await ledger.release(proof["region"], uid)
            if await apply_erasure(self.store, proof, session):
                self.outcome.erased += 1
            else:
                self.outcome.kept.append(session.id if session else uid)
        # Their owners would delete these too, but only once the API is already serving them.
        for table_key in (*self._states, *self._approvals):
            if ledger.is_erased(table_key.key.partition("/")[0]):
                await _write(runtime, table_key, None)

    async def verify(self, runtime: Runtime, holds: Sequence[str]) -> None:
        await _wait_for_the_recorder(runtime, self.store.ledger)
        await self._hold(holds)  # only now can an archived session be found by its id
        after = ""
        while page := await subjects(self.store, self.catalog, Scope(None, None), after, _PAGE):
            results = await verify_sessions(self.store, self.catalog, dict.fromkeys(page, ()))
            for subject, result in zip(page, results, strict=True):
                if result["fault"] and subject.uid not in self._judged and await self._is_unstored(subject):
                    result["state"] = "pending"  # the engine will start it from its first entry
                self.outcome.states[result["state"]] += 1
                if result["state"] == "broken":
                    self.outcome.broken.append(result)
            after = page[-1].uid

    async def _is_unstored(self, subject: Subject) -> bool:
        chain = await StoredChain.take(self.store.database(subject.region), subject.tenant, subject.uid)
        return chain.is_empty and not self.store.ledger.is_erased(subject.uid)


async def _write(runtime: Runtime, table_key: TableKey, value: bytes | None, written_ms: int | None = None) -> None:
    await runtime.producer.send_and_wait(
        table_key.topic, value, table_key.key.encode(), table_key.partition, written_ms
    )


async def _note(runtime: Runtime, catalog: Catalog, event: dict[str, Any]) -> None:
    """The access record goes back in time with everything else, so it must say that it did."""
    access_log = AccessLog(runtime, Registrar(runtime, catalog, await Baselines.open(runtime)))
    for region in runtime.regions:
        await access_log.record(region, event)


def _is_under_way(encoded: bytes) -> bool:
    state = ResponseState.model_validate_json(encoded)
    return any(job.running for job in (*state.jobs, *state.revocations))


async def _wait_for_the_recorder(runtime: Runtime, ledger: Ledger) -> None:
    """Until it has stored what waited in Kafka, and purged what is erased. A long backlog is no reason to give up."""
    health = Health()
    await runtime.tables.subscribe("health", health.apply, from_end=True)
    least, since = None, time.monotonic()
    while True:
        beats = [beat for beat in health.alive() if beat.role == "recorder" and beat.ready]
        unpurged = sum(map(ledger.is_erased, ledger.erasures.keys() - ledger.purged.keys()))
        left = await unstored(runtime, runtime.regions) + unpurged + (not beats)
        if not left:
            return
        if least is None or left < least:
            least, since = left, time.monotonic()
        if time.monotonic() - since > _STALLED_SECONDS:
            cause = beats[0].detail.get("degraded", "it is stuck") if beats else "it does not start"
            raise UnavailableError(f"the recorder cannot work with the restored store: {cause}")
        await asyncio.sleep(0.3)
