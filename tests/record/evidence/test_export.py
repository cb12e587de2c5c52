import asyncio
import hashlib
import io
import json

import orjson
import pytest

from haltline.model.errors import InvalidError
from haltline.model.times import SECOND, parse_time
from haltline.record.evidence.audit import StoredChain
from haltline.record.evidence.chain import link
from haltline.record.evidence.export import ExportWriter, verify_export
from haltline.record.evidence.signing import Keyring
from haltline.settings import Settings
from tests.record.chains import DAY, Chain


async def export(db, keys, chain, retention=30 * DAY):
    file, stored = io.BytesIO(), await StoredChain.take(db, chain.session.tenant, chain.uid)
    await ExportWriter(file, keys, chain.session, chain.now - retention * SECOND, retention).write(stored)
    return file.getvalue().splitlines(keepends=True)


def made(db, keys, chain):
    return asyncio.run(export(db, keys, asyncio.run(chain.store(db, keys))))


@pytest.fixture(scope="module")
def lines(db, keys):
    """The header, records 1 to 5 on the lines with those indexes, the checkpoint and the end."""
    odd = {"type": "file", "op": "read", "path": "/tmp/é\u2028\x1b\n\\", "size": 1.5e300, "big": 2**64 - 1}
    odd["nested"] = [{"z": {"b": 1, "a": [{}]}, "é": 2, "a": 3}]
    return made(db, keys, Chain().commands("ls", "curl example.com", "make").add(odd))


@pytest.fixture(scope="module")
def partly_expired(db, keys):
    return made(db, keys, Chain(age=40 * DAY).commands("old secret", age=35 * DAY).commands("new", "newer"))


def fault(lines, keys):
    return verify_export(io.BytesIO(b"".join(lines)), keys.public()).fault


def test_an_export_is_readable_and_verifies(lines, keys):
    outcome = verify_export(lines, keys.public())
    assert (outcome.records, outcome.expired, outcome.fault) == (5, 0, None)
    assert json.loads(lines[3])["entry"]["event"]["command"] == "curl example.com"


@pytest.mark.parametrize("sort_keys", [False, True])
def test_spacing_line_endings_key_order_and_a_bom_are_no_edit(lines, keys, sort_keys):
    again = [json.dumps(json.loads(line), sort_keys=sort_keys).encode() + b"\r\n" for line in lines]
    assert fault([b"\xef\xbb\xbf", *again, b"\r\n"], keys) is None


@pytest.mark.parametrize("name", ["lines", "partly_expired"])
def test_changing_any_byte_is_caught(name, keys, request):
    whole = b"".join(request.getfixturevalue(name))
    unseen = [at for at in range(len(whole)) if not fault([whole[:at], bytes([whole[at] ^ 1]), whole[at + 1 :]], keys)]
    assert unseen == []


def test_cutting_at_any_place_is_caught(lines, keys):
    whole = b"".join(lines)
    assert all(fault([whole[:at]], keys) for at in range(20, len(whole) - 1, 7))


@pytest.mark.parametrize(
    ("order", "seq", "words"),
    [
        ([0, 1, 2, 4, 5, 6, 7], 3, "removed"),
        ([0, 2, 3, 4, 5, 6, 7], 1, "removed"),
        ([0, 1, 2, 4, 3, 5, 6, 7], 3, "moved"),
        ([0, 1, 2, 3, 3, 4, 5, 6, 7], 3, "repeated"),
        ([0, 1, 2, 3, 6, 7], 4, "cut off"),
        ([0, 1, 2, 3], 4, "cut off"),
        ([0, 1, 2, 3, 4, 5, 6], 6, "signed end is missing"),
        ([0, 1, 2, 3, 4, 5, 7], 1, "no checkpoint"),
        ([0, 6, 7], 1, "whole session is missing"),
        ([1, 2, 3, 4, 5, 6, 7], None, "first line"),
        ([0, 1, 2, 3, 4, 5, 6, 7, 5], None, "after the signed end"),
    ],
)
def test_the_first_record_that_is_out_of_place_is_named(lines, keys, order, seq, words):
    found = fault([lines[index] for index in order], keys)
    assert found.seq == seq and words in found.message


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"example.com", b"example.org"),
        (b'"caused_by":null', b'"caused_by":"e2"'),
        (b'"seq":3', b'"seq":9'),
        (b'"command":"curl', b'"command":"rm -rf ~","command":"curl'),
    ],
)
def test_an_edited_record_is_named(lines, keys, old, new):
    assert fault([*lines[:3], lines[3].replace(old, new), *lines[4:]], keys).seq == 3


def rehashed(lines, change):
    """What someone who knows the format, but not the key, can do."""
    documents, prev = [orjson.loads(line) for line in lines], None
    change(documents[3])
    for record in documents[1:-2]:
        record["prev"] = prev or record["prev"]
        stored = orjson.dumps(record["entry"])
        prev = record["hash"] = link(record["prev"], record["seq"], parse_time(record["received"]), stored)
        del record["check"]
        record["check"] = hashlib.sha256(orjson.dumps(record, option=orjson.OPT_SORT_KEYS) + b"\n").hexdigest()[:16]
    return [orjson.dumps(document) + b"\n" for document in documents]


def test_working_out_the_hashes_again_does_not_help(lines, keys):
    assert fault(rehashed(lines, lambda record: None), keys) is None
    assert "rewritten" in fault(rehashed(lines, lambda r: r["entry"]["event"].update(command="ls")), keys).message
    assert "signed" in fault(rehashed(lines, lambda record: record.update(caused_by="e2")), keys).message


def test_another_key_or_another_sessions_lines_do_not_verify(lines, partly_expired, keys, tmp_path):
    assert "not among those given" in fault(lines, Keyring.open(Settings(data_dir=tmp_path))).message
    assert fault([partly_expired[0], *lines[1:]], keys)
    assert "another session" in fault([lines[0], partly_expired[1], *lines[3:]], keys).message


def test_expired_records_give_way_to_a_proof_that_covers_only_them(partly_expired, keys):
    outcome = verify_export(partly_expired, keys.public())
    assert (outcome.records, outcome.expired, outcome.fault) == (2, 2, None)
    assert b"old secret" not in b"".join(partly_expired)
    header, proof, third, *rest = partly_expired
    assert fault([header, third, *rest], keys).seq == 1
    assert fault([header, proof, *rest], keys).seq == 3


@pytest.mark.parametrize("content", [b"", b"\n", b"\x00\xff", b'{"type":"command"}\n', b"[" * 100_000])
def test_what_is_no_export_is_unreadable(content, keys):
    with pytest.raises(InvalidError, match="not an export"):
        verify_export(io.BytesIO(content), keys.public())
