"""Every request's body is decompressed and held to the size limit here, before any route sees it."""

import asyncio
import zlib

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from haltline.model.events import MAX_REQUEST_BYTES
from haltline_api.http.problems import problem

MAX_HELD_BYTES = 16 * MAX_REQUEST_BYTES
BODY_SECONDS = 120

_GZIP_MAGIC = b"\x1f\x8b"
_ZLIB_OR_GZIP = 32 + zlib.MAX_WBITS
_TOO_LARGE = "a request may hold at most 16 MiB after decompression; send it in parts"
_SMALL_BYTES = 2**16  # there is always room for a body of this size
_SLICE_BYTES = 1024  # inflates to 1 MiB at most


class _Held:
    def __init__(self) -> None:
        self.data = bytearray()
        self.counted = 0
        """The bytes that it counts toward `MAX_HELD_BYTES`, before and after decompression."""

    def take(self) -> bytes:
        taken = bytes(self.data)
        self.data.clear()
        return taken


class BoundedBodies:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._held_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        held = _Held()
        try:
            if await self._read(Headers(scope=scope), receive, held):
                pending: list[Message] = [{"type": "http.request", "body": held.take()}]

                async def replay() -> Message:
                    return pending.pop() if pending else await receive()

                await self._app(scope, replay, send)
        except HTTPException as refusal:
            held.data.clear()
            await problem(refusal.status_code, refusal.detail)(scope, receive, send)
        finally:
            self._held_bytes -= held.counted

    async def _read(self, headers: Headers, receive: Receive, body: _Held) -> bool:
        """Fill `body`. Return false if the client went away."""
        encoding = headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
            raise HTTPException(415, "Content-Encoding must be gzip, deflate or absent")
        message = await receive()
        self._hold(body, message.get("body", b""))
        if message.get("more_body"):
            try:
                async with asyncio.timeout(BODY_SECONDS):  # or a few stalled senders could hold all the room for ever
                    while message.get("more_body"):
                        message = await receive()
                        self._hold(body, message.get("body", b""))
            except TimeoutError:
                raise HTTPException(408, f"the body did not arrive within {BODY_SECONDS} seconds") from None
        if message["type"] == "http.disconnect":
            return False
        if body.data and (encoding != "identity" or body.data.startswith(_GZIP_MAGIC)):
            await self._inflate(body)
        return True

    async def _inflate(self, body: _Held) -> None:
        packed = body.take()
        stream, fed = zlib.decompressobj(_ZLIB_OR_GZIP), False
        try:
            for start in range(0, len(packed), _SLICE_BYTES):
                if start and (start % (16 * _SLICE_BYTES) == 0 or len(body.data) > _SMALL_BYTES):
                    await asyncio.sleep(0)
                chunk = packed[start : start + _SLICE_BYTES]
                while chunk:
                    self._hold(body, stream.decompress(chunk))
                    chunk, fed = stream.unused_data, not stream.eof
                    if stream.eof:  # gzip files may be joined end to end
                        stream = zlib.decompressobj(_ZLIB_OR_GZIP)
        except zlib.error as error:
            raise HTTPException(400, f"the body is not valid gzip: {error}") from None
        if fed:
            raise HTTPException(400, "the compressed body is cut short")

    def _hold(self, body: _Held, more: bytes) -> None:
        if len(body.data) + len(more) > MAX_REQUEST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        if len(body.data) + len(more) > _SMALL_BYTES and self._held_bytes + len(more) > MAX_HELD_BYTES:
            raise HTTPException(503, "too many large requests at once")
        body.data += more
        body.counted += len(more)
        self._held_bytes += len(more)
