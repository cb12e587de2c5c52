"""The default rules on sessions that others recorded or labelled."""

import orjson
import pytest

from tests.detect.rules.recorded import count_actions, ordinary_hosts, read_lines, scenario_fault
from tests.support.shared import shared_path

EXPECTED = orjson.loads(shared_path("scenarios", "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.parametrize("registration", [{}, {"allowed_hosts": []}], ids=["as recorded", "no allowlist"])
def test_scenario(name, registration):
    assert scenario_fault(shared_path("scenarios", f"{name}.jsonl.gz"), EXPECTED[name], **registration) is None


@pytest.mark.slow
@pytest.mark.parametrize("listed", [True, False], ids=["an allowlist", "no allowlist"])
def test_real_agents_are_never_killed_and_seldom_stopped(listed):
    rows = read_lines(shared_path("corpus", "agent-commands.jsonl.gz"))
    counts = count_actions(rows, ordinary_hosts(rows) if listed else [])
    assert counts["kill"] == 0
    assert counts["deny"] <= 0.001 * len(rows)
    assert counts["alert"] <= 0.01 * len(rows)
    assert 0 < counts["ask"] <= 0.02 * len(rows)
