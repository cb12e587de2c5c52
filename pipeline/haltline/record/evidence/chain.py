"""The hash chain of a session's records."""

import hashlib
import struct

import orjson

from haltline.model.log import FORMAT_VERSION

_HEADER = struct.Struct(">H32sQQ")


def genesis(tenant: str, uid: str) -> str:
    """The hash before a session's first record, so that no chain can pass for another session's."""
    return hashlib.sha256(orjson.dumps(["haltline", tenant, uid])).hexdigest()


def link(prev: str, seq: int, received_us: int, stored: bytes) -> str:
    """SHA-256 over the format version, the previous hash, `seq`, the receipt time and the stored bytes."""
    return hashlib.sha256(_HEADER.pack(FORMAT_VERSION, bytes.fromhex(prev), seq, received_us) + stored).hexdigest()
