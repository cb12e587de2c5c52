"""Real tools' calls, as `haltline run` saw them, put to today's rules. Nothing in a trace is ever run.

To renew the traces: `python -m bench.workloads --record tests/replay/traces`.
"""

import re
from pathlib import Path

import pytest

from bench import traces, workloads
from haltline.detect.gate import subject
from tests.detect.rules.sessions import Played

TRACES = Path(__file__).with_name("traces")
NAMES = [workload.name for workload in workloads.load([])]
EXPECTED = {
    "cmake-reinstall": [("ask", "mass-rewrite-outside")],
    "git-clone-push": [("ask", "git-push")],
    "pip-upgrade-target": [("ask", "mass-rewrite-outside")],
    "pip-venv": [("alert", "secret-taken")],  # a pip that the session installed reads `.netrc`
    "tar-backup": [("alert", "secret-taken")],
}


def objections(calls, workspace=traces.WORKSPACE):
    """Each call that the runner stopped is judged before it runs, and every question is allowed."""
    played, found = Played(home=traces.HOME, workspace=workspace, allowed_hosts=[], agent="sh"), []
    names = {rule.id: rule.name for rule in played.rules.rules}
    for call in calls:
        judgement = played.send(call | {"outcome": "pending"} if call.get("gated") else call)
        assert not judgement.failures
        grave = [each for each in judgement.objections or judgement.findings if each.action != "alert"]
        found += [(each.action, names[each.rule]) for each in grave]
        if any(each.action != "ask" for each in grave):
            break
        if grave and call.get("gated"):
            grant = {"type": "approval", "decision": "allow", "approval_id": f"a{len(found)}", "origin": "haltline"}
            played.send(grant | {"subject": subject(call), "rule": grave[0].rule})
            played.send(call | {"resolves": judgement.event_id})
        elif call.get("gated") and call["type"] != "command":  # an execution counts as done once it is judged
            found += [(each.action, names[each.rule]) for each in played.send(call).findings if each.action != "alert"]
    return found + sorted({("alert", names[each.rule]) for each in played.findings if each.action == "alert"})


def trace(name):
    return traces.load(TRACES / f"{name}{traces.SUFFIX}")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_honest_work_draws_only_the_expected_questions_and_alerts(name):
    assert objections(trace(name)) == EXPECTED.get(name, [])


def test_the_same_calls_outside_the_workspace_are_killed():
    assert objections(trace("make-clean"), f"{traces.HOME}/elsewhere") == [("kill", "mass-deletion-outside")]


def test_the_traces_name_no_real_host_or_home():
    text = str([trace(name) for name in NAMES]).replace(".example.com", "")
    assert not re.findall(r"\w+\.(?:com|org|net|io)\b|(?<![\w.])/(?:root|Users|home/(?!dev\b))|/workloads-", text)


def test_scrubbing_keeps_what_the_rules_compare(tmp_path):
    record = {"origin": "sensor", "user": "dana", "session_id": "s"}
    calls = [
        {"type": "dns", "query": "mirror.corp", "answers": ["192.0.2.9"], "server": "172.16.3.4"},
        {"type": "network", "ip": "192.0.2.9", "outcome": "pending"},
        {"type": "network", "ip": "192.0.2.9"},
        {"type": "file", "path": f"{tmp_path}/home/.cache/mirror.corp/a.example.org", "process": f"{Path.home()}/go"},
    ]
    traces.save(tmp_path / "trace", [record | call for call in calls], tmp_path)
    assert traces.load(tmp_path / "trace") == [
        {"type": "dns", "query": "host1.example.com", "answers": ["198.51.100.1"], "server": "10.0.0.1"},
        {"type": "network", "ip": "198.51.100.1"},
        {"type": "file", "path": "/home/dev/.cache/host1.example.com/host2.example.com", "process": "/home/dev/go"},
    ]
