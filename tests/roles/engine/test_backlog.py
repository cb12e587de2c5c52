import random
from collections import deque

from haltline.roles.engine.backlog import Backlog, InputPosition, PendingEntries


def pending(offset, lines):
    return PendingEntries(InputPosition(offset, "", 0), deque([(b"x", None, "")] * lines), lines)


def take_next(backlog):
    """One line of whoever is next."""
    uid = backlog.next_session()
    first = backlog.first(uid)
    first.lines.popleft()
    if not first.lines:
        backlog.finish(uid)
    return uid, first.position.offset


def test_a_lone_event_passes_every_batch():
    backlog = Backlog()
    for number in range(50):
        backlog.add(f"busy-{number}", pending(number, 500))
    backlog.add("lone", pending(50, 1))
    assert "lone" in [take_next(backlog)[0] for _ in range(2)]


def test_lone_events_without_end_do_not_starve_a_batch():
    backlog = Backlog()
    backlog.add("batch", pending(0, 20))
    for number in range(1, 1000):
        backlog.add(f"lone-{number}", pending(number, 1))
        take_next(backlog)
    assert backlog.first("batch") is None


def test_every_line_comes_out_once_and_in_its_sessions_order():
    chance, backlog, added, taken = random.Random(1), Backlog(), [], []
    for offset in range(2000):
        uid, lines = f"s{chance.randrange(9)}", chance.choice((1, 1, 3, 30))
        backlog.add(uid, pending(offset, lines))
        added += [(uid, offset)] * lines
        for _ in range(chance.randrange(18)):
            taken += [take_next(backlog)] if backlog else []
    while backlog:
        taken.append(take_next(backlog))
    assert sorted(taken, key=lambda line: line[0]) == sorted(added)
    assert (backlog.size, backlog.next_session(), list(backlog.positions())) == (0, None, [])


def test_a_session_that_keeps_asking_the_gate_goes_first_every_time():
    backlog = Backlog()
    for number in range(50):
        backlog.add(f"busy-{number}", pending(number, 500))
    for offset in range(50, 90):
        backlog.add("asking", pending(offset, 1))
        assert ("asking", offset) in [take_next(backlog) for _ in range(2)]
