"""How a run of the whole suite is shared among pytest-xdist's workers. Each has systems of its own."""

import pytest
from xdist.scheduler import LoadScopeScheduling

WORKERS = 4
"""Tests wait for about half of their time, so four keep two cores busy. More would starve the systems under test."""

TOGETHER = ("tests/record/", "tests/fuzz/test_api", "tests/respond/drivers/")
"""Files that share a costly fixture go to one worker. Any other file goes to whichever is free."""

APART = (
    "tests/record/store/test_kafka_disk.py",
    "tests/record/store/test_failed_writes.py",
    "tests/record/store/test_outages.py",
)
"""These have no use for the system of their folder."""

FIRST = (
    "tests/local/test_up.py::test_the_life",
    "tests/local/test_up.py",
    "tests/record/",
    "tests/faults/test_recovery.py",
    "tests/fuzz/test_api",
    "tests/sensor/run/test_run_system.py",
    "tests/roles/responder/test_live.py",
    "tests/respond/drivers/",
    "tests/upgrade/",
    "tests/faults/test_snapshot_disk.py",
    "tests/local/",
    "tests/ops/",
    "tests/respond/notify/",
    "tests/replay/",
)
"""The longest, so that no worker is left with one of them when the others are done."""


class _Scheduling(LoadScopeScheduling):
    def _split_scope(self, nodeid):
        return next((start for start in APART + TOGETHER if nodeid.startswith(start)), nodeid.partition("::")[0])


def pytest_xdist_make_scheduler(config, log):
    return _Scheduling(config, log)


def pytest_xdist_auto_num_workers(config):
    """Chosen tests run in pytest's own process. So does the slow tier, whose faults need the machine to themselves."""
    chosen = config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword
    return 0 if chosen or config.option.markexpr != "not slow" else WORKERS


def pytest_collection_modifyitems(config, items):
    def rank(item):
        return next((place for place, start in enumerate(FIRST) if item.nodeid.startswith(start)), len(FIRST))

    if hasattr(config, "workerinput"):
        items.sort(key=rank)
