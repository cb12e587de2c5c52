import pytest

from haltline.respond.targets import Targets
from haltline.settings import Settings
from tests.respond.drivers.cluster import Cluster
from tests.respond.drivers.steps import isolate_environment


@pytest.fixture(autouse=True)
def _no_real_systems(monkeypatch, tmp_path):
    isolate_environment(monkeypatch, tmp_path / "data")


@pytest.fixture
async def targets():
    made = Targets(Settings.load())
    yield made
    await made.close()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running
