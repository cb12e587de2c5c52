import pytest

from tests.respond.drivers.steps import isolate_environment, use
from tests.support.slack import FakeSlack


@pytest.fixture(autouse=True)
def _no_real_systems(monkeypatch, tmp_path):
    isolate_environment(monkeypatch, tmp_path / "data")


@pytest.fixture
def slack(monkeypatch):
    with FakeSlack() as fake:
        use(monkeypatch, fake.env)
        yield fake
