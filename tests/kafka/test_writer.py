"""Lines that wait together leave as one record, and long work takes turns."""

import asyncio

from haltline.kafka.topics import Topics
from haltline.kafka.writer import LogWriter
from haltline.time_slices import TimeSlice


class Sent(list):
    """Stands in for a producer."""

    async def send_and_wait(self, topic, batch, partition):
        self.append((partition, batch))
        await asyncio.sleep(0)


async def test_lines_that_come_while_a_batch_is_on_its_way_leave_together_in_order():
    writer = LogWriter(sent := Sent(), Topics("t"))
    writer.enqueue("t", 0, [b"0"])
    await asyncio.sleep(0)
    await asyncio.gather(*(writer.enqueue("t", 0, [b"%d" % n]) for n in (1, 2)))
    assert sent == [(0, b"0"), (0, b"1\n2")]


async def test_a_writer_that_lingers_waits_for_more_lines(monkeypatch):
    due = asyncio.Event()
    monkeypatch.setattr("haltline.kafka.writer.sleep_to_multiple", lambda _: due.wait())
    writer = LogWriter(sent := Sent(), Topics("t"), linger=1)
    writer.enqueue("t", 0, [b"0"])
    await asyncio.sleep(0)
    last = writer.enqueue("t", 0, [b"1"])
    due.set()
    await last
    assert sent == [(0, b"0\n1")]


async def test_long_work_gets_time_slices_in_order_unless_it_is_woken():
    slices, order = [TimeSlice() for _ in range(5)], []

    async def work(number):
        await slices[number].yield_to_others()
        order.append(number)

    working = [asyncio.create_task(work(number)) for number in range(5)]
    await asyncio.sleep(0)
    working[1].cancel()
    slices[4].wake()
    await asyncio.wait(working)
    assert order == [4, 0, 2, 3]
