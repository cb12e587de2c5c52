import pytest

from tests.fuzz import running
from tests.support.orchestrator import FakeOrchestrator
from tests.support.system import System

POLICY = """
default_region: eu
regions: {eu: {retention: 90d}}
kill_budget: {kills: 1000000, per: 10m}
environments: {dev: {allowed_hosts: [git.example.com]}}
"""
ENV = {"HALTLINE_KAFKA_PARTITIONS": "1", "HALTLINE_SESSION_RATE": "1e9", "HALTLINE_TOKEN_RATE": "1e9"}


@pytest.fixture(scope="package")
def system(broker, tmp_path_factory):
    """Its own, since generated requests kill, pause, lock and erase. No rate limit spares it any of them."""
    with (
        FakeOrchestrator() as orchestrator,
        System(broker, tmp_path_factory.mktemp("fuzzed"), POLICY, orchestrator.env | ENV) as fuzzed,
    ):
        fuzzed.orchestrator = orchestrator
        yield fuzzed


def pytest_generate_tests(metafunc):
    """Each test that calls `fuzz` runs again in the slow tier, with more inputs. A slow one runs only there."""
    if "fuzz" in metafunc.function.__code__.co_names:
        lengths = [pytest.param(3, id="long", marks=pytest.mark.slow)]
        if not metafunc.definition.get_closest_marker("slow"):
            lengths.insert(0, pytest.param(1, id="short"))
        metafunc.parametrize("_effort", lengths, indirect=True)


@pytest.fixture(autouse=True)
def _effort(request, monkeypatch):
    monkeypatch.setattr(running, "EFFORT", running.EFFORT * getattr(request, "param", 1))
