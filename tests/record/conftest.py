import asyncio
from contextlib import closing

import pytest

from haltline.record.evidence.signing import Keyring
from haltline.record.store.database import Connection
from haltline.record.store.schema import migrate
from haltline.settings import Settings
from tests.record.front import PASSWORD, Front
from tests.support.clickhouse import NAMED, scratch_database
from tests.support.system import SteadySystem

POLICY = """
default_region: eu
regions:
  eu: {{retention: 30d}}
  archive: {{retention: 365d}}
  shrinking: {{retention: 29d}}
  brief: {{retention: 2s}}
  us: {{retention: 30d, clickhouse: "{url}"}}
"""


@pytest.fixture(scope="package")
def front(tmp_path_factory):
    with Front(tmp_path_factory.mktemp("front")) as running:
        yield running


@pytest.fixture(scope="package")
def keys(tmp_path_factory):
    return Keyring.open(Settings(data_dir=tmp_path_factory.mktemp("keys")))


@pytest.fixture(scope="package")
def db_url(front):
    with scratch_database(NAMED or front.url("any")) as url:
        yield url


@pytest.fixture(scope="package")
def db(db_url):
    with closing(Connection.to_server(db_url)) as connection:
        asyncio.run(migrate(connection))
        yield connection


@pytest.fixture(scope="package")
def system(broker, front, tmp_path_factory):
    """`us` is on a server; the other regions are embedded, under a path too long for a socket's address."""
    folder = tmp_path_factory.mktemp("record") / ("a long name, isn't it " * 5).strip()
    env = {
        "HALTLINE_KAFKA_PARTITIONS": "1",
        "HALTLINE_CLICKHOUSE_PASSWORD_US": PASSWORD,
        "HALTLINE_SWEEP_INTERVAL": "2s",
        "HALTLINE_ARCHIVE_AFTER": "1s",
        "HALTLINE_CHECKPOINT_FILE": str(folder / "checkpoints.jsonl"),
        "HALTLINE_CHECKPOINT_INTERVAL": "1s",
    }
    policy = POLICY.format(url=front.url("us", password=False))
    with SteadySystem(broker, folder, policy, env, roles=("api", "engine", "recorder")) as running:
        yield running
