"""Writes that can wait share a trip to Kafka, and those that cannot are never held."""

import asyncio
from types import SimpleNamespace

import pytest

from haltline.model.access import Caller
from haltline.record.redaction import Redactor
from haltline.stream.gathering import Crowd, Gathering
from haltline.stream.pace import Pace
from haltline.stream.registrar import new_session
from haltline.stream.topics import Topics
from haltline.stream.writer import LogWriter
from haltline_api.http.ingest import Batch

NEVER = 3600
READ, DELETE = ({"type": "file", "op": op, "path": "/a"} for op in ("read", "delete"))
COMMAND = {"type": "command", "command": "ls"}


class Sent(list):
    """Stands in for a producer."""

    async def send_and_wait(self, topic, pack, partition):
        self.append((partition, pack))


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def test_patient_lines_leave_together_when_the_time_is_up():
    writer = LogWriter(sent := Sent(), Topics("t"), Gathering(0.001))
    await asyncio.gather(*(writer.enqueue("t", n % 2, [b"%d" % n], patient=True) for n in range(4)))
    assert sent == [(0, b"0\n2"), (1, b"1\n3")]


async def test_an_urgent_line_takes_its_partitions_patient_ones_along_in_order():
    writer = LogWriter(sent := Sent(), Topics("t"), Gathering(NEVER))
    for partition in (0, 1):
        writer.enqueue("t", partition, [b"patient"], patient=True)
    await settle()
    assert sent == []
    await writer.enqueue("t", 0, [b"urgent"])
    assert sent == [(0, b"patient\nurgent")]


async def test_enough_patient_lines_do_not_wait():
    writer = LogWriter(sent := Sent(), Topics("t"), Gathering(NEVER), enough_bytes=10)
    first = writer.enqueue("t", 0, [b"12345"], patient=True)
    await settle()
    await asyncio.gather(first, writer.enqueue("t", 1, [b"67890"], patient=True))
    assert sorted(sent) == [(0, b"12345"), (1, b"67890")]


@pytest.mark.parametrize(("senders", "per_second", "crowded"), [(1, 5000, False), (100, 50, False), (100, 200, True)])
def test_only_many_senders_writing_often_are_a_crowd(senders, per_second, crowded):
    crowd = Crowd()
    assert [crowd.join(str(n % senders), n / per_second) for n in range(100)][-1] is crowded


@pytest.mark.parametrize(
    ("events", "crowded", "lane", "patient"),
    [
        ([COMMAND], True, "urgent", False),
        ([READ, DELETE], True, "urgent", False),
        ([READ | {"op": "write", "bytes": 0}], True, "urgent", False),
        ([READ | {"op": "rename", "new_path": "/b"}], True, "urgent", False),
        ([READ | {"op": "write", "bytes": 1}], True, "bulk", True),
        ([READ], True, "bulk", True),
        ([READ], False, "bulk", False),
        ([COMMAND] * 50, True, "bulk", True),
        ([READ] * 50 + [DELETE], True, "bulk", False),
    ],
)
async def test_a_request_waits_only_in_a_crowd_and_never_if_it_destroys(events, crowded, lane, patient):
    session, written = new_session(approved_by="dana@example.com", region="local"), []

    def writer(name):
        async def append(_region, entries, *, timeout, patient):
            written.append((name, patient, len(list(entries))))

        return SimpleNamespace(append=append)

    hub = SimpleNamespace(
        node=SimpleNamespace(log=writer("urgent"), redactor=Redactor(b"k" * 32)),
        bulk=writer("bulk"),
        crowd=SimpleNamespace(join=lambda *_: crowded),
        limits=SimpleNamespace(charge=lambda *_: None),
        own_session=lambda _: session,
    )
    batch = Batch(hub, Caller("session", "session", session_uid=session.uid))
    for line, event in enumerate(events):
        await batch.add(line, {"session_id": session.id, **event}, size=100)
    await batch.commit()
    assert written == [(lane, patient, len(events))]


async def test_long_work_takes_turns_in_order_unless_it_is_hurried():
    paces, order = [Pace() for _ in range(5)], []

    async def work(number):
        await paces[number].give_way()
        order.append(number)

    working = [asyncio.create_task(work(number)) for number in range(5)]
    await asyncio.sleep(0)
    working[1].cancel()
    paces[4].hurry()
    await asyncio.wait(working)
    assert order == [4, 0, 2, 3]
