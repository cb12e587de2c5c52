"""Numbered lines of bounded length, and a log's lines without what a container runtime wrapped them in."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from typing import TypeVar

import orjson

from haltline.ingest.chunks import sliced
from haltline.model.errors import InvalidError
from haltline.model.events import MAX_EVENT_BYTES, MAX_NESTING, OverLimitError
from haltline.model.json_objects import json_object
from haltline.regex import regex

_Error = TypeVar("_Error", bound=InvalidError)

Line = tuple[int, bytes | InvalidError, str | None]
"""Its number, its content, and the time that a container runtime stamped on it."""

_PREFIX = regex(
    rb"(?:\[pod/[^\] ]{1,400}\] |[\w.-]{1,200}[-_]\d{1,4} {1,200}\| )?"  # kubectl logs --prefix; docker compose logs
    rb"(?:(\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d))(?: (stdout|stderr) ([FP]))?(?: |$))?"  # --timestamps; CRI
)
_SESSION_ID = regex(rb'"session_id"\s{0,8}:\s{0,8}("(?:[^"\\]|\\.){1,6144}+"|\d{1,18}\b)')
_STRING = regex(rb'"(?:[^"\\]++|\\.)*+"?')
_MAX_NAMES = 16
_DOCKER_KEYS = {"log", "stream", "time", "attrs"}
_DOCKER_STARTS = (b'{"log"', b'{"stream"')


def about(error: _Error, record: object) -> _Error:
    """`error`, with the session that `record` names. The record is an object, or bytes that could not be parsed."""
    name = _session_in(record) if isinstance(record, bytes) else isinstance(record, dict) and record.get("session_id")
    error.session_id = str(name) if type(name) in (str, int) else None
    return error


def _session_in(data: bytes) -> object:
    """Of several, the outermost: what an agent wrote may be nested in the record, and must not choose the session."""
    depth = start = 0
    depths: dict[int, bytes] = {}
    found = list(islice(_SESSION_ID.finditer(data), _MAX_NAMES))
    for match in found:
        between = _STRING.sub(b"", data[start : match.start()][:MAX_EVENT_BYTES]) if len(found) > 1 else b""
        depth += between.count(b"{") - between.count(b"}")
        depths.setdefault(depth, match[1])
        start = match.end()
    try:
        return orjson.loads(depths[min(depths)]) if depths else None
    except orjson.JSONDecodeError:
        return None


def too_large(limit: int, record: object = None) -> OverLimitError:
    return about(OverLimitError(f"larger than {limit // 2**20} MiB"), record)


def too_deep(record: object = None) -> OverLimitError:
    return about(OverLimitError(f"nested more than {MAX_NESTING} levels deep"), record)


def is_too_dense(data: bytes) -> bool:
    """Whether JSON may have more values than any event. A record's long strings are cheap; small values are not."""
    return len(data) > MAX_EVENT_BYTES and sum(map(data.count, (b",", b"[", b"{"))) > MAX_EVENT_BYTES


def log_lines(chunks: Iterable[bytes], limit: int) -> Iterator[Line]:
    """`split_lines`, unwrapped. A line that the runtime split is joined, and has the number of its first part."""
    parts: dict[object, tuple[int, bytearray]] = {}
    for number, line, _ in split_lines(chunks, limit):
        if isinstance(line, InvalidError) or (line.startswith(b'{"') and not line.startswith(_DOCKER_STARTS)):
            yield number, line, None
            continue
        line, time, stream, partial = _unwrap(line.removeprefix(codecs.BOM_UTF8).lstrip(b"\0"))
        if partial or stream in parts:
            first, joined = parts.setdefault(stream, (number, bytearray()))
            if len(joined) <= limit:
                joined += line
            if not partial:
                del parts[stream]
                yield first, too_large(limit, bytes(joined)) if len(joined) > limit else bytes(joined), time
        elif line and not line.isspace():
            yield number, line, time
    for first, joined in parts.values():
        yield first, too_large(limit, bytes(joined)) if len(joined) > limit else bytes(joined), None


def is_partial(line: bytes) -> bool:
    """Whether a container runtime says that the rest of this line follows."""
    return _unwrap(line)[3]


def _unwrap(line: bytes) -> tuple[bytes, str | None, object, bool]:
    if line.startswith(b"{"):
        outer = {} if is_too_dense(line) else json_object(line) or {}
        if outer.keys() <= _DOCKER_KEYS and isinstance(inner := outer.get("log"), str) and "stream" in outer:
            time = outer["time"] if isinstance(outer.get("time"), str) else None
            # Docker splits at 16 KiB. Collectors that rewrite its lines drop the newline from whole ones too.
            partial = not inner.endswith("\n") and len(inner.encode()) >= 16_000
            content = inner.rstrip("\r\n").encode()
            stream = outer["stream"] == "stderr"
            return content if content.startswith(b"{") else _unwrap(content)[0], time, stream, partial
        return line, None, None, False
    prefix = _PREFIX.match(line)
    assert prefix is not None  # every part of it is optional
    return line[prefix.end() :], prefix[1].decode() if prefix[1] else None, prefix[2], prefix[3] == b"P"


def split_lines(chunks: Iterable[bytes], limit: int) -> Iterator[Line]:
    """Split at LF, CRLF or a lone CR. Not at the other separators that Unicode knows: records contain those.

    Blank lines are counted and left out, with no work in Python for each.
    """
    held: list[bytes] = []
    size, after_cr, number = 0, False, 1
    try:
        for chunk in sliced(chunks):
            pieces = (chunk.removeprefix(b"\n") if after_cr else chunk).splitlines()
            after_cr = chunk.endswith(b"\r")
            unfinished = b"" if chunk.endswith((b"\n", b"\r")) else pieces.pop()
            if size and pieces:
                yield from _joined(number, [*held, pieces[0]], limit)
                held, size, pieces[0] = [], 0, b""
            if not chunk.isspace():
                for at in compress(range(len(pieces)), map(bytes.strip, pieces)):
                    yield number + at, too_large(limit, pieces[at]) if len(pieces[at]) > limit else pieces[at], None
            number += len(pieces)
            if unfinished and size <= limit:
                held.append(unfinished)
            size += len(unfinished)
    except InvalidError as error:
        yield number, error, None
    else:
        yield from _joined(number, held, limit)


def _joined(number: int, parts: list[bytes], limit: int) -> Iterator[Line]:
    if len(line := b"".join(parts)) > limit:
        yield number, too_large(limit, line), None
    elif line.strip():
        yield number, line, None
