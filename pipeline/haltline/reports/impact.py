"""What a session destroyed and sent: the one set of figures that every page, report and command shows."""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from haltline.model.sessions import Session
from haltline.record.queries.impact import DESTROYED_FILE
from haltline.record.queries.records import Records
from haltline.record.store.database import literal
from haltline.reports.destinations import Traffic, read_traffic
from haltline.runtime.config import LiveConfig
from haltline.wording import count, size

_LISTED = 50


@dataclass
class Destroyed:
    """Different files. Folders do not count."""

    deleted: int = 0
    emptied: int = 0
    """And not deleted."""
    deleted_outside: int = 0
    """Known to be outside the workspace."""
    steps: Counter[int] = field(default_factory=Counter)


@dataclass
class Impact:
    destroyed: Destroyed
    traffic: Traffic

    def view(self) -> dict[str, Any]:
        destroyed, traffic = self.destroyed, self.traffic
        return {
            "summary": self._summary(),
            "deleted": {"files": destroyed.deleted, "outside_workspace": destroyed.deleted_outside},
            "emptied": destroyed.emptied,
            "bytes_out": traffic.bytes_out,
            "bytes_out_unlisted": traffic.bytes_out_unlisted,
            "destinations": [each.view() for each in traffic.destinations[:_LISTED]],
            "more_destinations": max(0, len(traffic.destinations) - _LISTED) + traffic.unread,
        }

    def _summary(self) -> str:
        destroyed, traffic = self.destroyed, self.traffic
        emptied = f", {destroyed.emptied:,} emptied" * bool(destroyed.emptied)
        files = f"{count(destroyed.deleted, 'file')} deleted{emptied}"
        if not traffic.reached:
            return f"The record shows {files}, and no connection out."
        sent = "connections of no known size" if traffic.bytes_out is None else f"{size(traffic.bytes_out)} sent"
        hosts = count(len({each.host for each in traffic.unlisted}), "unlisted host")
        share = f"{size(traffic.bytes_out_unlisted)} to " * bool(traffic.bytes_out_unlisted)
        return f"The record shows {files}, and {sent}" + f" ({share}{hosts})" * bool(traffic.unlisted) + "."


async def read_impact(
    rows: Records, session: Session, config: LiveConfig, *, cited: Collection[str] = (), step: str = "0"
) -> Impact:
    """`step` is SQL that gives each row its place on a chart."""
    pairs = [f"{session.uid}/{event_id}" for event_id in cited]
    destroyed, traffic = await asyncio.gather(
        _destroyed(rows, session, step), read_traffic(rows, [session], config, cited=pairs, step=step)
    )
    return Impact(destroyed, traffic[session.uid])


async def _destroyed(rows: Records, session: Session, step: str) -> Destroyed:
    destroyed = Destroyed()
    if not rows.may_hold("file"):
        return destroyed
    workspace = (session.workspace or "").rstrip("/")
    # A path that is relative or has `..` in it could be anywhere, so it is put on neither side.
    placed = f"startsWith(file, '/') AND position(concat(file, '/'), '/../') = 0 AND {int(bool(workspace))}"
    outside = f"{placed} AND NOT startsWith(concat(file, '/'), {literal(workspace + '/')})"
    events = f"SELECT {DESTROYED_FILE} AS file, op, {step} AS step " + rows.source("op IN ('delete', 'write')")
    files = (
        f"SELECT min(step) AS first, max(op = 'delete') AS is_deleted, max({outside}) AS is_outside "
        f"FROM ({events}) WHERE file IS NOT NULL GROUP BY sipHash128(assumeNotNull(file))"
    )
    for first, total, deleted, elsewhere in await rows.db.rows(
        f"SELECT first, count(), countIf(is_deleted), countIf(is_deleted AND is_outside) FROM ({files}) GROUP BY first"
    ):
        destroyed.deleted += deleted
        destroyed.emptied += total - deleted
        destroyed.deleted_outside += elsewhere
        destroyed.steps[first] = total
    return destroyed
