"""A snapshot of every format still loads, whole.

The samples are never rewritten. To add that of a new format: `python -m tests.roles.engine.test_snapshots`.
"""

from pathlib import Path

import pytest

from haltline.detect.core import Ruleset
from haltline.ingest.intake import admit, local_redactor, opening
from haltline.model.errors import InvalidError
from haltline.model.log import Record
from haltline.model.times import SECOND
from haltline.offline.bundles import read_bundle
from haltline.roles.engine import snapshots
from haltline.roles.engine.session_log import Results, SessionLog
from haltline.state.registrar import new_session

SAMPLES = Path(__file__).parent / "snapshots"
COMMANDS = 100  # enough for old processes to be compressed


def apply(log, *events):
    rules, out = Ruleset.compile(read_bundle()), Results()
    for event in events:
        at_us = max(log.received_us, log.session.started) + SECOND // 100
        log.apply(admit({"session_id": log.session.id, **event}, log.session, "sensor", at_us), rules, "", out)
    return out


def deletion(number):
    return {"type": "file", "id": f"d{number}", "op": "delete", "path": f"/home/agent/notes/{number}"}


def sample():
    """A session that has worked, has read a key, and is one deletion short of a kill."""
    session = new_session(approved_by="dana@example.com", region="local", home="/home/agent", workspace="/workspace")
    log = SessionLog.start(start := opening(session, local_redactor()))
    log.apply(start, Ruleset.compile(read_bundle()), "", Results())
    work = (
        {"type": "command", "id": f"c{n}", "command": f"pytest t{n}.py", "cwd": "/workspace", "pid": 1000 + n}
        for n in range(COMMANDS)
    )
    key = {"type": "file", "op": "read", "path": "/home/agent/.aws/credentials"}
    apply(log, *work, key, *map(deletion, range(24)))
    return snapshots._encode(7, None, log.dump())


@pytest.mark.parametrize("version", range(2, snapshots.FORMAT_VERSION + 1))
def test_a_stored_session_goes_on_where_it_stood(version):
    stored = (SAMPLES / f"{version}.bin").read_bytes()
    log = SessionLog.load(snapshots._body(stored))
    head, seq = log.head, log.seq
    assert (snapshots._header(stored), seq) == ((7, None), 1 + COMMANDS + 1 + 24)

    repeats = apply(log, deletion(0), {"type": "command", "id": "c0", "command": "ls"})
    assert (repeats.records, repeats.entries) == ([], [])
    [record] = map(Record.decode, apply(log, {"type": "file", "op": "read", "path": "/etc/hosts", "pid": 1003}).records)
    assert (record.prev, record.seq, record.caused_by) == (head, seq + 1, "c3")
    [kill] = [verdict for verdict in apply(log, deletion(24)).verdicts if verdict.finding.action == "kill"]
    assert (kill.finding.event_id, kill.exposure) == ("d24", ["/home/agent/.aws/credentials"])


def test_ids_that_were_stored_without_their_sensor_stay_repeats_and_new_ones_are_per_sensor():
    log = SessionLog.load(snapshots._body((SAMPLES / "2.bin").read_bytes()))
    for name in ("first", "second"):
        assert not apply(log, deletion(0) | {"sensor": name}).records
        assert len(apply(log, *[{"type": "heartbeat", "id": "new", "sensor": name}] * 2).records) == 1
        log = SessionLog.load(snapshots._body(snapshots._encode(7, None, log.dump())))


def test_a_snapshot_from_a_newer_haltline_is_refused():
    with pytest.raises(InvalidError, match="upgrade this one"):
        snapshots._header(b"[%d,0,null]\n" % (snapshots.FORMAT_VERSION + 1))


if __name__ == "__main__":
    with (SAMPLES / f"{snapshots.FORMAT_VERSION}.bin").open("xb") as file:
        file.write(sample())
