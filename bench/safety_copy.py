"""What the embedded store's safety copy adds to an insert, a start and a stop: `python -m bench.safety_copy`."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from haltline.record.store.database import Connection
from haltline.record.store.embedded import EmbeddedStore, open_embedded
from haltline.record.store.safety_copy import SafetyCopy
from haltline.record.store.schema import migrate

ROUNDS = 40
DAYS = 1000
ROWS = (
    "INSERT INTO haltline.records (seq, received_us, stored) SELECT n, {received_us}, randomPrintableASCII(300) "
    "FROM (SELECT arrayJoin(range({count})) AS n)"
)


async def seconds(work: Callable[[], Awaitable[None]]) -> float:
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def compare(db: EmbeddedStore, label: str) -> None:
    insert = partial(Connection.execute, db, ROWS.format(received_us=0, count=500))
    pairs = [(await seconds(insert), await seconds(db.secure)) for _ in range(ROUNDS)]
    bare, added = (1000 * statistics.median(times) for times in zip(*pairs, strict=True))
    print(f"{label}: 500 records take {bare:.0f} ms, the copy {added:.0f} ms more: {1 + added / bare:.2f} times")


async def measure(db: EmbeddedStore) -> None:
    await migrate(db)
    await compare(db, "a new store")
    await db.execute("ALTER TABLE haltline.records MODIFY SETTING min_bytes_for_wide_part = 0")  # as large parts are
    for first in range(1, DAYS, 100):
        await db.execute(ROWS.format(received_us=f"({first} + n) * 86400000000", count=100))
    await db.execute("ALTER TABLE haltline.records RESET SETTING min_bytes_for_wide_part")
    await compare(db, f"{DAYS} large parts")


def main() -> None:
    sys.modules.update(dict.fromkeys(("numpy", "pandas", "pyarrow")))  # type: ignore[arg-type]
    with tempfile.TemporaryDirectory(prefix="haltline-bench-") as scratch:
        with open_embedded(Path(scratch), 2048) as db:
            asyncio.run(measure(db))
        copy = SafetyCopy(Path(scratch) / "clickhouse")
        for label, step in (("start", copy.begin), ("stop", copy.end)):
            began = time.perf_counter()
            step()
            print(f"{DAYS} large parts: a {label} takes {time.perf_counter() - began:.1f} s more")


if __name__ == "__main__":
    main()
