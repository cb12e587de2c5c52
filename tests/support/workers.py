"""How a run of the whole suite is shared among pytest-xdist's workers. Each has systems of its own."""

import pytest
from xdist.scheduler import LoadScopeScheduling

WORKERS = 3
"""With their systems, three keep two cores busy. Each one more starts, and leaves idle, systems of its own."""

TOGETHER = (
    (
        "tests/record/queries/test_query.py",
        "tests/record/evidence/test_verify.py",
        "tests/record/evidence/test_pack.py",
        "tests/record/store/test_archive.py",
        "tests/record/store/test_reading.py",
        "tests/record/store/test_retention.py",
    ),
    (
        "tests/record/evidence/test_audit.py",
        "tests/record/evidence/test_export.py",
        "tests/record/queries/test_impact.py",
        "tests/record/queries/test_installs.py",
        "tests/record/queries/test_lookup.py",
        "tests/record/store/test_inserting.py",
        "tests/record/store/test_old_reviews.py",
        "tests/record/store/test_schema.py",
        "tests/record/store/test_cluster.py",
        "tests/record/test_session_summary.py",
    ),
    ("tests/respond/drivers/test_kubernetes.py", "tests/respond/drivers/test_system.py"),
    ("tests/fuzz/test_api_floods.py", "tests/fuzz/test_api.py"),
)
"""Files that share a costly server go to one worker, in this order. Any other file goes to whichever is free."""

LONGEST = (
    *(file for files in TOGETHER for file in files),
    "tests/local/test_up.py",
    "tests/sensor/run/test_run_system.py",
    "tests/upgrade/",
    "tests/local/",
    "tests/roles/responder/test_live.py",
    "tests/respond/notify/",
    "tests/reports/test_postmortem.py",
    "tests/api/http/test_access.py",
    "tests/api/console/test_sessions.py",
    "tests/api/console/test_browser.py",
    "tests/reports/",
    "tests/replay/",
    "tests/sensor/undo/",
    "tests/api/http/test_odd_input.py",
    "tests/api/console/",
)
"""These start early, so that no worker is left with one of them when the others are done."""


class _Scheduling(LoadScopeScheduling):
    def _split_scope(self, nodeid):
        file = nodeid.partition("::")[0]
        return next((files[0] for files in TOGETHER if file in files), file)


def pytest_xdist_make_scheduler(config, log):
    return _Scheduling(config, log)


def pytest_xdist_auto_num_workers(config):
    """Chosen tests run in pytest's own process. So does the slow tier, whose faults need the machine to themselves."""
    chosen = config.args_source is pytest.Config.ArgsSource.ARGS or config.option.keyword
    return 0 if chosen or config.option.markexpr != "not slow" else WORKERS


def pytest_collection_modifyitems(config, items):
    """An idle system still takes CPU time, and `common_system` lasts until the end. So its users go last."""
    late = {item.path for item in items if "common_system" in item.fixturenames}

    def rank(item):
        places = (place for place, start in enumerate(LONGEST) if item.nodeid.startswith(start))
        return item.path in late, next(places, len(LONGEST))

    if hasattr(config, "workerinput"):
        items.sort(key=rank)
