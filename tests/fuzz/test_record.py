"""Damaged exports and analysts' SQL."""

import asyncio
import io
import json
import secrets

import orjson
import pytest

from haltline.model.errors import InvalidError
from haltline.offline.bundles import read_bundle
from haltline.record.evidence.export import verify_export
from haltline.record.evidence.signing import Keyring, PublicKeys, SignatureError
from haltline.record.queries.analyst import run_query
from haltline.record.store.database import Connection
from haltline.record.store.schema import migrate
from haltline.record.store.scope import Readable
from haltline.replay.changes import Changes
from haltline.replay.exports import read_export
from haltline.replay.run import Replay
from haltline.replay.setups import prepare
from haltline.settings import Settings
from tests.fuzz.mutations import as_utf8, generated, mutate_bytes, mutate_text, mutate_value
from tests.fuzz.running import fuzz
from tests.fuzz.samples import EVENTS, QUERIES
from tests.record.chains import DAY, Chain
from tests.record.evidence.test_export import made
from tests.record.front import Front


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    with Front(tmp_path_factory.mktemp("front")) as front:
        connection = Connection.to_server(front.url(f"test_{secrets.token_hex(4)}"))
        asyncio.run(migrate(connection))
        yield connection
        connection.close()


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keyring.open(Settings(data_dir=tmp_path_factory.mktemp("keys")))


@pytest.fixture(scope="module")
def exports(db, keys):
    chains = (Chain().add(*EVENTS[:5]), Chain(age=40 * DAY).commands("old", age=35 * DAY).commands("new"))
    return [made(db, keys, chain) for chain in chains]


def damaged(exports):
    def export(chance):
        lines = list(chance.choice(exports))
        at, documents = chance.randrange(len(lines)), [json.loads(line) for line in lines]
        match chance.randrange(6):
            case 0:
                lines[at] = mutate_bytes(chance, lines[at])
            case 1:
                lines[at:at] = [chance.choice(chance.choice(exports))]
            case _:
                lines[at] = json.dumps(mutate_value(chance, documents[at], documents)).encode() + b"\n"
        return b"".join(lines)

    return generated(export)


def test_a_damaged_export_never_passes_as_intact(exports, keys):
    def meaning(lines):
        return [json.loads(line) for line in lines if line.strip()]

    def intact(data):
        fault = verify_export(io.BytesIO(data), keys.public()).fault
        assert fault.message.encode(errors="replace") if fault else meaning(io.BytesIO(data)) in map(meaning, exports)
        return not fault

    assert False in fuzz(damaged(exports), intact, 400)


def test_a_damaged_export_is_replayed_or_refused(exports):
    setup = prepare(read_bundle(), Changes())

    def replayed(data):
        try:
            export = read_export(io.BytesIO(data), "export")
            replay = Replay(export.session, setup)
            for record in export.records:
                replay.add(record, setup)
            return bool(orjson.dumps(replay.finish(export.made_us)))
        except InvalidError:
            return False

    assert set(fuzz(damaged(exports), replayed, 200)) == {True, False}


def test_a_damaged_key_or_signed_document_is_refused(keys):
    receipt = keys.sign({"type": "receipt", "steps": [{"state": "done"}]})

    def verified(given):
        pem, document = given
        try:
            PublicKeys.from_pem(pem).verify(document)
        except (InvalidError, SignatureError):
            return False
        return True

    def pair(chance):
        pem = keys.public().pem().encode()
        if chance.random() < 0.3:
            return mutate_bytes(chance, pem), receipt
        document = mutate_value(chance, receipt)
        return pem, document if isinstance(document, dict) else receipt

    assert set(fuzz(generated(pair), verified, 200)) == {True, False}


def test_damaged_sql_is_answered_or_refused(db, exports):
    async def answered(sql):
        try:
            return bool(orjson.dumps(await run_query(db, Readable(None, {"eu": 0}, (), ()), sql)))
        except InvalidError as error:
            assert str(error).encode()
            return False

    queries = generated(lambda chance: as_utf8(mutate_text(chance, chance.choice(QUERIES), QUERIES)))
    assert set(fuzz(queries, lambda sql: asyncio.run(answered(sql)), 120)) == {True, False}
