"""Reading the embedded store from another process, through a socket that only its owner can open.

A connection carries one request, a line with the pool and then the SQL, and one reply, a line of JSON with the error
if there was one and then the result.
"""

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path

import orjson

from haltline.model.errors import UnavailableError
from haltline.record.store.database import Database, Pool, QueryError

_SOCKET = "reads.sock"
_LONGEST_ADDRESS = 100  # bytes that fit in `sockaddr_un` everywhere
_TIMEOUT_SECONDS = 75


@asynccontextmanager
async def serve_reads(db: Database, folder: Path, before_read: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            pool, _, sql = (await reader.read()).partition(b"\n")
            await before_read()
            try:
                result = await db.fetch(sql.decode(errors="replace"), "read" if pool == b"read" else "analyst")
                writer.writelines([b"null\n", result])
            except UnavailableError as error:
                writer.write(orjson.dumps([str(error), error.code if isinstance(error, QueryError) else None]))
            await writer.drain()

    folder.chmod(0o700)
    (folder / _SOCKET).unlink(missing_ok=True)
    with _address(folder) as address:
        server = await asyncio.start_unix_server(answer, address)
    try:
        yield
    finally:
        server.close()
        (folder / _SOCKET).unlink(missing_ok=True)


class Relay(Database):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    async def fetch(self, sql: str, pool: Pool) -> bytes:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                with _address(self._folder) as address:
                    reader, writer = await asyncio.open_unix_connection(address)
                with closing(writer):
                    writer.write(f"{pool}\n{sql}".encode())
                    writer.write_eof()
                    head, _, result = (await reader.read()).partition(b"\n")
            failure = orjson.loads(head)
        except (OSError, orjson.JSONDecodeError):
            raise UnavailableError(
                "the recorder, which holds the embedded store, does not answer; "
                "it must run with the same data folder, unless HALTLINE_CLICKHOUSE_URL is set"
            ) from None
        if failure:
            message, code = failure
            raise UnavailableError(message) if code is None else QueryError(message, code)
        return result


@contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A name for the socket that is short enough, by way of a passing link if its own is not."""
    path = folder.absolute() / _SOCKET
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as private:  # not TMPDIR, which may be just as long
        os.symlink(path.parent, f"{private}/store")
        yield f"{private}/store/{_SOCKET}"
