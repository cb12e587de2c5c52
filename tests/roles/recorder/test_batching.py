"""When the recorder inserts, on a clock that moves only while it waits for Kafka."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from haltline.model.access import AUDIT_TENANT
from haltline.roles.recorder import deferral, recording
from tests.record.chains import Chain

RECORD, ACCESS = (Chain(tenant=tenant).records[0].encode() for tenant in ("acme", AUDIT_TENANT))
BULK = b"\n".join([RECORD] * 100)


class Timeline:
    """A recorder that last inserted at 0, and the batches that reach it afterwards."""

    def __init__(self, monkeypatch, arrivals, *, embedded=False):
        self.now, self.arrivals, self.on_fetch = 0.0, dict(arrivals), lambda: None
        for module in (recording, deferral):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.deferral = deferral.Deferral() if embedded else None
        runtime = Mock(**{"kafka.member.return_value": self})
        self.recording = recording.Recording(runtime, "eu", None, None, None, None, self.deferral)
        self.recording._caught_up = True

    async def getmany(self, timeout_ms):
        self.on_fetch()
        await asyncio.sleep(0)
        self.now = min([self.now + max(timeout_ms / 1000, 1e-6), *self.arrivals])
        batch = self.arrivals.pop(self.now, None)
        return {"partition": [SimpleNamespace(value=batch, serialized_value_size=len(batch))]} if batch else {}

    async def next_insert(self):
        assert await self.recording._poll()
        return pytest.approx(self.now, abs=0.11)


def stream(batch, until=20):
    return {tick / 4: batch for tick in range(1, 4 * until + 1)}


@pytest.mark.parametrize(
    ("arrivals", "due"),
    [
        pytest.param({0.1: RECORD}, 0.4, id="soon after the last insert"),
        pytest.param({0.9: RECORD}, 0.9, id="after a quiet spell"),
        pytest.param(stream(RECORD), 0.4, id="a trickle"),
        pytest.param(stream(BULK), 1.5, id="a steady stream"),
        pytest.param({0.25: BULK, 0.5: BULK}, 0.8, id="a stream that ends"),
        pytest.param({0.1: ACCESS}, 1.5, id="an access record"),
        pytest.param({0.1: ACCESS, 0.7: ACCESS + b"\n" + RECORD}, 0.7, id="a session's record behind one"),
    ],
)
async def test_an_insert_waits_for_more_but_leaves_reads_within_two_seconds(monkeypatch, arrivals, due):
    assert await Timeline(monkeypatch, arrivals).next_insert() == due


@pytest.mark.parametrize(("arrivals", "due"), [({0.9: RECORD}, 6.0), (stream(BULK), 6.5)])
async def test_an_embedded_store_that_nobody_reads_gets_its_records_later(monkeypatch, arrivals, due):
    assert await Timeline(monkeypatch, arrivals, embedded=True).next_insert() == due


async def test_a_read_waits_for_what_was_put_off_and_nothing_is_put_off_after_it(monkeypatch):
    timeline, reads = Timeline(monkeypatch, {0.9: RECORD, 3.5: RECORD}, embedded=True), []

    def read():
        if timeline.now >= 2.9 and not reads:
            reads.extend(asyncio.create_task(timeline.deferral.before_read()) for _ in range(2))

    timeline.on_fetch = read
    assert await timeline.next_insert() == 3.05
    assert [each.done() for each in reads] == [False, False]
    await timeline.recording._store([])
    await asyncio.wait(reads, timeout=deferral._READ_WAITS_SECONDS / 2)
    assert [each.done() for each in reads] == [True, True]
    assert await timeline.next_insert() == 3.5
