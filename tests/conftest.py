import gc
import os
import sys
from contextlib import nullcontext

import pytest

from tests.support.clickhouse import NAMED, scratch_database
from tests.support.identity import FakeProvider
from tests.support.orchestrator import FakeOrchestrator
from tests.support.system import SteadySystem

pytest_plugins = ["tests.support.broker", "tests.support.workers"]

# Without bytecode, each of the hundreds of processes that tests start would compile haltline again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

POLICY = """
default_region: eu
regions: {eu: {retention: 90d}, us: {retention: 400d}}
kill_budget: {kills: 1000, per: 10m}
environments:
  dev: {allowed_hosts: [packages.example.com, git.example.com]}
  trial: {mode: shadow, allowed_hosts: [git.example.com]}
  unlisted: {}
approvals: {allow_own: false}
groups:
  acme-soc: {role: analyst, tenant: acme, regions: [us]}
  soc: {role: responder}
"""


@pytest.fixture(scope="session")
def common_system(broker, tmp_path_factory):
    """One running system for the tests that neither break it nor change its policy.

    It has `.orchestrator` and `.provider`, both fakes.
    """
    with (
        scratch_database(NAMED) if NAMED else nullcontext("") as store,
        FakeOrchestrator() as orchestrator,
        FakeProvider() as provider,
        SteadySystem(
            broker,
            tmp_path_factory.mktemp("common"),
            POLICY,
            orchestrator.env | provider.env | {"HALTLINE_CLICKHOUSE_URL": store},
        ) as system,
    ):
        system.orchestrator, system.provider = orchestrator, provider
        yield system


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Nearly all that imports make lasts for the whole run, so the garbage collector need not walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()
