"""A pool of worker processes that replay stored sessions, so that a replay cannot slow the event loop."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import suppress

import orjson

from haltline.model.errors import InvalidError, UnavailableError
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.replay.changes import Changes
from haltline.state.live import LiveState

_AT_ONCE = 2
_LONGEST_SECONDS = 600
_IDLE_SECONDS = 300
_PAGE = 2000


class Replayers:
    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._idle: dict[Process, asyncio.TimerHandle] = {}

    async def run(self, live: LiveState, session: Session | None, changes: Changes, **options: object) -> bytes:
        """The result as JSON, which is passed on unparsed. Without a session, this only checks the changes.

        `options` are `every_event`, `brief` for a backtest's line, or `test` for a rule test in place of a replay.
        """
        async with self._slots:
            worker = await self._take()
            try:
                async with asyncio.timeout(_LONGEST_SECONDS):
                    word, body = await _exchange(worker, _job(live, session, changes, options))
            except BaseException as error:
                with suppress(ProcessLookupError):
                    worker.kill()
                if isinstance(error, TimeoutError):
                    hint = "replay its export with `haltline replay FILE`"
                    raise UnavailableError(f"the replay took more than {_LONGEST_SECONDS} s; {hint}") from None
                if isinstance(error, ConnectionError | asyncio.IncompleteReadError):
                    raise UnavailableError("the replay's process ended early; the API's log has the cause") from None
                raise
            self._idle[worker] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, worker)
        if word == b"invalid":
            raise InvalidError(body.decode())
        return body

    async def _take(self) -> Process:
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.returncode is None:
                return worker
        command = (sys.executable, "-P", "-m", "haltline.replay.worker")
        return await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE)

    def _retire(self, worker: Process) -> None:
        del self._idle[worker]
        assert worker.stdin
        worker.stdin.close()


async def _exchange(worker: Process, job: AsyncIterator[bytes]) -> tuple[bytes, bytes]:
    assert worker.stdin
    assert worker.stdout
    async for lines in job:
        if worker.stdin.is_closing():
            raise ConnectionResetError
        worker.stdin.write(lines)
        await worker.stdin.drain()
    word, length = (await worker.stdout.readuntil(b"\n")).split()
    return word, await worker.stdout.readexactly(int(length))


async def _job(
    live: LiveState, session: Session | None, changes: Changes, options: dict[str, object]
) -> AsyncIterator[bytes]:
    config, now = live.runtime.config, now_us()
    job = {
        "session": session and session.public(),  # so the worker never holds a credential's secret
        "changes": changes.model_dump(include=set(Changes.model_fields)),
        "current": config.bundle.model_dump(),
        "now": now,
        **options,
    }
    try:
        yield b"job " + orjson.dumps(job) + b"\n"
    except orjson.JSONEncodeError as error:
        raise InvalidError(f"the rules, policy or runbook cannot be read: {error}") from None
    after, more, sent = 0, True, set[str]()
    while session and more:
        records, more = await live.store.page(session, after, _PAGE)
        for version in {record.config for record in records} - sent:
            sent.add(version)
            if config.knows(version):
                yield b"bundle " + config.bundle_of(version).model_dump_json().encode() + b"\n"
        yield b"".join(b"record " + record.encode() + b"\n" for record in records)
        # A session that is still writing could otherwise keep its replay going for ever.
        more = more and bool(records) and records[-1].received_us <= now
        after = records[-1].seq if records else after
    yield b"end\n"
