"""Parses a large request body on another thread, because the event loop is on the kill path.

Time slices cannot do this: the parser returns only between records, and one record can be megabytes of padding.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from fastapi import HTTPException

from haltline.ingest.chunks import sliced

T = TypeVar("T")

MAX_RECORDS = 1_000_000
"""More than 16 MiB of the shortest valid event."""

_SMALL_BYTES = 2**17
_RECORDS_AT_ONCE = 512
_READER = ThreadPoolExecutor(1, "large-requests")


async def read_off_loop(body: bytes, read: Callable[[], T]) -> T:
    return read() if len(body) <= _SMALL_BYTES else await asyncio.get_running_loop().run_in_executor(_READER, read)


async def in_batches(body: bytes, records: Iterator[T]) -> AsyncIterator[list[T]]:
    """The records of `body`, some at a time. Raises 413 if it has too many."""
    if len(body) > 2 * MAX_RECORDS and await read_off_loop(body, lambda: _has_too_many_lines(body)):
        raise _too_many()
    taken = 0
    while some := await read_off_loop(body, lambda: list(islice(records, _RECORDS_AT_ONCE))):
        if (taken := taken + len(some)) > MAX_RECORDS:
            raise _too_many()
        yield some


def _has_too_many_lines(body: bytes) -> bool:
    if body.count(b"\n") + body.count(b"\r") <= MAX_RECORDS:
        return False
    return sum(len(piece.translate(None, b" \t").split()) for piece in sliced([body])) > MAX_RECORDS


def _too_many() -> HTTPException:
    return HTTPException(413, f"a request may hold at most {MAX_RECORDS:,} records, or lines that are not blank")
