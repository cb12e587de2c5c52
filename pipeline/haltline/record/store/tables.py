"""Records and proofs, into their tables and out again."""

from collections.abc import AsyncIterator, Collection, Sequence
from operator import attrgetter
from typing import cast

import orjson

from haltline.model.json_objects import json_object
from haltline.model.log import RECORD_FIELDS, Record
from haltline.record.evidence.signing import Document
from haltline.record.store.database import Connection, Database, Pool, literal

# The rest are sent as plain strings, which ClickHouse turns into low-cardinality ones faster than we can.
_COLUMN_TYPES = {
    "seq": "UInt64",
    "received_us": "Int64",
    "time_us": "Int64",
    "caused_by": "Nullable(String)",
    "prev": "FixedString(32)",
    "hash": "FixedString(32)",
}
_RECORD_TYPES = {name: _COLUMN_TYPES.get(name, "String") for name in RECORD_FIELDS}
_RECORD_COLUMNS = ", ".join(f"lower(hex({name}))" if name in ("prev", "hash") else name for name in _RECORD_TYPES)
_PROOF_TYPES = {"uid": "String", "type": "String", "tenant": "String", "region": "String", "seq": "UInt64"}
_PAGE_ROWS = 5000
_PAGE_BYTES = 16 * 2**20


async def insert_records(db: Connection, records: Sequence[Record]) -> None:
    columns = {name: list(map(attrgetter(name), records)) for name in _RECORD_TYPES}
    for name in ("prev", "hash"):
        columns[name] = list(map(bytes.fromhex, columns[name]))
    await db.insert("records", _RECORD_TYPES, list(columns.values()))


async def insert_proofs(db: Connection, proofs: Sequence[Document]) -> None:
    columns = [[proof[name] for proof in proofs] for name in _PROOF_TYPES]
    await db.insert("proofs", _PROOF_TYPES | {"document": "String"}, [*columns, list(map(orjson.dumps, proofs))])


def of_session(tenant: str, uid: str) -> str:
    return f"tenant = {literal(tenant)} AND uid = {literal(uid)}"


async def read_page(
    db: Database, where: str, after: int, limit: int, pool: Pool = "read", *, each_version: bool = False
) -> tuple[list[Record], bool]:
    """One session's next records, and whether more follow. A page of very large records is shorter than `limit`.

    With `each_version`, rows that claim one `seq` and differ are all returned, so that a check sees them.
    """
    source = f"FROM {db.name}.records WHERE {where} AND seq > {after}"
    sizes = await db.rows(f"SELECT seq, length(stored) {source} ORDER BY seq LIMIT 1 BY seq LIMIT {limit + 1}", pool)
    if not sizes:
        return [], False
    last = last_that_fits(sizes[:limit])
    records = await read_range(db, where, after + 1, last, pool, each_version=each_version)
    return records, last < sizes[-1][0]


def last_that_fits(sizes: Sequence[Sequence[int]]) -> int:
    """Where a page must end, given each record's `seq` and size in order."""
    last = total = 0
    for seq, size in sizes:
        last, total = seq, total + size
        if total > _PAGE_BYTES:
            break
    return last


async def read_range(
    db: Database, where: str, first: int, last: int, pool: Pool = "read", *, each_version: bool = False
) -> list[Record]:
    source = f"{_RECORD_COLUMNS} FROM {db.name}.records WHERE {where} AND seq BETWEEN {first} AND {last} ORDER BY seq"
    rows = await db.rows(f"SELECT DISTINCT {source}" if each_version else f"SELECT {source} LIMIT 1 BY seq", pool)
    records = [Record(*row) for row in rows]
    for record in records:
        record.stored = cast(str, record.stored).encode()  # ClickHouse returns text
    return records


async def read_all(db: Database, where: str, pool: Pool = "read") -> AsyncIterator[list[Record]]:
    """Every version of one session's records, a page at a time."""
    after, more = 0, True
    while more:
        records, more = await read_page(db, where, after, _PAGE_ROWS, pool, each_version=True)
        if records:
            after = records[-1].seq
            yield records


async def read_proofs(db: Database, uids: Collection[str], pool: Pool = "read") -> dict[str, dict[str, Document]]:
    """Each session's latest proofs by type, as stored: their signatures are the caller's to check."""
    rows = await db.rows(
        f"SELECT uid, type, argMax(document, (seq, written_us)) FROM {db.name}.proofs "
        f"WHERE uid IN {literal(uids)} GROUP BY uid, type",
        pool,
    )
    proofs: dict[str, dict[str, Document]] = {uid: {} for uid in uids}
    for uid, kind, text in rows:
        proofs[uid][kind] = (json_object(text) or {}) | {"type": kind}
    return proofs
