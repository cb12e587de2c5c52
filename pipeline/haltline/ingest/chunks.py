"""Bytes as they were saved or sent, turned into plain UTF-8 a piece at a time."""

import codecs
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedIOBase
from itertools import chain

from backports import zstd

from haltline.model.errors import InvalidError

GZIP, ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"

_CHUNK_BYTES = 2**18
_OTHER_ARCHIVES = {b"\xfd7zX": "xz", b"BZh9": "bzip2", b"PK\x03\x04": "zip"}


class UnreadableError(InvalidError):
    """The file itself cannot be read, whatever its format."""


class _Rewound(BufferedIOBase):
    """A stream with the bytes that were already read from it put back. A pipe cannot seek."""

    def __init__(self, head: bytes, stream: BufferedIOBase) -> None:
        self._head, self._stream = head, stream

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        head, self._head = self._head[:size], self._head[size:]
        return head + self._stream.read(size - len(head))


def read_chunks(stream: BufferedIOBase) -> Iterator[bytes]:
    """A file or pipe, unpacked if it is gzip or zstd. Plain text in a pipe is passed on without waiting for more."""
    head = stream.read(4)
    if kind := _OTHER_ARCHIVES.get(head):
        raise UnreadableError(f"this is a {kind} file: unpack it first (gzip and zstd are read as they are)")
    if not head.startswith((GZIP, ZSTD)):
        yield from chain([head], iter(lambda: stream.read1(_CHUNK_BYTES), b""))
        return
    kind, packed = "zstd" if head == ZSTD else "gzip", _Rewound(head, stream)
    try:
        with zstd.open(packed) if head == ZSTD else gzip.open(packed) as plain:
            yield from iter(lambda: plain.read1(_CHUNK_BYTES), b"")
    except EOFError:
        raise UnreadableError(f"the {kind} data is cut short here") from None
    except (gzip.BadGzipFile, zlib.error, zstd.ZstdError):
        raise UnreadableError(f"the {kind} data is damaged from here on") from None


def sliced(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes in pieces that are not empty, and small enough to split into lines."""
    for chunk in chunks:
        for start in range(0, len(chunk), _CHUNK_BYTES):
            yield chunk[start : start + _CHUNK_BYTES]


def as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Convert UTF-16, which is what PowerShell's `>` writes, and drop a byte order mark."""
    rest, head = iter(chunks), b""
    while len(head) < 4 and (chunk := next(rest, None)) is not None:
        head += chunk
    # A log that was truncated under its writer starts with zeros, which do not mean UTF-32.
    if (encoding := json.detect_encoding(head)).startswith("utf-16"):
        yield from (text.encode() for text in codecs.iterdecode(chain([head], rest), encoding, "replace"))
    else:
        yield from chain([head.removeprefix(codecs.BOM_UTF8)], rest)
