"""Replaying an exported session, with no server."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import orjson

from haltline.model.errors import InvalidError
from haltline.model.events import validate_event
from haltline.model.log import FORMAT_VERSION, Record
from haltline.model.sessions import Session
from haltline.model.times import parse_time

_NAMES = ("uid", "tenant", "region", "session_id", "correlation_id", "approved_by")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, InvalidError)


@dataclass
class Export:
    session: Session
    made_us: int
    records: Iterator[Record]
    notes: list[str]
    """Complete once `records` is."""


def read_export(lines: Iterable[bytes], name: str) -> Export:
    """This checks the form, and not the signatures. `records` raises `InvalidError` too, naming the line."""
    numbered = ((at, line) for at, raw in enumerate(lines, 1) if (line := raw.removeprefix(b"\xef\xbb\xbf").strip()))
    try:
        header = orjson.loads(next(numbered, (0, b""))[1])
        if header["type"] != "export":
            raise KeyError
        names, made_us = {key: str(header[key]) for key in _NAMES}, parse_time(header["signed"])
        newer = header["format"] > FORMAT_VERSION
    except _MALFORMED:
        raise InvalidError(f"{name} is not an export of a session; `haltline scan` judges other logs") from None
    if newer:
        raise InvalidError(f"{name} has format {header['format']}, which needs a newer haltline")
    notes: list[str] = []
    records = _records(numbered, names, name, notes)
    first = next(records, None)
    try:
        if first and first.type == "session.start":
            session = Session.from_start_event(orjson.loads(first.stored)["event"])
        else:
            session = Session.from_start_event(names | {"started": first.received_us if first else made_us})
            notes.append(
                "The export lacks the session's registration, so its workspace, environment, allowlist, sandbox and "
                "credentials are unknown. A replay of the stored session has them."
            )
    except _MALFORMED:
        raise InvalidError(f"{name}: the session's registration cannot be read") from None
    return Export(session, made_us, chain([first] if first else [], records), notes)


def _records(
    numbered: Iterator[tuple[int, bytes]], names: dict[str, str], name: str, notes: list[str]
) -> Iterator[Record]:
    seq, ended = 0, False
    for number, line in numbered:
        try:
            document = orjson.loads(line)
            ended = document["type"] == "export.end"
            record = _record(document, names) if document["type"] == "record" else None
        except _MALFORMED:
            raise InvalidError(f"{name}:{number}: edited or cut short; `haltline verify` says more") from None
        if record:
            if not seq < record.seq < 2**63:
                raise InvalidError(f"{name}:{number}: record {record.seq} is out of order")
            seq = record.seq
            yield record
    if not ended:
        notes.append(f"The export is cut short after record {seq}: its signed end is missing.")


def _record(line: dict[str, Any], names: dict[str, str]) -> Record:
    stored = line["entry"].encode() if isinstance(line["entry"], str) else orjson.dumps(line["entry"])
    body = orjson.loads(stored)
    if body["origin"] != "haltline":
        validate_event(body["event"])
    return Record(
        **names, seq=int(line["seq"]), received_us=parse_time(line["received"]), time_us=parse_time(line["time"]),
        type=body["event"]["type"], event_id=str(line["id"]), caused_by=line["caused_by"], config=str(line["config"]),
        prev=line["prev"], hash=line["hash"], stored=stored,
    )  # fmt: skip
