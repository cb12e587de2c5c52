"""The results of drills, as they are filed in the record."""

import asyncio
from typing import Any

import orjson

from haltline.record.store.scope import Scope
from haltline.state.store_reader import StoreReader


async def filed_drills(
    store: StoreReader, scope: Scope, since_us: int = 0, until_us: int | None = None
) -> list[dict[str, Any]]:
    """Each signed `DrillResult` of a drill that started in the range, oldest first. Raises `UnavailableError`."""
    until = "" if until_us is None else f" AND time_us < {until_us:d}"
    reads = (
        db.rows(
            f"SELECT stored FROM {db.name}.records PREWHERE type = 'drill' "
            f"WHERE {readable.sql()} AND time_us >= {since_us:d}{until} LIMIT 1 BY uid"
        )
        for db, readable in store.stores(scope)
    )
    results = [orjson.loads(stored)["event"]["result"] for rows in await asyncio.gather(*reads) for [stored] in rows]
    return sorted(results, key=lambda result: result["started"])
