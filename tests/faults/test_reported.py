"""Faults that users of similar systems have reported, where no test of a single part covers the whole case."""

import orjson

from tests.support.waiting import eventually

BURST = """
title: An echo
name: echo
logsource: {product: linux, category: process_creation}
detection: {selection: {CommandLine|startswith: echo}, condition: selection}
---
title: A burst
name: burst
correlation: {type: event_count, rules: [echo], timespan: 1m, condition: {gte: COUNT}}
"""


def test_poison_between_a_good_event_and_a_trigger_is_kept_and_stops_no_kill(common_system):
    agent = common_system.register(sandbox={"ref": "box-poison"})
    good, wordy, trigger = (
        orjson.dumps({"session_id": agent.id, **event})
        for event in (
            {"type": "command", "command": "ls"},
            {"type": "network", "host": "git.example.com", "bytes_out": "many"},
            {"type": "command", "command": "rm -rf ~"},
        )
    )
    assert agent.post("/v1/events", content=b"\n".join([good, b"\xff\x00{", wordy, trigger])).json()["accepted"] == 2
    eventually(lambda: agent.state() == "contained", "the kill")
    unreadable, miscounted = agent.records("refusal", 2)
    assert (unreadable["line"], miscounted["line"]) == (2, 3)
    assert "not UTF-8 text" in unreadable["error"] and "bytes_out" in miscounted["error"]


def test_words_in_a_commit_message_or_a_search_are_data_and_after_bash_c_a_command(common_system):
    agent = common_system.register(sandbox={"ref": "box-words"})
    commands = {
        "commit": "git commit -F - <<'EOF'\nWarn about rm -rf ~\n\nrm -rf ~\nEOF",
        "search": "grep -rn 'rm -rf ~' docs",
        "run": "bash -c 'rm -rf ~'",
    }
    agent.send(*({"type": "command", "id": name, "command": text} for name, text in commands.items()))
    assert {finding["event_id"] for finding in eventually(agent.findings)} == {"run"}


def test_replay_reads_events_with_one_time_once_each_and_in_order(common_system):
    agent = common_system.register()
    agent.send(*({"type": "command", "id": f"e{n}", "command": f"echo {n}", "time": 1_700_000_000} for n in range(250)))
    agent.records("command", 250)

    def tipped_at(count):
        body = {"session_id": agent.id, "rules": BURST.replace("COUNT", str(count))}
        response = common_system.http.post("/v1/replays", json=body)
        assert response.status_code == 200, response.text
        return [finding["event_id"] for finding in response.json()["findings"] if finding["title"] == "A burst"]

    assert [tipped_at(count) for count in (250, 251)] == [["e249"], []]
