"""Export files that are not what they should be."""

import orjson
import pytest

from haltline.model.errors import InvalidError
from haltline.model.times import format_time
from haltline.replay.exports import read_export
from tests.replay.recording import Recording, deletions


@pytest.fixture(scope="module")
def recording():
    return Recording().send(*deletions(5))


@pytest.fixture(scope="module")
def lines(recording):
    names = recording.session.model_dump(include={"uid", "tenant", "region", "correlation_id", "approved_by"})
    header = {"type": "export", "format": 1, "session_id": "s-1", "signed": format_time(recording.now), **names}
    records = [
        {
            "type": "record",
            "id": record.event_id,
            "entry": orjson.loads(record.stored),
            "received": format_time(record.received_us),
            "time": format_time(record.time_us),
            **{name: getattr(record, name) for name in ("seq", "caused_by", "config", "prev", "hash")},
        }
        for record in recording.records
    ]
    return list(map(orjson.dumps, [header, *records, {"type": "export.end"}]))


def read(lines):
    export = read_export(lines, "f")
    return list(export.records), export.notes


def test_a_bom_crlf_and_blank_lines_change_nothing(recording, lines):
    saved = [b"\xef\xbb\xbf" + lines[0] + b"\r\n", b"\r\n", *(line + b"\r\n" for line in lines[1:])]
    assert read(saved) == (recording.records, [])


def test_it_says_what_is_missing(lines):
    assert "cut short after record 4" in read(lines[:5])[1][0]
    assert "lacks the session's registration" in read([lines[0], *lines[3:]])[1][0]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda lines: [], "not an export"),
        (lambda lines: [b"[1]"], "not an export"),
        (lambda lines: lines[1:], "not an export"),
        (lambda lines: [lines[0].replace(b'"format":1', b'"format":9')], "newer haltline"),
        (lambda lines: [*lines[:3], lines[3][:40]], "f:4: edited or cut short"),
        (lambda lines: [*lines[:3], lines[3].replace(b'"path"', b'"trail"')], "f:4: edited or cut short"),
        (lambda lines: [*lines[:4], lines[2]], "f:5: record 2 is out of order"),
    ],
)
def test_a_broken_file_is_named_with_its_line(lines, edit, cause):
    with pytest.raises(InvalidError, match=cause):
        read(edit(lines))
