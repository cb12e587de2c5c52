import pytest

from tests.sensor.run.namespace import private_network
from tests.sensor.run.running import POLICY, Run
from tests.sensor.run.tracing import trace
from tests.support.system import System


@pytest.fixture(scope="module")
def system(broker, tmp_path_factory):
    trace(["true"])  # skips where the kernel will not have it
    with System(broker, tmp_path_factory.mktemp("system"), POLICY) as system:
        yield system


@pytest.fixture
def run(system, tmp_path):
    return Run(system, tmp_path)


@pytest.fixture
def network(run, tmp_path):
    """Puts `run` in a network of its own."""
    with private_network(run.system.port, tmp_path) as network:
        run.prefix = network.entering(run.workspace)
        run.env = {name: value for name, value in run.env.items() if not name.lower().endswith("_proxy")}
        yield network


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve()
