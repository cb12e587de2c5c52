"""The signed statements about a session's chain, and the check of a chain against them.

A `checkpoint` says how far the chain had come, an `expiry` how much of its start has lawfully gone, and an `erasure`
that all of it has. They name a session only by its uid, so they can be kept when everything else must go.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from haltline.model.errors import InvalidError, explaining_os_errors
from haltline.model.json_objects import json_object
from haltline.model.log import FORMAT_VERSION, Record
from haltline.model.times import format_duration, format_time, now_us
from haltline.record.evidence.chain import genesis, link
from haltline.record.evidence.signing import Document, PublicKeys, SignatureError


@dataclass(frozen=True)
class Fault:
    seq: int | None
    """The first record concerned, where that can be told."""
    message: str


def _about(kind: str, uid: str, tenant: str, region: str) -> Document:
    subject = {"uid": uid, "tenant": tenant, "region": region}
    return {"type": kind, "format": FORMAT_VERSION, **subject, "signed": format_time(now_us())}


def checkpoint(last: Record) -> Document:
    place = {"seq": last.seq, "hash": last.hash, "received": format_time(last.received_us)}
    return _about("checkpoint", last.uid, last.tenant, last.region) | place


def expiry(last: Record, retention: float, fault: Fault | None) -> Document:
    """A `fault` found before the records went is signed too, or their expiry would hide it."""
    return checkpoint(last) | {"type": "expiry", "retention": format_duration(retention)} | admit(fault)


def admit(fault: Fault | None) -> Document:
    return {"fault": {"seq": fault.seq, "message": fault.message}} if fault else {}


def erasure(uid: str, tenant: str, region: str, seq: int, by: str) -> Document:
    return _about("erasure", uid, tenant, region) | {"seq": seq, "by": by}


class ChainCheck:
    """Give it one session's proofs, then its records in order, then call `finish`. `fault` is the first one found."""

    def __init__(self, tenant: str, uid: str, keys: PublicKeys) -> None:
        self.fault: Fault | None = None
        self.count = 0
        self.seq = 0
        self.expired = 0
        """Records up to here may be absent."""
        self.signed = 0
        """Records up to here must be present, unless they have expired."""
        self._tenant, self._uid, self._keys = tenant, uid, keys
        self._head = genesis(tenant, uid)
        self._anchors: dict[int, list[str]] = {}

    @property
    def reached(self) -> int:
        """The last record that has been seen, or is known to have expired."""
        return max(self.seq, self.expired)

    def fail(self, seq: int | None, message: str) -> None:
        self.fault = self.fault or Fault(seq, message)

    def is_genuine(self, proof: Document, name: str) -> bool:
        try:
            self._keys.verify(proof)
        except SignatureError as error:
            self.fail(None, f"the {name} cannot be trusted: {error}")
            return False
        if (proof.get("tenant"), proof.get("uid")) != (self._tenant, self._uid):
            self.fail(None, f"the {name} is another session's")
            return False
        return True

    def trust(self, proof: Document) -> None:
        """Take in a checkpoint or a proof of expiry."""
        is_expiry = proof["type"] == "expiry"
        if not self.is_genuine(proof, "proof of expiry" if is_expiry else "checkpoint"):
            return
        seq = proof["seq"]
        self._anchors.setdefault(seq, []).append(proof["hash"])
        if seq == self.seq:
            self._meet_anchors()
        if is_expiry:
            self.expired = max(self.expired, seq)
            self.take_admitted(proof)
        else:
            self.signed = max(self.signed, seq)

    def take_admitted(self, document: Document) -> None:
        if fault := document.get("fault"):
            self.fail(fault["seq"], fault["message"])

    def add(self, seq: int, received_us: int, prev: str, digest: str, stored: bytes | None) -> None:
        """Without `stored`, only the record's place in the chain is checked."""
        if seq <= self.seq:
            self.fail(seq, f"record {seq} is repeated or out of order")
            return
        if seq > self.seq + 1:
            if seq - 1 > self.expired:
                missing = self.reached + 1
                self.fail(missing, f"record {missing} was removed or moved: record {seq} stands in its place")
            self.seq, self._head = seq - 1, prev
            self._meet_anchors()
        if received_us < 0 or (stored is not None and link(prev, seq, received_us, stored) != digest):
            self.fail(seq, f"record {seq} was edited: it does not match its hash")
        elif prev != self._head:
            suspect = max(seq - 1, 1)
            self.fail(suspect, f"record {suspect} or one before it was replaced: record {seq} does not follow from it")
        self.seq, self._head = seq, digest
        self.count += 1
        if seq in self._anchors:
            self._meet_anchors()

    def finish(self) -> None:
        reached = self.reached
        if reached == 0:
            self.fail(1, "the whole session is missing: it has no record, and no proof of expiry or erasure")
        elif reached < self.signed:
            self.fail(reached + 1, f"cut off at record {reached + 1}: a checkpoint shows that there were {self.signed}")
        elif reached > self.signed:
            self.fail(self.signed + 1, f"no checkpoint covers record {self.signed + 1} or those after it")

    def _meet_anchors(self) -> None:
        if any(signed != self._head for signed in self._anchors.get(self.seq, ())):
            self.fail(self.seq, f"record {self.seq} or one before it was rewritten: its hash is not the one signed")


def read_proof_file(path: Path) -> Iterator[tuple[str, Document]]:
    """Each proof in the checkpoint file or a list of erasures, with its `path:line`. Signatures are not checked."""
    with explaining_os_errors(f"cannot read {path}"), path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            match proof := json_object(line) or {}:
                case {"uid": str(), "type": str(), "seq": int()}:
                    yield f"{path}:{number}", proof
                case _ if line.strip():
                    raise InvalidError(
                        f"{path}:{number}: not a proof from the checkpoint file or `haltline erase --list`"
                    )
