"""Checking a session as the store holds it. Verification, export and expiry all start here."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import orjson

from haltline.model.log import Record
from haltline.model.sessions import Session
from haltline.record.evidence.proofs import ChainCheck
from haltline.record.evidence.signing import Document, PublicKeys
from haltline.record.store.database import Database, Pool
from haltline.record.store.tables import of_session, read_all, read_proofs

_CHECKPOINT_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class StoredChain:
    """A session's chain at one moment. An active session grows while it is read, so the end is fixed first."""

    db: Database
    pool: Pool
    tenant: str
    uid: str
    proofs: dict[str, Document]
    last_seq: int

    @classmethod
    async def take(cls, db: Database, tenant: str, uid: str, pool: Pool = "read") -> "StoredChain":
        [[stored]] = await db.rows(f"SELECT max(seq) FROM {db.name}.records WHERE {of_session(tenant, uid)}", pool)
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
        while True:
            proofs = (await read_proofs(db, [uid], pool))[uid]
            signed = proofs.get("checkpoint", {}).get("seq")
            signed = signed if type(signed) is int else 0
            if signed >= stored or time.monotonic() > deadline:  # a checkpoint is inserted just after its records
                return cls(db, pool, tenant, uid, proofs, max(stored, signed))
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

        where = f"{of_session(self.tenant, self.uid)} AND seq <= {self.last_seq}"
        async for records in read_all(self.db, where, self.pool):
            await asyncio.to_thread(walk, records)
        check.finish()
        return check

    async def was_swept(self) -> bool:
        """Whether a sweep has removed records since. To a check that was under way, they look stolen."""
        return (await read_proofs(self.db, [self.uid], self.pool))[self.uid].get("expiry") != self.proofs.get("expiry")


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
