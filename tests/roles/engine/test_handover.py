"""A session leaves the engine and comes back, with entries arriving and owners crashing at each step."""

import base64

import orjson
import pytest

from haltline.kafka.losses import Losses
from haltline.model.archived import COPY, RELEASE, RETURN, ArchivedSession, Past
from haltline.model.log import Entry, Record
from haltline.state.registry import encode_registration


class Steps:
    """After each write, the owner catches up. With `crashes`, a new one then takes over."""

    def __init__(self, bench, owner, crashes):
        self.bench, self.owner, self.crashes = bench, owner, crashes
        self.take_over = bool(crashes)

    async def run(self, text):
        await self.bench.commands(text)
        await self.settle()

    async def tell(self, kind, reply="", **fields):
        entry = Entry.own(self.bench.session, {"type": kind, **fields})
        entry.reply = reply
        await self.bench.write(entry)
        await self.settle()

    async def settle(self):
        self.owner.feed.reach((await self.bench.runtime.tables.ends([self.bench.tp]))[self.bench.tp])
        await self.owner.work()
        if self.crashes == "before saving":
            await self.owner._dispatcher.settled()
        else:
            await self.owner.save_snapshots(everything=True)
        if self.take_over:
            self.owner = await self.bench.owner()
            await self.owner._dispatcher.settled()

    async def copy(self):
        """The chain's head, and the engine's state there."""
        records = [
            Record.decode(line) for batch in await self.bench.read("records") for line in batch.value.splitlines()
        ]
        head = max(records, key=lambda record: record.seq).hash
        await self.tell(COPY, reply="copy", hash=head)
        return head, (await self.bench.read("replies"))[-1].value

    async def latest(self, kind):
        return {record.key.decode(): record.value for record in await self.bench.read(kind)}

    async def asked(self):
        request = (await self.latest("archive")).get(f"wanted/{self.bench.session.uid}")
        return request and orjson.loads(request)[1]

    async def answer(self, offset, snapshot):
        registration = encode_registration(ArchivedSession(**dict(self.bench.session), past=Past()), {}).decode()
        await self.tell(RETURN, offset=offset, registration=registration, snapshot=base64.b64encode(snapshot).decode())


@pytest.mark.parametrize("crashes", [None, "before saving", "after saving"])
async def test_no_entry_is_lost_or_doubled_as_a_session_leaves_and_returns(bench, crashes):
    steps, uid = Steps(bench, await bench.owner(), crashes), bench.session.uid
    await steps.run("a")
    head, stale = await steps.copy()
    await steps.run("b")  # it arrives as the session is leaving, and so the session stays
    await steps.tell(RELEASE, hash=head)
    assert uid not in await steps.latest("sessions")

    head, snapshot = await steps.copy()
    await steps.tell(RELEASE, hash=head)
    assert (await steps.latest("sessions"))[uid] is None and not steps.owner.sessions.live
    await steps.run("c")
    await steps.run("d")
    await steps.answer(await steps.asked() - 1, stale)  # to some earlier request
    assert await bench.ran() == list("ab")

    await steps.answer(await steps.asked(), snapshot)
    await steps.run("e")
    assert await bench.ran() == list("abcde")
    assert not await steps.asked() and (await steps.latest("sessions"))[uid]


async def test_a_released_session_leaves_no_snapshot_and_an_unknown_one_holds_no_input(bench):
    steps = Steps(bench, await bench.owner(), "after saving")
    await steps.run("a")
    await steps.tell(RELEASE, hash=(await steps.copy())[0])
    await steps.owner.fire_deadlines(1, 0)
    await steps.run("b")
    assert steps.owner.marker.resume == await steps.asked()

    await steps.tell(RETURN, offset=await steps.asked())
    assert steps.owner.marker.resume == steps.owner.feed.expected and not await steps.asked()
    assert bench.session.uid not in await bench.snapshot_keys() and await bench.ran() == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize(("kept", "crashes"), [(0, None), (1, None), (0, "after saving"), (1, "before saving")])
async def test_the_chain_does_not_fork_when_kafka_loses_a_return(bench, monkeypatch, kept, crashes):
    """The records of what Kafka lost come from an owner whose input was never written. `kept` entries were."""
    steps = Steps(bench, await bench.owner(), None)
    await steps.run("a")
    head, snapshot = await steps.copy()
    await steps.tell(RELEASE, hash=head)
    await steps.settle()
    feed = steps.owner.feed

    async def only_deliver(*entries):
        steps.owner.deliver(feed.expected, b"\n".join(entry.encode() for entry in entries), feed.bookmark.newest_ms)

    steps.crashes, steps.take_over = "before saving", False
    if kept:
        await steps.run("b")
    start = feed.expected
    with monkeypatch.context() as patch:
        patch.setattr(bench, "write", only_deliver)
        if not kept:
            await steps.run("b")
        await steps.answer(await steps.asked(), snapshot)
        await steps.run("c")
    assert await bench.ran() == list("abc")

    async def find(self, bookmarks):
        return {bench.tp: start} if bench.tp in bookmarks else {}

    with monkeypatch.context() as patch:
        patch.setattr(Losses, "find", find)
        steps = Steps(bench, await bench.owner(), crashes)
    await steps.run("d")
    await steps.answer(await steps.asked(), snapshot)
    await steps.owner.save_snapshots(everything=True)
    assert await bench.ran() == list("abcd")
    assert await bench.snapshot_keys() == sorted(["@", bench.session.uid])
