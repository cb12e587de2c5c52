"""One region's records, from Kafka into its store.

1. Insert the records. 2. Insert a signed checkpoint for each session among them. 3. Commit the offsets.
A crash anywhere repeats rows, which readers drop, and loses none.
"""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import structlog
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from prometheus_client import Counter, Gauge

from haltline.kafka.retries import until_it_works
from haltline.model.access import AUDIT_TENANT
from haltline.model.errors import HaltlineError, UnavailableError
from haltline.model.failures import Failure
from haltline.model.log import RECORD_FIELDS, Record, uid_in
from haltline.model.sessions import About
from haltline.model.times import SECOND
from haltline.record.evidence import proofs
from haltline.record.evidence.signing import Document, Keyring
from haltline.record.store.database import Connection
from haltline.record.store.schema import migrate
from haltline.record.store.tables import insert_proofs, insert_records
from haltline.roles.recorder.deferral import Deferral
from haltline.runtime.alerts import alert
from haltline.runtime.context import Runtime
from haltline.runtime.purge import delete_before
from haltline.state.ledger import Ledger
from haltline.state.unstored import recorder_group, unstored

log = structlog.get_logger()

STORED = Counter("haltline_recorder_records", "Records inserted, repeats included.", ["region"])
UNREADABLE = Counter("haltline_recorder_unreadable", "Lines on the records topic that were not records.", ["region"])
LAG = Gauge("haltline_recorder_lag", "Kafka records that wait to be stored.", ["region"])

# An insert costs tens of milliseconds whatever its size, and makes a part that a merge must then rewrite.
_INSERT_EVERY_SECONDS, _BUSY_INSERT_EVERY_SECONDS = 0.4, 1.5
_BUSY_BYTES = 32 * 1024
_LULL_SECONDS = 0.3  # longer than the engine lets records linger
_FETCH_SECONDS, _DEFERRED_FETCH_SECONDS = 0.02, 0.1
_BATCH_BYTES = 32 * 2**20
_TRIM_EVERY_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 2.0
_LONGEST_INSERT_US = 60 * SECOND
_CLOCK_SKEW_US = 2 * SECOND  # between a cluster's replicas
_is_access_record = re.compile(rb'\["[^"]*","%s",' % AUDIT_TENANT.encode()).match
"""Every read makes one, so they would keep the recorder inserting for as long as anybody reads."""
_HASH = re.compile(r"[0-9a-f]{64}")


@dataclass
class Recording:
    runtime: Runtime
    region: str
    db: Connection
    ledger: Ledger
    keys: Keyring
    started: Callable[[str], None]
    deferral: Deferral | None = None

    def __post_init__(self) -> None:
        self._topic = self.runtime.topics.name("records", self.region)
        self._subject = f"recording {self.region}"
        self._consumer = self.runtime.kafka.member(recorder_group(self.region), max_partition_fetch_bytes=2**22)
        self._caught_up = False
        self._polled_at = 0.0
        self._failed: set[str] = set()  # sessions whose records could not be stored, and that were alerted on
        self._inserting = asyncio.Lock()

    @property
    def leads(self) -> bool:
        """Whether to do the region's upkeep: the reader of its first partition does, once it has no backlog."""
        return self._caught_up and TopicPartition(self._topic, 0) in self._consumer.assignment()

    async def keep_up(
        self,
        subject: str,
        work: Callable[[], Awaitable[None]],
        every: float,
        retry_pause: Callable[[], float] = lambda: 0,
    ) -> None:
        """Do a part of the upkeep `every` so many seconds while this recorder leads, and report whether it works."""
        while True:
            await asyncio.sleep(every)
            if not self.leads:
                continue
            try:
                await work()
            except Exception as error:  # even a bug, which would otherwise end the other work with the process
                if not isinstance(error, HaltlineError | KafkaError) and subject not in self.runtime.problems:
                    log.exception(f"{subject} failed")
                self.runtime.set_degraded(subject, str(error) or type(error).__name__)
                await asyncio.sleep(retry_pause())
            else:
                self.runtime.set_degraded(subject, None)

    async def settled_us(self) -> int:
        """A time on the store's clock such that every row written before it can now be read."""
        async with self._inserting:
            [[now]] = await self.db.rows("SELECT toUnixTimestamp64Micro(now64(6))", "write")
        ours = {tp.partition for tp in self._consumer.assignment()}
        alone = ours.issuperset(range(self.runtime.topics.in_use(self.region)))
        return int(now) - (0 if alone else _LONGEST_INSERT_US) - (_CLOCK_SKEW_US if self.db.cluster else 0)

    async def keep_proofs(self, signed: list[Document]) -> None:
        async with self._inserting:
            await insert_proofs(self.db, signed)

    async def run(self) -> None:
        await self._retry(self._prepare)
        self._consumer.subscribe([self._topic])
        async with self._consumer:
            self.started(self.region)
            while True:
                assigned = bool(self._consumer.assignment())
                fetched = await self._poll()
                if fetched:
                    await self._store([batch for batches in fetched.values() for batch in batches])
                    with suppress(KafkaError):  # after a rebalance the new owner repeats the batch
                        await self._consumer.commit({tp: batches[-1].offset + 1 for tp, batches in fetched.items()})
                ours = fetched.keys() & self._consumer.assignment()
                waiting = sum((self._consumer.highwater(tp) or 0) - fetched[tp][-1].offset - 1 for tp in ours)
                LAG.labels(self.region).set(max(waiting, 0))
                self._caught_up |= assigned and waiting <= 0

    async def keep_trimmed(self) -> None:
        """Each trim is one turn late: the engine recovers from the latest records any input that Kafka loses."""
        before: dict[TopicPartition, int] = {}
        while True:
            await asyncio.sleep(_TRIM_EVERY_SECONDS)
            stored = await self._stored()
            await delete_before(self.runtime, {tp: min(offset, before.get(tp, 0)) for tp, offset in stored.items()})
            before = stored

    async def keep_lag_known(self) -> None:
        """While the store is down, nothing is fetched that would show how much waits."""
        while True:
            await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
            if self._subject in self.runtime.problems:
                with suppress(KafkaError, TimeoutError):
                    waiting = await asyncio.wait_for(unstored(self.runtime, [self.region]), 30)
                    if self._subject in self.runtime.problems:
                        LAG.labels(self.region).set(waiting)

    async def trim(self) -> None:
        """Delete from Kafka what is in the store. Nothing else ever removes it, so no outage is too long."""
        await delete_before(self.runtime, await self._stored())

    async def _stored(self) -> dict[TopicPartition, int]:
        """The offsets before which all is in the store; none, while Kafka cannot say."""
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(30):
                stored = {tp: await self._consumer.committed(tp) or 0 for tp in self._consumer.assignment()}
                if not await self.runtime.kafka.losses.find(self._consumer.bookmarks):
                    return stored
        return {}

    async def _poll(self) -> dict[TopicPartition, list[ConsumerRecord]]:
        """What has come by the time that the next insert is due. It reads throughout: what was fetched ahead is old."""
        fetched: dict[TopicPartition, list[ConsumerRecord]] = {}
        size, wait, earliest, only_access = 0, 1.0, 0.0, True
        while size < _BATCH_BYTES and wait > 0:
            came = await self._consumer.getmany(timeout_ms=1000 * (min(wait, _LULL_SECONDS) if fetched else wait))
            for tp, batches in came.items():
                fetched.setdefault(tp, []).extend(batches)
                size += sum(batch.serialized_value_size for batch in batches)
                only_access = only_access and all(map(_is_access_record, _lines(_values(batches))))
            if not fetched:
                return fetched
            can_wait = only_access or (came and size > _BUSY_BYTES)
            pause = _BUSY_INSERT_EVERY_SECONDS if can_wait else _INSERT_EVERY_SECONDS
            earliest = earliest or time.monotonic() + _FETCH_SECONDS
            wait = max(self._polled_at + pause, earliest) - time.monotonic()
            if wait <= 0 and self._caught_up and self.deferral and self.deferral.goes_on():
                wait = _DEFERRED_FETCH_SECONDS
        self._polled_at = time.monotonic()
        return fetched

    async def _store(self, batches: list[ConsumerRecord]) -> None:
        await self._retry(partial(self._insert, _values(batches)))
        if self.deferral:
            self.deferral.end()

    async def _insert(self, batches: list[bytes]) -> None:
        try:
            await self._insert_and_sign(batches)
        except UnavailableError:
            if all(map(_decode_sound, _lines(batches))):
                raise
            await self._insert_apart(batches)
        except Exception:
            await self._insert_apart(batches)

    async def _insert_and_sign(self, batches: list[bytes]) -> None:
        heads = _heads(batches)
        if erased := {uid for uid in heads if self.ledger.is_erased(uid.decode())}:
            batches = [line for line in _lines(batches) if uid_in(line) not in erased]
        if not batches:
            return
        async with self._inserting:
            await insert_records(self.db, batches)
        await self.keep_proofs([self.keys.sign(proofs.checkpoint(heads[uid])) for uid in heads if uid not in erased])
        STORED.labels(self.region).inc(sum(batch.count(b"\n") + 1 for batch in batches))

    async def _insert_apart(self, batches: list[bytes]) -> None:
        """After a failure, find its session by halving. That session's records are queued again, behind the others.

        Checking every field costs more than the insert, so it is done only here.
        """
        lines = _lines(batches)
        if len(records := list(filter(None, map(_decode_sound, lines)))) < len(lines):
            self._skip(len(lines) - len(records))
            return await self._insert(list(map(Record.encode, records)))
        uids = list(dict.fromkeys(record.uid for record in records))
        if len(uids) > 1:
            half = set(uids[::2])
            await self._insert([record.encode() for record in records if record.uid in half])
            return await self._insert([record.encode() for record in records if record.uid not in half])
        try:
            await self._insert_and_sign(batches)
        except UnavailableError:
            raise
        except Exception as error:
            first, runtime = records[0], self.runtime
            lines = [record.encode() for record in sorted(records, key=lambda record: record.seq)]
            await runtime.log.enqueue(self._topic, runtime.topics.session_partition(self.region, first.uid), lines)
            if first.uid not in self._failed:
                fields = {
                    name: getattr(first, name) for name in ("uid", "correlation_id", "tenant", "region", "approved_by")
                }
                about = About(id=first.session_id, environment="", **fields)
                await alert(runtime, about, Failure("store the session's records", error))
                self._failed.add(first.uid)

    async def _prepare(self) -> None:
        await migrate(self.db)
        await self.settled_us()  # connects, which the first records should not have to wait for

    async def _retry(self, work: Callable[[], Awaitable[None]]) -> None:
        async for attempt in until_it_works(UnavailableError, _LONGEST_PAUSE_SECONDS, self._report_outage):
            with attempt:
                await work()
        self.runtime.set_degraded(self._subject, None)

    def _report_outage(self, error: Exception) -> None:
        self._caught_up = False
        self.runtime.set_degraded(self._subject, f"records wait in Kafka: {error}")
        self.started(self.region)

    def _skip(self, count: int) -> None:
        UNREADABLE.labels(self.region).inc(count)
        log.error("skipped what the engine did not write", topic=self._topic, lines=count)


def _values(batches: list[ConsumerRecord]) -> list[bytes]:
    return [batch.value for batch in batches if batch.value]


def _lines(batches: list[bytes]) -> list[bytes]:
    return [line for batch in batches for line in batch.split(b"\n")]


def _heads(batches: list[bytes]) -> dict[bytes, Record]:
    """Each session's latest record, by uid. Its records are in order within a batch, but a batch can come again."""
    heads: dict[bytes, Record] = {}
    for batch in batches:
        for uid, line in {uid_in(line): line for line in batch.split(b"\n")}.items():
            record = Record.decode(line)
            if uid not in heads or record.seq > heads[uid].seq:
                heads[uid] = record
    return heads


def _decode_sound(line: bytes) -> Record | None:
    try:
        record = Record.decode(line)
    except (ValueError, TypeError, AttributeError):
        return None
    is_sound = (
        all(isinstance(getattr(record, name), kind) for name, kind in RECORD_FIELDS.items())
        and all(0 <= number < 2**63 for number in (record.seq, record.received_us, record.time_us))
        and all(_HASH.fullmatch(digest) for digest in (record.prev, record.hash))
        and b"\t" not in record.stored
    )
    return record if is_sound else None
