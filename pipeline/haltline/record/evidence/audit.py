"""Checking a session as the store holds it. Verification, export and expiry all start here."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import orjson

from haltline.model.log import Record
from haltline.model.sessions import Session
from haltline.record.evidence.proofs import ChainCheck
from haltline.record.evidence.signing import Document, PublicKeys
from haltline.record.store.database import Database, Pool, literal
from haltline.record.store.tables import of_session, read_all, read_proofs, read_records

_CHECKPOINT_TIMEOUT_SECONDS = 5
_TOGETHER_BYTES = 8 * 2**20
_ROW_BYTES = 400  # what a record takes besides its event
_FEW_BYTES = 32 * 1024  # too little to be worth a thread


@dataclass(frozen=True)
class StoredChain:
    """A session's chain at one moment. An active session grows while it is read, so the end is fixed first."""

    db: Database
    pool: Pool
    tenant: str
    uid: str
    proofs: dict[str, Document]
    last_seq: int
    size: int = 0
    """About how many bytes its records take."""
    records: list[Record] | None = None
    """Every version of each, if they were read along with those of other sessions."""

    @classmethod
    async def take(cls, db: Database, tenant: str, uid: str) -> "StoredChain":
        return (await cls._ends(db, {uid: tenant}, "read"))[0]

    @classmethod
    async def take_all(
        cls, db: Database, tenants: Mapping[str, str], pool: Pool = "read"
    ) -> AsyncIterator["StoredChain"]:
        """The chains of many sessions, in no order. `tenants` is by uid. Small ones share their queries."""
        together: list[StoredChain] = []
        for chain in await cls._ends(db, tenants, pool):
            if chain.size > _TOGETHER_BYTES:
                yield chain
                continue
            together.append(chain)
            if sum(each.size for each in together) > _TOGETHER_BYTES:
                for each in await _with_records(together):
                    yield each
                together = []
        for each in await _with_records(together) if together else ():
            yield each

    @classmethod
    async def _ends(cls, db: Database, tenants: Mapping[str, str], pool: Pool) -> list["StoredChain"]:
        rows = await db.rows(
            f"SELECT tenant, uid, max(seq), sum(length(stored) + {_ROW_BYTES}) FROM {db.name}.records "
            f"WHERE {_of_sessions(tenants)} GROUP BY tenant, uid",
            pool,
        )
        ends = {(tenant, uid): (seq, size) for tenant, uid, seq, size in rows}
        chains: dict[str, StoredChain] = {}
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
        while True:
            for uid, proofs in (await read_proofs(db, tenants.keys() - chains.keys(), pool)).items():
                stored, size = ends.get((tenants[uid], uid), (0, 0))
                signed = proofs.get("checkpoint", {}).get("seq")
                signed = signed if type(signed) is int else 0
                if signed >= stored or time.monotonic() > deadline:  # a checkpoint is inserted just after its records
                    chains[uid] = cls(db, pool, tenants[uid], uid, proofs, max(stored, signed), size)
            if len(chains) == len(tenants):
                return list(chains.values())
            await asyncio.sleep(0.05)

    @property
    def is_empty(self) -> bool:
        return not self.last_seq and not self.proofs

    async def check(
        self,
        keys: PublicKeys,
        session: Session | None = None,
        outside: Sequence[Document] = (),
        visit: Callable[[Record, ChainCheck], None] | None = None,
    ) -> ChainCheck:
        """Walk the chain, expired records included, calling `visit` with each before it is checked."""
        check = ChainCheck(self.tenant, self.uid, keys)
        for proof in (*self.proofs.values(), *outside):
            if proof["type"] in ("checkpoint", "expiry"):
                check.trust(proof)

        def walk(records: list[Record]) -> None:
            for record in records:
                if visit:
                    visit(record, check)
                check.add(record.seq, record.received_us, record.prev, record.hash, record.stored)
                if not check.fault and (column := _altered_column(record, session)):
                    check.fail(record.seq, f"record {record.seq} was edited: its {column} is not as it was recorded")

        if self.records is None:
            where = f"{of_session(self.tenant, self.uid)} AND seq <= {self.last_seq}"
            async for records in read_all(self.db, where, self.pool):
                await asyncio.to_thread(walk, records)
        elif self.size > _FEW_BYTES:
            await asyncio.to_thread(walk, self.records)
        else:
            walk(self.records)
            await asyncio.sleep(0)  # a kill must not wait behind a thousand of these
        check.finish()
        return check

    async def was_swept(self) -> bool:
        """Whether a sweep has removed records since. To a check that was under way, they look stolen."""
        return (await read_proofs(self.db, [self.uid], self.pool))[self.uid].get("expiry") != self.proofs.get("expiry")


def _of_sessions(tenants: Mapping[str, str]) -> str:
    """A condition that their rows meet, and that the table's key serves."""
    return f"tenant IN {literal(set(tenants.values()))} AND uid IN {literal(list(tenants))}"


async def _with_records(chains: list[StoredChain]) -> list[StoredChain]:
    where = _of_sessions({chain.uid: chain.tenant for chain in chains})
    found = defaultdict(list)
    for record in await read_records(chains[0].db, f"{where} AND seq > 0", chains[0].pool, each_version=True):
        found[record.tenant, record.uid].append(record)
    return [
        replace(chain, records=[record for record in found[chain.tenant, chain.uid] if record.seq <= chain.last_seq])
        for chain in chains
    ]


def _altered_column(record: Record, session: Session | None) -> str | None:
    """The hash leaves out columns that are derived, but a query would believe them."""
    try:
        event = orjson.loads(record.stored)["event"]
        if record.type != event["type"]:
            return "type"
        if record.event_id != (event.get("id") or record.event_id):
            return "id"
    except (orjson.JSONDecodeError, KeyError, TypeError):
        return "content"
    if session is None:
        return None
    if record.session_id != session.id:
        return "session_id"
    shared = ("approved_by", "correlation_id", "region")
    return next((name for name in shared if getattr(record, name) != getattr(session, name)), None)
