"""The real machine against a simulated clock and orchestrator, so that five minutes take a millisecond."""

import heapq
import itertools
from collections import defaultdict, deque

from haltline.model.bundle import Bundle
from haltline.model.times import SECOND
from haltline.respond.runbooks.definitions import Runbooks
from haltline.respond.runbooks.jobs import CallResult
from haltline.respond.runbooks.machine import RESTARTED, Context, advance, wake_at
from haltline.respond.runbooks.response_state import ResponseState
from tests.respond.runbooks import cases

START = 1_800_000_000 * SECOND
SHIPPED = Runbooks.compile(Bundle())
_LATENCY, _TIMEOUT = SECOND // 200, 4 * SECOND


class Simulation:
    """`script[action, target]` holds the next replies to requests, and `always` the one after those:

    `ok`, `slow` (takes 3 s), `lie`, `error`, `lost` (acts, then errs), `hang`, `unsupported`, `refused`,
    or a number, which is a 429 with that Retry-After.
    """

    def __init__(self, runbook=None, crash_before=(), pins=None, **session):
        self.session = cases.make_session("1", **session)
        self.state = ResponseState(session=self.session)
        self.runbooks = Runbooks.compile(Bundle(runbooks={"own.yml": runbook})) if runbook else SHIPPED
        self.paused = self.budget_spent = False
        self.now = START
        self.script, self.always = defaultdict(deque), {}
        self.done_at = {}
        """By action and target."""
        self.pins, self.checks = pins or {}, {}
        """What look-ups (by slot) and checks (by target) say instead of the truth."""
        self.sent = []
        """Each request's time in seconds, action, target and key."""
        self.transitions = 0
        self._crash_before = set(crash_before)
        self._pending, self._order = [], itertools.count()
        self.tell(cases.verdict(self.session, "registered", START))

    @property
    def incident(self):
        return self.state.incident

    @property
    def states(self):
        return self.incident.state, self.incident.session_state

    @property
    def steps(self):
        return [(step.action, step.target, step.status) for step in self.incident.steps]

    @property
    def requests(self):
        return [(action, target) for _, action, target, _ in self.sent]

    @property
    def pages(self):
        return [message.page for message in self.state.outbox if message.page]

    def times(self, action, target=None):
        return [at for at, verb, ref, _ in self.sent if verb == action and target in (None, ref)]

    def keys(self, action, target=None):
        return {key for _, verb, ref, key in self.sent if verb == action and target in (None, ref)}

    def kill(self, **fields):
        return self.tell(cases.finding(self.session, self._later(), **fields))

    def order(self, name, **detail):
        return self.tell(cases.order(self.session, name, self._later(), **detail))

    def hear(self, kind):
        return self.tell(cases.verdict(self.session, kind, self._later()))

    def tell(self, incoming):
        """One transition. A crash loses its commands and every answer on its way; requests that had left still act."""
        self.transitions += 1
        commands = advance(self.state, incoming, self.now, Context(self.runbooks, self.paused, self.budget_spent))
        if self.transitions in self._crash_before:
            self.crash()
        else:
            for command in commands:
                delay, answer = self._call(command)
                heapq.heappush(self._pending, (self.now + delay, next(self._order), answer))
        return incoming

    def crash(self, down_for=0):
        self.state, self._pending = ResponseState.model_validate_json(self.state.encode()), []
        self.now += down_for * SECOND
        self.tell(RESTARTED)

    def run(self, seconds=400):
        end = self.now + int(seconds * SECOND)
        for _ in range(100_000):
            wake, answered = wake_at(self.state), self._pending[0][0] if self._pending else None
            assert wake is None or self.state.busy, "the executor would evict a state that still has work"
            if (due := min((at for at in (wake, answered) if at is not None), default=end + 1)) > end:
                self.now = end
                return self
            self.now = max(self.now, due)
            self.tell(heapq.heappop(self._pending)[2] if due == answered else None)
        raise AssertionError("the machine spins")

    def _later(self):
        self.now += 1
        return self.now

    def _call(self, command):
        if command.kind == "look_up":
            pin = self.pins.get(command.job, {"state": "seen"})
            return _LATENCY, CallResult(command, "pending") if pin is None else CallResult(command, "done", data=pin)
        job = self.state.job(command.job)
        step = (job.action, job.target)
        if command.kind == "check":
            outcome = "done" if self.done_at.get(step, self.now + 1) <= self.now else "pending"
            outcome = self.checks.get(job.target, outcome)
            return _LATENCY, CallResult(command, outcome, f"says {outcome}", {"read": outcome})
        self.sent.append(((self.now - START) / SECOND, *step, job.key))
        reply = self.script[step].popleft() if self.script[step] else self.always.get(step, "ok")
        if reply in ("ok", "slow", "lost"):
            self.done_at.setdefault(step, self.now + (3 * SECOND if reply == "slow" else _LATENCY))
        if reply in ("ok", "slow", "lie"):
            return _LATENCY, CallResult(command, "accepted")
        if reply in ("unsupported", "refused"):
            return _LATENCY, CallResult(command, reply, f"it is {reply}")
        retry_after = None if isinstance(reply, str) else reply
        return _TIMEOUT if reply == "hang" else _LATENCY, CallResult(
            command, "later", str(reply), retry_after=retry_after
        )
