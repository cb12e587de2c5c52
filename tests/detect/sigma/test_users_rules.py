"""What people who bring their own rules count on."""

import pytest

from haltline.model.errors import InvalidError
from tests.detect.sigma.judging import Run, command, compiled, connect, correlation, rule

CONNECTED = rule("connected", {"Initiated": "true"}, "network_connection")


def findings(rules, *events):
    run = Run(rules)
    for number, event in enumerate(events):
        run.send(event | {"id": f"e{number}"}, number)
    return [event_id for _, event_id in run.fired()]


def test_only_a_true_repeat_is_folded():
    by_user = compiled(rule("r", {"User": ["a", "b"]}))
    assert findings(by_user, *(command("id", user=user) for user in "aba")) == ["e0", "e1"]
    assert findings(compiled(CONNECTED), *(connect("a.net", port=port) for port in (1, 2, 1))) == ["e0", "e1"]


def test_hundreds_of_different_matches_are_each_a_finding():
    rules = compiled(rule("r", {"CommandLine|startswith": "x"}))
    assert len(findings(rules, *(command(f"x {n}") for n in range(300)))) == 300


def test_value_count_counts_combinations_of_several_fields():
    counted = {"field": ["DestinationHostname", "DestinationPort"], "gte": 3}
    rules = compiled(CONNECTED, correlation("scan", "value_count", ["connected"], condition=counted))
    events = [connect("a.net"), connect("a.net"), connect("b.net"), connect("a.net", port=22)]
    assert findings(rules, *events) == ["e3"]


def test_an_event_takes_its_user_and_parent_from_its_command():
    rules = compiled(rule("r", {"User": "root", "ParentImage|endswith": "/npm"}, "network_connection"))
    events = [command("npm i", pid=1, user="root"), connect("a.net", pid=1), connect("b.net", pid=2, ppid=1)]
    assert findings(rules, *events) == ["e2"]


@pytest.mark.parametrize(
    ("category", "selection", "event"),
    [
        ("dns_query", {"QueryName|endswith": ".onion"}, {"type": "dns", "query": "a.onion."}),
        ("file_rename", {"SourceFilename": "/a"}, {"type": "file", "op": "rename", "path": "/a", "new_path": "/b"}),
        (None, ["history -c"], command("history -c")),
    ],
)
def test_other_log_sources(category, selection, event):
    assert findings(compiled(rule("r", selection, category)), event, command("ls")) == ["e0"]


def test_null_among_values_is_refused():
    with pytest.raises(InvalidError, match=r"rules.yml:\d+: .*null among its values"):
        compiled(rule("r", {"User": ["a", None]}))
