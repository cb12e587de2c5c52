import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.detect.sigma.judging import Run, command, compiled, connect, correlation, delete, rule

DELETED = rule("deleted", {"op": "delete"}, "file_access")
SENT = rule("sent", {"bytes_out|gt": 0}, "network_connection")
READ = rule("read", {"op": "read", "path|contains": "/.ssh/"}, "file_access")
KEY = {"type": "file", "op": "read", "path": "/home/a/.ssh/id_ed25519", "id": "key"}
UPLOAD = connect("a.example.net", bytes_out=48_000, id="upload")
HOUR = 3600


def counting(limit=3, timespan="60s", **more):
    return compiled(
        DELETED, correlation("many", "event_count", ["deleted"], timespan, condition={"gte": limit}, **more)
    )


def deletes(rules, times, **sending):
    run = Run(rules)
    for number, at in enumerate(times, 1):
        run.send(delete(f"/data/{number}", id=f"e{number}"), at, **sending)
    return run


@pytest.mark.parametrize(
    ("times", "tipping"),
    [
        ([0, 30, 60], "e3"),
        ([0, 30, 60.001], None),
        ([59, 61, 62], "e3"),  # slides: fixed buckets would split these
        ([0, 100, 200, 210, 220], "e5"),
        ([50, 100, 70], "e3"),  # late, into the middle
        ([100, 110, 50], "e3"),  # late, at the start of a window that ends later
        ([100, 200, 150], None),
        ([0, 10, 5000, 20], "e4"),  # one time far ahead evicts nothing
        ([9000, 0, 1, 2], "e4"),  # the clock jumped back
    ],
)
def test_a_count_slides_on_event_time(times, tipping):
    assert deletes(counting(), times, received=10_000).fired() == ([("many", tipping)] if tipping else [])


ROWS = st.lists(st.tuples(st.integers(0, 40), st.integers(1, 6)), max_size=25)
MEASURES = {
    "event_count": len,
    "value_count": lambda values: len(set(values)),
    "value_sum": sum,
    "value_avg": lambda values: sum(values) / len(values),
}


@pytest.mark.parametrize(
    ("kind", "limit"), [("event_count", 5), ("value_count", 4), ("value_sum", 17), ("value_avg", 5.2)]
)
def test_windows_agree_with_brute_force_in_any_order_of_arrival(kind, limit):
    condition = {"gte": limit} | ({} if kind == "event_count" else {"field": "bytes_out"})
    rules = compiled(SENT, correlation("c", kind, ["sent"], "10s", condition=condition))

    @settings(derandomize=True, deadline=None, max_examples=80)
    @given(ROWS)
    def check(rows):
        run = Run(rules)
        for number, (at, size) in enumerate(rows, 1):
            ends = [end for end, _ in rows[:number] if at <= end <= at + 10]
            windows = [[value for time, value in rows[:number] if end - 10 <= time <= end] for end in ends]
            due = any(MEASURES[kind](window) >= limit for window in windows)
            assert bool(run.send(connect("a.net", bytes_out=size), at, received=100).findings) == due
            if due:
                break

    check()


def test_a_backlog_that_arrives_at_once_keeps_its_length():
    assert not deletes(counting(), range(0, HOUR, 40), received=HOUR).fired()


def test_the_sandbox_cannot_spread_its_own_events_over_the_past_or_the_future():
    assert deletes(counting(), [-9 * HOUR, -5 * HOUR, -HOUR], received=0, origin="session").fired()
    assert deletes(counting(), [HOUR, 5 * HOUR, 9 * HOUR], received=0, origin="session").fired()


def test_a_clock_that_jumps_past_receipt_keeps_counting_with_what_came_before():
    assert deletes(counting(), [0, 1, 10**8], received=10**7).fired() == [("many", "e3")]


@pytest.mark.parametrize("key_at, upload_at", [(0, -HOUR), (HOUR, -0.2), (-HOUR, -2 * HOUR)])
def test_a_jumping_clock_does_not_put_the_upload_before_the_theft(key_at, upload_at):
    run = Run(compiled(READ, SENT, correlation("c", "temporal_ordered", ["read", "sent"])))
    run.send(KEY, key_at, received=0, origin="session")
    assert run.send(UPLOAD, upload_at, received=0, origin="session").findings


@pytest.mark.parametrize(
    ("kind", "arrivals", "fires"),
    [
        ("temporal", [(KEY, 0), (UPLOAD, 60)], True),
        ("temporal", [(UPLOAD, 0), (KEY, 30)], True),
        ("temporal", [(KEY, 0), (UPLOAD, 61)], False),
        ("temporal", [(KEY, 0)], False),
        ("temporal", [(UPLOAD, 0), (UPLOAD | {"id": "again"}, 1)], False),
        ("temporal_ordered", [(KEY, 0), (UPLOAD, 30)], True),
        ("temporal_ordered", [(UPLOAD, 0), (KEY, 30)], False),
        ("temporal_ordered", [(UPLOAD, 30), (KEY, 0)], True),
        ("temporal_ordered", [(KEY, 30), (UPLOAD, 0)], False),
        ("temporal_ordered", [(KEY, 0), (UPLOAD, 0)], True),
        ("temporal_ordered", [(UPLOAD, 0), (KEY, 0)], False),
    ],
)
def test_a_key_read_and_an_upload_give_one_finding_that_cites_both(kind, arrivals, fires):
    run = Run(compiled(READ, SENT, correlation("c", kind, ["read", "sent"])))
    for event, at in arrivals:
        run.send(event, at, received=100)
    assert [finding.evidence for finding in run.findings] == ([["key", "upload"]] if fires else [])


def test_three_ordered_steps_must_all_fit_in_one_span():
    rules = compiled(READ, DELETED, SENT, correlation("c", "temporal_ordered", ["read", "deleted", "sent"]))
    for last, fires in ((60, True), (90, False)):
        run = Run(rules)
        for event, at in ((KEY, 0), (UPLOAD, last), (delete("/x"), 45)):
            run.send(event, at, received=100)
        assert bool(run.findings) == fires


def test_a_flood_of_one_step_does_not_hide_the_other():
    run = Run(compiled(READ, SENT, correlation("c", "temporal_ordered", ["read", "sent"], "1h")))
    for number in range(200):
        run.send(KEY | {"id": f"k{number}"}, number, received=300)
    assert run.send(UPLOAD, 0.5, received=300).findings


def test_groups_are_apart_and_an_event_without_the_field_is_in_none():
    run = Run(counting(2, group_by=["session_id", "pid"]))
    assert not any(run.send(delete("/x", **more)).findings for more in ({"pid": 1}, {"pid": 2}, {}, {}))
    assert run.send(delete("/x", pid=2)).findings


def test_aliases_join_different_fields():
    looked_up = rule("looked_up", {"query": "*"}, "dns")
    aliases = {"name": {"looked_up": "query", "sent": "host"}}
    joined = correlation("c", "temporal", ["looked_up", "sent"], group_by=["name"], aliases=aliases)
    run = Run(compiled(looked_up, SENT, joined | {"haltline": {"reason": "{name}"}}))
    run.send({"type": "dns", "query": "b.example.net"})
    assert not run.send(UPLOAD).findings
    assert run.send(connect("b.example.net", bytes_out=1)).findings[0].reason == "b.example.net"


def test_parts_are_silent_unless_generated():
    assert deletes(counting(2), [0, 1]).fired() == [("many", "e2")]
    assert deletes(counting(2, generate=True), [0, 1]).fired() == [("deleted", "e1"), ("deleted", "e2"), ("many", "e2")]


def test_a_correlation_of_correlations_explains_itself():
    reason = "{user}[, pid {pid},] read {keys.count} keys, last {read.path}, then sent {sent.bytes_out:size} to {host}"
    keys = correlation("keys", "value_count", ["read"], group_by=["user"], condition={"field": "path", "gte": 2})
    both = correlation("c", "temporal_ordered", ["keys", "sent"], group_by=["user"], haltline={"reason": reason})
    run = Run(compiled(both, keys, READ, SENT))
    for number, path in enumerate(("a", "a", "{host}")):
        assert not run.send(UPLOAD | {"id": f"early{number}", "user": "u"}, number).findings
        run.send(KEY | {"id": f"k{number}", "path": f"/home/a/.ssh/{path}", "user": "u"}, number)
    [finding] = run.send(UPLOAD | {"user": "u"}, 5).findings
    assert finding.reason == "u read 2 keys, last /home/a/.ssh/{host}, then sent 48 KB to a.example.net"
    assert finding.evidence == ["k0", "k1", "k2", "upload"]


def test_a_line_and_the_command_in_it_are_not_two_values_or_two_amounts():
    part = rule("ran", {"Image|endswith": "/cat"})
    distinct = correlation("distinct", "value_count", ["ran"], condition={"field": "CommandLine", "gte": 2})
    total = correlation("total", "value_sum", ["ran"], condition={"field": "exit_code", "gte": 2})
    run = Run(compiled(part, distinct, total))
    assert not run.send(command("cat 'a'; cat a", exit_code=1)).findings
    assert len(run.send(command("cat 'b'", exit_code=1)).findings) == 2


@pytest.mark.parametrize(("line", "fires"), [("whoami; hostname", True), ("hostname; whoami", False)])
def test_the_commands_of_one_line_keep_their_order(line, fires):
    parts = [rule(word, {"CommandLine|contains": word}) for word in ("whoami", "hostname")]
    run = Run(compiled(*parts, correlation("c", "temporal_ordered", ["whoami", "hostname"])))
    assert bool(run.send(command(line)).findings) == fires


def test_one_line_of_several_commands_counts_once():
    part = rule("ran", {"Image|endswith": "/id"})
    run = Run(compiled(part, correlation("c", "event_count", ["ran"], condition={"gte": 2})))
    assert not run.send(command("id; id; id")).findings
    assert run.send(command("id")).findings


@pytest.mark.parametrize(
    ("condition", "fires_at"),
    [({"lt": 3}, [1, 2]), ({"lte": 1}, [1]), ({"eq": 2}, [2]), ({"neq": 2}, [1, 3, 4]), ({"gt": 1, "lte": 3}, [2, 3])],
)
@pytest.mark.parametrize("ending", ["tick", "flush", "later event", "session.end"])
def test_an_upper_bound_is_judged_when_the_window_closes(condition, fires_at, ending):
    rules = compiled(DELETED, correlation("c", "event_count", ["deleted"], condition=condition))
    for count in range(1, 5):
        run = deletes(rules, range(count))
        assert not run.findings
        run.restart()
        found = {
            "tick": lambda run: run.tick().findings,
            "flush": lambda run: run.judge.flush(rules),
            "later event": lambda run: run.send(delete("/later"), 61).findings,
            "session.end": lambda run: run.send({"type": "session.end"}, 10).findings,
        }[ending](run)
        assert [finding.event_id for finding in found] == ([f"e{count}"] if count in fires_at else [])


def test_pending_events_advance_no_count_but_can_tip_a_correlation():
    run = Run(counting(2))
    assert not any(run.send(delete(f"/{n}", outcome="pending")).findings for n in range(5))
    assert not run.send(delete("/x")).findings
    assert all(run.send(delete(f"/{n}", outcome="pending")).objections for n in range(2))
    run = Run(compiled(READ, SENT, correlation("c", "temporal_ordered", ["read", "sent"])))
    run.send(KEY | {"outcome": "pending"})
    assert not run.send(UPLOAD).findings
    run.send(KEY, 1)
    assert run.send(UPLOAD | {"outcome": "pending"}, 2).objections


def test_windows_survive_a_reload_that_changes_the_threshold():
    run = deletes(counting(9), [0, 1])
    run.rules = counting(3, "5m")
    assert run.send(delete("/x"), 100).findings


def test_a_count_larger_than_a_window_holds_rows_for_is_still_exact():
    run = deletes(counting(3000, "1h"), [number / 10 for number in range(3000)])
    [finding] = run.findings
    assert (finding.event_id, finding.evidence[-1], len(finding.evidence)) == ("e3000", "e3000", 100)


def test_a_long_steady_stream_below_the_limit_never_fires():
    assert not deletes(counting(2000, "1800s"), range(6000)).findings


def test_a_flood_of_groups_is_bounded_alerts_and_spares_other_rules():
    by_host = correlation("by_host", "event_count", ["sent"], group_by=["host"], condition={"gte": 5})
    many = correlation("many", "event_count", ["deleted"], condition={"gte": 2})
    run = Run(compiled(SENT, DELETED, by_host, many, rule("overflow", {"signal": "overflow"}, "session")))
    run.send(delete("/a"))
    for number in range(1200):
        run.send(connect(f"h{number}.net", bytes_out=1, id=f"{number:0500}"))
    run.send(delete("/b"))
    assert [name for name, _ in run.fired()] == ["overflow", "many"]
    assert len(orjson.dumps(run.judge.dump()["windows"])) < 500_000
