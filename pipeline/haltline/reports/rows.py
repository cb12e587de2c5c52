"""Builds SQL over the stored records that one report may read."""

from dataclasses import dataclass, replace
from typing import Any

import orjson

from haltline.model.sessions import Session
from haltline.record.store.database import Database, literal
from haltline.state.store_reader import StoreReader

REPORTED = "type IN ('command', 'file', 'network', 'dns', 'heartbeat')"
"""The records that senders report, and not those that haltline writes itself."""

OUTSIDE = "JSONExtractString(stored, 'origin') = 'sensor'"


def text(name: str, longest: int = 512) -> str:
    """SQL for an event's field. A sender can make one a megabyte long."""
    return f"leftUTF8(JSONExtractString(stored, 'event', {literal(name)}), {longest})"


def number(name: str) -> str:
    """SQL for an event's count, as a float, because a sender can make a sum of integers wrap around to nothing."""
    return f"toFloat64(JSONExtractUInt(stored, 'event', {literal(name)}))"


def whole(total: float) -> int:
    return min(int(total), 2**63 - 1)


def has(name: str) -> str:
    return f"JSONHas(stored, 'event', {literal(name)})"


@dataclass(frozen=True)
class Records:
    db: Database
    condition: str

    @classmethod
    def of(cls, store: StoreReader, session: Session) -> "Records":
        return cls(store.database(session.region), store.readable_of(session))

    def where(self, condition: str) -> "Records":
        return replace(self, condition=f"{self.condition} AND ({condition})")

    def sql(self, columns: str, rest: str = "") -> str:
        """`FINAL`, so that a record that was delivered twice counts once."""
        return f"SELECT {columns} FROM {self.db.name}.records FINAL WHERE {self.condition} {rest}"

    async def select(self, columns: str, rest: str = "") -> list[list[Any]]:
        return await self.db.rows(self.sql(columns, rest))

    async def own_events(self, kind: str, limit: int) -> list[dict[str, Any]]:
        """The latest events of a type that only haltline writes, oldest first."""
        found = await self.where(f"type = {literal(kind)}").select(
            "JSONExtractRaw(stored, 'event')", f"ORDER BY received_us DESC, seq DESC LIMIT {limit}"
        )
        return [orjson.loads(event) for [event] in reversed(found)]
