"""ClickHouse takes encoded records apart itself, and must give back exactly what it was sent."""

from dataclasses import replace

import pytest

from haltline.model.errors import UnavailableError
from haltline.record.store.tables import insert_records, of_session, read_range
from tests.record.chains import Chain
from tests.record.store.test_failed_writes import life

ODD = "tab\t, line\n, quote' \", \\N, \\t, nul\0, \r, é, 😀 and ]\t{"


async def read(db, chain):
    return await read_range(db, of_session(chain.session.tenant, chain.uid), 1, 100)


async def test_every_field_comes_back_as_it_was(db):
    chain = Chain(id=ODD, approved_by=ODD, correlation_id="\\N").commands(ODD, "ls")
    records = [*chain.records[:2], replace(chain.records[2], event_id="7", caused_by=ODD, resolved_host="example.com")]
    first, *rest = (record.encode() for record in records)
    await insert_records(db, [first, b"\n".join(rest)])
    assert await read(db, chain) == records


async def test_a_record_of_the_first_release_has_no_resolved_host(db):
    chain = Chain()
    line = chain.records[0].encode()
    assert b',"",""]\t' in line
    await insert_records(db, [line.replace(b',"",""]\t', b"]\t")])
    assert await read(db, chain) == chain.records


@pytest.mark.parametrize(("sound", "unsound"), [(b",2,", b',"two",'), (b"[", b"{")])
async def test_a_line_that_is_no_record_fails_the_insert(db, sound, unsound):
    chain = Chain().commands("ls")
    first, second = (record.encode() for record in chain.records)
    with pytest.raises(UnavailableError):
        await insert_records(db, [first, second.replace(sound, unsound, 1)])
    assert await read(db, chain) == []


@pytest.mark.slow
def test_the_embedded_store_never_takes_an_unreadable_line_for_the_end(tmp_path):
    """chDB by itself does so for about one insert in five."""
    steps = [f"insert-junk {number}" for number in range(25)]
    results = life(tmp_path, "migrate", *steps, "insert sound", "read")
    assert "done" not in map(results.get, steps)
    assert results["read"] == ["sound"]
