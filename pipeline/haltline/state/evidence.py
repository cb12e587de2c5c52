"""Verifying and exporting sessions from the live store."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import IO, Any, NamedTuple

from haltline.ingest.intake import without_canaries
from haltline.model.errors import UnavailableError
from haltline.model.refusals import NotFoundError
from haltline.model.sessions import Session
from haltline.model.times import SECOND, now_us
from haltline.record.evidence.audit import StoredChain
from haltline.record.evidence.export import ExportWriter
from haltline.record.evidence.proofs import ChainCheck
from haltline.record.evidence.signing import Document
from haltline.record.redaction.redactor import Redactor
from haltline.record.store.database import literal
from haltline.record.store.scope import Scope
from haltline.state.registry import Registry
from haltline.state.store_reader import StoreReader

_ATTEMPTS = 4  # a sweep may come between reading the proofs and reading the records
_ON_ITS_WAY_US = 60 * SECOND
_FIRST_RECORD_TRIES = 20


class Subject(NamedTuple):
    uid: str
    tenant: str
    region: str


async def export_session(store: StoreReader, session: Session, file: IO[bytes], redactor: Redactor) -> None:
    """Write the export. A broken chain is exported as it is, and the file says so: it is evidence too."""
    conceal = partial(without_canaries, canaries=session.canaries, redactor=redactor)
    for _ in range(_ATTEMPTS):
        chain = await _stored_chain(store, session)
        retention = store.ledger.retention(session.region)
        cutoff = 0 if store.ledger.is_held(session.uid) else now_us() - int(retention * SECOND)
        file.seek(0)
        file.truncate()
        fault = await ExportWriter(file, store.keys, session, cutoff, retention, conceal).write(chain)
        if store.ledger.is_erased(session.uid):
            raise NotFoundError(f'no session "{session.id}"')
        if not fault or not await chain.was_swept():
            return
    raise UnavailableError("the session's records expire faster than they can be exported")


async def _stored_chain(store: StoreReader, session: Session) -> StoredChain:
    for _ in range(_FIRST_RECORD_TRIES):
        chain = await StoredChain.take(store.database(session.region), session.tenant, session.uid)
        if not chain.is_empty or not _is_new(session):
            return chain
        await asyncio.sleep(0.1)
    raise UnavailableError("the session's first record has not reached the store yet")


def _is_new(session: Session) -> bool:
    return now_us() - session.started < _ON_ITS_WAY_US


async def subjects(store: StoreReader, registry: Registry, scope: Scope, after: str, limit: int) -> list[Subject]:
    """The next sessions by uid that anything knows of. To go unseen, one must vanish from Kafka and the store."""
    found: dict[str, Subject] = {}
    for db, readable in store.stores(scope):
        where = f"uid > {literal(after)} AND region IN {literal(list(readable.cutoffs))}"
        if scope.tenant is not None:
            where += f" AND tenant = {literal(scope.tenant)}"
        for table in ("records", "proofs"):
            select = f"SELECT DISTINCT toString(uid), tenant, region FROM {db.name}.{table} WHERE {where}"
            found |= {row[0]: Subject(*row) for row in await db.rows(f"{select} ORDER BY 1 LIMIT {limit}")}
    known = [Subject(session.uid, session.tenant, session.region) for session in registry.sessions.values()]
    known += [Subject(uid, proof["tenant"], proof["region"]) for uid, proof in store.ledger.erasures.items()]
    found |= {one.uid: one for one in known if one.uid > after and scope.covers(one.tenant, one.region)}
    return [found[uid] for uid in sorted(found)[:limit]]


async def verify_session(
    store: StoreReader, subject: Subject, session: Session | None, outside: Sequence[Document] = ()
) -> dict[str, Any]:
    """`outside` holds genuine proofs about this session that were kept elsewhere."""
    keys = store.keys.public()
    for _ in range(_ATTEMPTS):
        chain = await StoredChain.take(store.database(subject.region), subject.tenant, subject.uid)
        check = await chain.check(keys, session, outside)
        if not check.fault or not await chain.was_swept():
            break
    state = "intact" if check.count else "expired"
    erasures = [proof for proof in (*chain.proofs.values(), *outside) if proof["type"] == "erasure"]
    if store.ledger.is_erased(subject.uid):
        state, check = "erased", ChainCheck(subject.tenant, subject.uid, keys)
        check.is_genuine(store.ledger.erasures[subject.uid], "proof of erasure")
    elif erasures:
        state, remaining, check = "erased", check.count, ChainCheck(subject.tenant, subject.uid, keys)
        if check.is_genuine(erasures[0], "proof of erasure") and remaining:
            check.fail(None, f"it was erased, but {remaining} records are back: apply the erasures again")
    elif chain.is_empty and not outside and session and _is_new(session):
        state, check.fault = "pending", None
    return {
        "id": session.id if session else None,
        **subject._asdict(),
        "state": "broken" if check.fault else state,
        "records": check.count,
        "fault": check.fault and {"seq": check.fault.seq, "message": check.fault.message},
    }
