"""Driving the machine for the sessions of some tenants: its clock, its calls, and the order of its writes.

For each session: the case is stored, then its requests are sent, then its changes are announced. Nothing waits for
another session, and no request waits for an announcement.
"""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol

import structlog

from haltline.model.incidents import Incident
from haltline.model.response_policy import KillBudget
from haltline.model.sessions import Session
from haltline.model.times import SECOND, now_us
from haltline.model.verdicts import Verdict
from haltline.respond.runbooks.definitions import Runbooks
from haltline.respond.runbooks.jobs import CallResult, DriverCall
from haltline.respond.runbooks.machine import RESTARTED, Context, Input, NameTaken, advance, wake_at
from haltline.respond.runbooks.response_state import Message, ResponseState, name_of

log = structlog.get_logger()


class Ports(Protocol):
    """What a desk needs from outside. `store` and `announce` wait out an outage, and return only on success."""

    def runbooks(self) -> Runbooks: ...
    def kill_budget(self) -> KillBudget: ...
    def paused(self, session: Session) -> bool: ...
    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]: ...
    async def call(self, case: ResponseState, command: DriverCall) -> CallResult: ...
    async def store(self, uid: str, case: bytes | None) -> None: ...
    async def announce(self, session: Session, incident: Incident | None, news: bool, outbox: list[Message]) -> None:
        """`news` says whether this revision of the incident is yet to be announced."""


@dataclass
class _Open:
    """A case with work in hand. The others are kept only as their stored bytes."""

    case: ResponseState
    requests: list[DriverCall] = field(default_factory=list)
    """Waiting for their intent to be stored."""
    takers: list[asyncio.Future[None]] = field(default_factory=list)
    unannounced: list[tuple[Incident | None, list[Message]]] = field(default_factory=list)
    timer: asyncio.TimerHandle | None = None
    changed: bool = False
    writing: bool = False
    announcing: bool = False
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class Executor:
    def __init__(self, surroundings: Ports) -> None:
        self._out = surroundings
        self._stored: dict[str, bytes] = {}
        self._open: dict[str, _Open] = {}
        self._charges: dict[str, list[int]] = defaultdict(list)
        self._name_holders: dict[str, tuple[int, str]] = {}
        self._unstored: set[asyncio.Future[None]] = set()
        self._erasures: set[asyncio.Task[None]] = set()
        self._forgotten: dict[str, None] = {}

    @classmethod
    async def open(cls, surroundings: Ports, stored: dict[str, bytes]) -> "Executor":
        """Take up `stored` cases, by uid, where they stood."""
        desk = cls(surroundings)
        for number, (uid, encoded) in enumerate(stored.items(), 1):
            desk._load(uid, encoded)
            if number % 200 == 0:  # other partitions' kills, and the group's heartbeat, must go on
                await asyncio.sleep(0)
        for opened in list(desk._open.values()):
            desk._advance(opened, RESTARTED)
        return desk

    def take(self, verdict: Verdict) -> None:
        """Act on `verdict`. It is safe from a crash only once a later `stored()` has returned."""
        session = verdict.session
        if not session.registered or session.uid in self._forgotten:
            return
        if verdict.kind == "registered" and self._knows(earlier := self._claim_name(session)):
            self._take(self._reopen(earlier), NameTaken(session))
        if not self._knows(session.uid):
            bare = session.model_copy(update={"canaries": [], "allowed_hosts": [], "implied_hosts": []})
            self._open[session.uid] = _Open(ResponseState(session=bare))
        self._take(self._reopen(session.uid), verdict)

    def forget(self, uid: str) -> None:
        """Drop the session, with whatever is under way for it."""
        self._forgotten[uid] = None
        if len(self._forgotten) > 10_000:  # only verdicts that were already on their way can still come
            del self._forgotten[next(iter(self._forgotten))]
        if self._knows(uid):
            name = _sandbox_name(self._reopen(uid).case.session)
            if name and self._name_holders.get(name, (0, ""))[1] == uid:
                del self._name_holders[name]
            self._stored.pop(uid, None)
            _stop(self._open.pop(uid))
        erasure = self._out.spawn(self._out.store(uid, None))
        self._erasures.add(erasure)
        erasure.add_done_callback(self._erasures.discard)

    async def stored(self) -> None:
        """Wait until all that was taken before this call is stored."""
        if waiting := self._unstored | self._erasures:
            await asyncio.wait(waiting)

    def close(self) -> None:
        """Stop at once. Whoever takes over carries on from what is stored."""
        for opened in self._open.values():
            _stop(opened)
        for erasure in self._erasures:
            erasure.cancel()
        self._open.clear()

    def _load(self, uid: str, encoded: bytes) -> None:
        try:
            case = ResponseState.model_validate_json(encoded)
        except ValueError:
            log.error("skipped an unreadable case", session=uid)
            return
        self._stored[uid] = encoded
        self._charges[case.session.tenant] += case.charges
        if case.registered:
            self._claim_name(case.session)
        if case.busy or case.unannounced:
            self._open[uid] = _Open(case)

    def _knows(self, uid: str) -> bool:
        return uid in self._open or uid in self._stored

    def _reopen(self, uid: str) -> _Open:
        if uid not in self._open:
            self._open[uid] = _Open(ResponseState.model_validate_json(self._stored[uid]))
        return self._open[uid]

    def _claim_name(self, session: Session) -> str:
        """Note that `session` registered its sandbox's name. Return the uid of the earlier holder, if any."""
        if (name := _sandbox_name(session)) is None:
            return ""
        started, uid = self._name_holders.get(name, (-1, ""))
        if session.started < started or uid == session.uid:
            return ""
        self._name_holders[name] = (session.started, session.uid)
        return uid

    def _take(self, opened: _Open, happening: Input) -> None:
        taken = asyncio.get_running_loop().create_future()
        self._unstored.add(taken)
        taken.add_done_callback(self._unstored.discard)
        opened.takers.append(taken)
        self._advance(opened, happening)

    def _advance(self, opened: _Open, happening: Input) -> None:
        case, now = opened.case, now_us()
        self._write_soon(opened)
        charged = len(case.charges)
        try:
            commands = advance(case, happening, now, self._context(case.session, happening, now))
        except Exception as error:  # it would come again after a restart, and take every session's switch with it
            log.exception("the runbook machine failed", session=case.session.uid)
            case.say(
                "fault", now, page=f"The responder failed with {type(error).__name__}: check this session by hand."
            )
            return
        self._charges[case.session.tenant] += case.charges[charged:]
        for command in commands:
            if command.kind == "request":
                opened.requests.append(command)
            else:
                self._spawn(opened, self._call(opened, command))
        if opened.timer:
            opened.timer.cancel()
        due = wake_at(case)
        opened.timer = None
        if due is not None:
            # At least a millisecond, because the loop's clock is coarser than ours.
            delay = max((due - now) / SECOND, 0.001)
            opened.timer = asyncio.get_running_loop().call_later(delay, self._wake, opened)

    def _wake(self, opened: _Open) -> None:
        async def wake() -> None:  # a task, because the loop would only log what a timer raises
            self._advance(opened, None)

        self._spawn(opened, wake())

    def _context(self, session: Session, happening: Input, now: int) -> Context:
        if not isinstance(happening, Verdict):
            return Context(self._out.runbooks())
        budget = self._out.kill_budget()
        charges = self._charges[session.tenant]
        charges[:] = [at for at in charges if at > now - budget.per * SECOND]
        return Context(self._out.runbooks(), self._out.paused(session), len(charges) >= budget.kills)

    async def _call(self, opened: _Open, command: DriverCall) -> None:
        job = opened.case.job(command.job)
        if command.kind == "request" and not (job and job.running):  # called off while its intent was being stored
            self._advance(opened, CallResult(command, "later"))
        else:
            self._advance(opened, await self._out.call(opened.case, command))

    def _write_soon(self, opened: _Open) -> None:
        opened.changed = True
        if not opened.writing:
            opened.writing = True
            self._spawn(opened, self._write(opened))

    async def _write(self, opened: _Open) -> None:
        case = opened.case
        uid = case.session.uid
        while opened.changed:
            encoded, opened.changed = case.encode(), False
            requests, takers, snapshot = opened.requests, list(opened.takers), (case.incident, list(case.outbox))
            opened.requests = []
            if encoded != self._stored.get(uid):
                await self._out.store(uid, encoded)
                self._stored[uid] = encoded
            for command in requests:
                self._spawn(opened, self._call(opened, command))
            del opened.takers[: len(takers)]
            for taken in takers:
                taken.set_result(None)
            self._announce_soon(opened, *snapshot)
        opened.writing = False
        self._announce_soon(opened, case.incident, list(case.outbox))
        if not case.busy and not opened.announcing:
            _stop(opened)  # what is left are calls whose answers no longer matter
            del self._open[uid]

    def _announce_soon(self, opened: _Open, incident: Incident | None, outbox: list[Message]) -> None:
        """`incident` and `outbox` have been stored."""
        snapshot = (incident, outbox)
        if (outbox or (incident and incident.revision > opened.case.announced)) and snapshot not in opened.unannounced:
            opened.unannounced.append(snapshot)
            if not opened.announcing:
                opened.announcing = True
                self._spawn(opened, self._announce(opened))

    async def _announce(self, opened: _Open) -> None:
        case = opened.case
        while opened.unannounced:
            incident, outbox = opened.unannounced[0]
            news = incident is not None and incident.revision > case.announced
            await self._out.announce(case.session, incident, news, [each for each in outbox if each in case.outbox])
            case.announced = max(case.announced, incident.revision if incident else 0)
            case.outbox = [message for message in case.outbox if message not in outbox]
            del opened.unannounced[0]
        opened.announcing = False
        self._write_soon(opened)

    def _spawn(self, opened: _Open, work: Coroutine[Any, Any, None]) -> None:
        task = self._out.spawn(work)
        opened.tasks.add(task)
        task.add_done_callback(opened.tasks.discard)


def _sandbox_name(session: Session) -> str | None:
    """Within a tenant, so that nobody can shield another's sandbox by registering its name."""
    return repr((session.tenant, name_of(session.sandbox))) if session.sandbox else None


def _stop(opened: _Open) -> None:
    if opened.timer:
        opened.timer.cancel()
    for task in opened.tasks:
        if task is not asyncio.current_task():
            task.cancel()
    for taken in opened.takers:
        taken.cancel()
