"""A session as signed JSON Lines, and the offline check of such a file.

The lines are: `export` (signed), any `expiry` proofs, the records, the store's `checkpoint`, and `export.end` (signed).
The chain and the checkpoint show that the records are the ones first stored. `export.end` signs a digest of every
line before it, which covers what the chain does not; each record's own `check` tells which line broke that digest.

A record that was stored with a canary in it leaves without it, marked `concealed`. Its hash cannot be worked out from
the file, so it rests on `export.end`, which signs what the server found when it checked the stored bytes.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, Any

import orjson

from haltline.model.errors import InvalidError
from haltline.model.json_objects import json_object
from haltline.model.log import FORMAT_VERSION, Record
from haltline.model.sessions import Session
from haltline.model.times import format_time, now_us, parse_time
from haltline.record.evidence import proofs
from haltline.record.evidence.key_order import in_key_order, key_order
from haltline.record.evidence.proofs import ChainCheck, Fault
from haltline.record.evidence.signing import Document, Keyring, PublicKeys

if TYPE_CHECKING:  # checking a file needs nothing of the store
    from haltline.record.evidence.audit import StoredChain

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading an edited line can raise."""

_SIGNS_OF_AN_EXPORT = (b'"type":"export', b'"type":"record"', b'"type":"checkpoint"')


@dataclass(frozen=True)
class ExportCheck:
    session_id: str | None
    records: int
    expired: int
    """How many records before them have lawfully gone."""
    fault: Fault | None
    concealed: int = 0
    """How many of the records had a canary taken out as they were exported."""


@dataclass
class ExportWriter:
    file: IO[bytes]
    keys: Keyring
    session: Session
    cutoff_us: int
    """Records received before this are left out, and a proof of their expiry takes their place."""
    retention: float
    conceal: Callable[[Document], Document] = dict
    """Takes the canaries out of an event."""

    def __post_init__(self) -> None:
        self._digest = hashlib.sha256()
        self._expired: Record | None = None
        self._count = 0
        self.signature = ""
        """Of the last line, which vouches for all the others."""

    async def write(self, chain: "StoredChain") -> Fault | None:
        session = self.session
        about = {"format": FORMAT_VERSION, "uid": session.uid, "tenant": session.tenant, "region": session.region}
        names = {"session_id": session.id, "approved_by": session.approved_by, "correlation_id": session.correlation_id}
        self._line(self.keys.sign({"type": "export", **about, **names, "signed": format_time(now_us())}))
        if expiry := chain.proofs.get("expiry"):
            self._line(expiry)
        check = await chain.check(self.keys.public(), session, visit=self._visit)
        self._prove_expiry(check)
        if checkpoint := chain.proofs.get("checkpoint"):
            self._line(checkpoint)
        end = {"type": "export.end", **about, "records": self._count, "digest": self._digest.hexdigest()}
        self._line(end := self.keys.sign(end | proofs.admit(check.fault)))
        self.signature = str(end["signature"])
        return check.fault

    def _visit(self, record: Record, check: ChainCheck) -> None:
        if record.received_us < self.cutoff_us:
            self._expired = record if not self._count else None
            return
        self._prove_expiry(check)
        self._count += 1
        entry = _readable(record.stored)
        line: Document = {
            "type": "record",
            "seq": record.seq,
            "id": record.event_id,
            "received": format_time(record.received_us),
            "entry": entry,
            "key_order": key_order(entry),
            "caused_by": record.caused_by,
            "time": format_time(record.time_us),
            "config": record.config,
            "prev": record.prev,
            "hash": record.hash,
        }
        if self.session.canaries:
            line = self._concealed(line)
        self._line(line | {"check": _line_check(line)})

    def _concealed(self, line: Document) -> Document:
        entry, names = line["entry"], {name: line[name] for name in ("id", "caused_by")}
        if isinstance(entry, dict) and isinstance(entry.get("event"), dict):
            shown = entry | {"event": self.conceal(entry["event"])}
        else:
            shown = self.conceal({"entry": entry})["entry"]
        changed = {} if shown == entry else {"entry": shown, "key_order": key_order(shown), "concealed": True}
        return line | self.conceal(names) | changed

    def _prove_expiry(self, check: ChainCheck) -> None:
        if self._expired:
            self._line(self.keys.sign(proofs.expiry(self._expired, self.retention, check.fault)))
            self._expired = None

    def _line(self, document: Document) -> None:
        self._digest.update(_canonical(document))
        self.file.write(orjson.dumps(document) + b"\n")


def verify_export(lines: Iterable[bytes], keys: PublicKeys) -> ExportCheck:
    """Raises `InvalidError` for what is no export at all. Line endings, spacing and key order have no meaning."""
    reader = ExportReader(keys)
    recognised = False
    for number, line in numbered(lines):
        recognised = recognised or any(sign in line.replace(b" ", b"") for sign in _SIGNS_OF_AN_EXPORT)
        reader.read(number, line)
        if recognised and reader.check.fault:
            break
    if not recognised:
        raise InvalidError("not an export of a session")
    return reader.finish()


def numbered(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Those that are not blank."""
    for number, line in enumerate(lines, 1):
        if line := (line.removeprefix(b"\xef\xbb\xbf") if number == 1 else line).strip(b" \t\r\n"):
            yield number, line


class ExportReader:
    def __init__(self, keys: PublicKeys) -> None:
        self._keys = keys
        self.check = ChainCheck("", "", keys)
        self._header: Document | None = None
        self.end: Document | None = None
        self._concealed = 0
        self._digest = hashlib.sha256()

    def read(self, number: int, line: bytes) -> None:
        check = self.check
        if check.fault:
            return
        expected = check.reached + 1
        try:
            document = parse_line(line)
            if self.end:
                check.fail(None, f"line {number} was added after the signed end")
            elif self._header is None:
                self._begin(document)
            elif document["type"] == "record":
                self._record(document)
            elif document["type"] in ("expiry", "checkpoint"):
                check.trust(document)
            elif document["type"] == "export.end":
                self._end(document)
            else:
                raise KeyError
            self._digest.update(_canonical(document))
        except MALFORMED:
            place = f"where record {expected} or a signature belongs"
            check.fail(expected, f"line {number}, {place}, was edited or cut short")

    def finish(self) -> ExportCheck:
        check = self.check
        if not self.end:
            if check.signed:
                check.finish()
            check.fail(check.reached + 1, f"cut off after record {check.reached}: the signed end is missing")
        session_id = self._header["session_id"] if self._header else None
        return ExportCheck(session_id, check.count, check.reached - check.count, check.fault, self._concealed)

    def _begin(self, header: Document) -> None:
        if header["type"] != "export":
            self.check.fail(None, "the first line, which names the session, was removed, moved or edited")
            return
        self.check = ChainCheck(str(header.get("tenant")), str(header.get("uid")), self._keys)
        if self.check.is_genuine(header, "first line"):
            if header["format"] > FORMAT_VERSION:
                raise InvalidError(f"it has format {header['format']}, which needs a newer haltline")
            self._header = header

    def _record(self, line: Document) -> None:
        seq, entry = line["seq"], line["entry"]
        if type(seq) is not int:
            raise TypeError
        if line.get("check") != _line_check({name: value for name, value in line.items() if name != "check"}):
            seq = self.check.reached + 1  # its own number may be what was edited
            self.check.fail(seq, f"record {seq} was edited")
            return
        stored = entry.encode() if isinstance(entry, str) else orjson.dumps(in_key_order(entry, line["key_order"]))
        concealed = line.get("concealed") is True
        self._concealed += concealed
        self.check.add(seq, parse_time(line["received"]), line["prev"], line["hash"], None if concealed else stored)

    def _end(self, end: Document) -> None:
        self.end = end
        if self.check.is_genuine(end, "last line"):
            self.check.take_admitted(end)
            self.check.finish()
            if end["digest"] != self._digest.hexdigest():
                self.check.fail(None, "the lines are not the ones that were signed: one was edited, added or moved")


def _canonical(document: Document) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)


def _line_check(line: Document) -> str:
    return hashlib.sha256(_canonical(line)).hexdigest()[:16]


def _readable(stored: bytes) -> object:
    """The stored bytes as JSON, or as a string where parsing would not give them back."""
    entry = json_object(stored)
    return entry if entry is not None and orjson.dumps(entry) == stored else stored.decode()


def parse_line(line: bytes) -> Any:
    document = orjson.loads(line)
    if orjson.dumps(document) == line:
        return document
    # Another program may have written it again. It must still say one thing to every parser.
    return json.loads(line, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping
