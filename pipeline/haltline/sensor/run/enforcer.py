"""Decides whether a stopped call runs, and records what became of it.

A call that runs is one event. One that is refused is one event too, with the outcome `blocked`. One that is held is a
`pending` event, and later a `done` or `blocked` one that `resolves` it.
"""

import time

from haltline.bounded import remember
from haltline.detect.core import Ruleset
from haltline.detect.gate import subject, unattended_refusal
from haltline.ingest.hook_replies import APPROVAL_SECONDS
from haltline.model.events import Event
from haltline.model.findings import Finding
from haltline.model.times import now_us
from haltline.sensor.run.calls import NotYet, RefusedError, Syscall
from haltline.sensor.run.holds import HeldCall
from haltline.sensor.run.installs import Installs
from haltline.sensor.run.judging import LocalJudge
from haltline.sensor.run.messages import Messages
from haltline.sensor.run.outbox import Outbox

OUTAGE_SECONDS = 2
"""How long the server may fail to answer before it counts as away."""
_MAX_REFUSED_SCOPES = 1000
_WHY_REFUSED = {
    "deny": "a person refused it",
    "expired": "nobody allowed it in time",
    "offline": "it needs a person, and the server is away",
}


class Enforcer:
    def __init__(self, judge: LocalJudge, outbox: Outbox, messages: Messages) -> None:
        self.judge = judge
        self.installs = Installs(outbox)
        self.kill: Finding | None = None
        """The latest kill that the runner itself found."""
        self._outbox = outbox
        self._messages = messages
        self._holds: dict[int, list[HeldCall]] = {}
        """By the id of the call."""
        self._open_scopes: dict[tuple[object, ...], HeldCall] = {}
        self._refused_scopes: dict[tuple[object, ...], str] = {}
        self._behind: dict[int, tuple[object, ...]] = {}
        """By the id of a call, the scope whose open question it waits for."""

    def load(self, rules: Ruleset) -> None:
        """Any thread may call this."""
        self.judge.load(rules)
        self._outbox.notify()

    def admit(self) -> None:
        """Raise `NotYet` while no call that would be reported may run."""
        outbox = self._outbox
        if outbox.halted or (outbox.full and not self.judge.shadow):
            raise NotYet

    def check(self, call: Syscall, event: Event) -> None:
        """Return if the call may run. Otherwise raise `NotYet` or `RefusedError`."""
        self.admit()
        if self.judge.shadow or self._released(call, event):
            return
        if finding := self.judge.objection(event, time_us := now_us()):
            self._object(call, event, finding, time_us)

    def record(self, call: Syscall, event: Event) -> None:
        """The call, which has passed `check`, runs now."""
        if event["type"] == "file":
            self.installs.notice_file(event)
        if not self.record_if_held(call, event):
            self.report(event | {"gated": True})

    def record_routine(self, event: Event, time_us: int) -> None:
        """Record a call that has run with no `check`, because no rule can match it."""
        event["gated"] = True
        self.installs.notice_file(event)
        if self.judge.observe_routine(event, time_us):
            self._outbox.emit(event, time_us)
        else:
            self.report(event, time_us)

    def record_if_held(self, call: Syscall, event: Event) -> bool:
        """For a call whose usual event comes after the fact. Return whether it was held."""
        if call.id not in self._holds:
            return False
        shown = subject(event)
        holds = [hold for hold in self._holds[call.id] if _key(hold.event)[:2] == _key(event)[:2]]
        for hold in holds:
            if not hold.resolved:
                if hold.approved:
                    grant = {"type": "approval", "decision": "allow", "approval_id": hold.approval_id}
                    self.judge.grant(grant | {"subject": shown, "rule": hold.finding.rule})
                self.report(event | self._resolve(hold))
        return bool(holds)

    def execute(self, call: Syscall, event: Event) -> None:
        """`check` and `record` for an execution, which the rule core may see only once."""
        self.admit()
        if self._released(call, event):
            self.record_if_held(call, event)
            return
        if finding := self.judge.objection(event, time_us := now_us()):
            self._object(call, event, finding, time_us)
        self._outbox.emit(event | {"gated": True}, time_us)

    def report(self, event: Event, time_us: int | None = None) -> None:
        """Record what has happened, or can no longer be stopped. It can still draw a kill."""
        if self._outbox.full and self.judge.shadow:
            self._outbox.miss()
            return
        findings = self.judge.observe(event, time_us := time_us or now_us()).findings
        self._outbox.emit(event, time_us)
        for finding in findings:
            if finding.action == "kill" and finding.count == 1 and not finding.shadow:
                self._halt(finding)

    def refuse_tool(self, event: Event) -> Finding | None:
        """The denial or kill that an agent's hook should report. A question is left to the call that follows."""
        finding = self.judge.objection_to_tool(event, time_us := now_us())
        if finding is None or finding.action == "ask" or not (finding := self.judge.objection(event, time_us)):
            return None
        self._outbox.emit(event | {"gated": True, "outcome": "blocked"}, time_us)
        if finding.action == "kill":
            self._halt(finding)
        return finding

    def lets_unread_call_run(self, call: Syscall, why: str) -> bool:
        """What cannot be judged or kept is refused, except in shadow mode. Either way the record shows a gap."""
        self._outbox.miss()
        if not self.judge.shadow:
            self._messages.unreadable(call.tid, call.name, why)
        return self.judge.shadow

    def miss(self) -> None:
        self._outbox.miss()

    def is_waiting(self, call: Syscall) -> bool:
        """Whether trying this call again would be of no use yet."""
        if self._behind.get(call.id) in self._open_scopes:
            return True
        holds = self._holds.get(call.id)
        return bool(holds) and holds is not None and self._is_undecided(call, holds[-1])

    def forget(self, call: Syscall) -> None:
        """A call that had to wait is over. If the record does not say that it ran, it did not."""
        self._behind.pop(call.id, None)
        for hold in self._holds.pop(call.id, ()):
            if not hold.resolved:
                self._outbox.emit(hold.event | self._resolve(hold) | {"outcome": "blocked"})

    def _object(self, call: Syscall, event: Event, finding: Finding, time_us: int) -> None:
        """Returns only where `when_offline` lets the call run."""
        if finding.action == "ask" and self.judge.session.unattended:
            reason = unattended_refusal(finding, self.judge.session)
            finding = finding.model_copy(update={"action": "deny", "reason": reason})
        scope = self._scope(event, finding) if finding.action == "ask" else None
        why = self._refused_scopes.get(scope) if scope else None
        if finding.action == "ask" and not why and self._outbox.away_for(OUTAGE_SECONDS):
            if self.judge.environment.when_offline == "allow":
                self._messages.allowed_offline(finding)
                return
            why = _WHY_REFUSED["offline"]
        if finding.action == "deny" or why:
            self._outbox.emit(event | {"gated": True, "outcome": "blocked"}, time_us)
            self._messages.refused(call.tid, finding, why)
            raise RefusedError
        if scope in self._open_scopes:
            self._behind[call.id] = scope
            raise NotYet
        hold = HeldCall(event, finding, scope)
        self._holds.setdefault(call.id, []).append(hold)
        question = hold if finding.action == "ask" else None
        hold.event_id = self._outbox.emit(event | {"gated": True, "outcome": "pending"}, time_us, question)
        if scope:
            self._open_scopes[scope] = hold
        if finding.action == "kill":
            hold.decision = "allow"  # should the halt be lifted, by a dismissal or a pause
            self._halt(finding)
        raise NotYet

    def _released(self, call: Syscall, event: Event) -> bool:
        """Whether the call was held for this very event, and may now run. A path can lead elsewhere by now."""
        if call.id not in self._holds:
            return False
        hold = next((hold for hold in reversed(self._holds[call.id]) if _key(hold.event) == _key(event)), None)
        if hold is None:
            return False
        if hold.decision is None:
            raise NotYet
        if hold.decision == "allow":
            return True
        why = _WHY_REFUSED[hold.decision]
        if hold.scope and hold.decision != "offline":
            remember(self._refused_scopes, hold.scope, why, _MAX_REFUSED_SCOPES)
        if not hold.resolved:
            self._outbox.emit(event | self._resolve(hold) | {"outcome": "blocked"})
        self._messages.refused(call.tid, hold.finding, why)
        raise RefusedError

    def _is_undecided(self, call: Syscall, hold: HeldCall) -> bool:
        """A question that people can see waits until it expires, so that losing the server is no way round them."""
        if hold.decision:
            return False
        if hold.approval_id and not hold.announced:
            hold.announced = True
            self._messages.held(call.tid, hold.finding, hold.approval_id)
        if not hold.approval_id and self._outbox.away_for(OUTAGE_SECONDS):
            hold.decision = "allow" if self.judge.environment.when_offline == "allow" else "offline"
            if hold.decision == "allow":
                self._messages.allowed_offline(hold.finding)
        elif time.monotonic() - hold.since > self._patience(hold):
            hold.decision = "expired"
        return hold.decision is None

    def _patience(self, hold: HeldCall) -> float:
        """An agent runs the tool if its hook takes too long."""
        seconds = self.judge.rules.policy.approvals.expire_after + OUTAGE_SECONDS
        return min(seconds, APPROVAL_SECONDS) if "tool" in hold.event else seconds

    def _resolve(self, hold: HeldCall) -> Event:
        """Close the hold. Return the fields of the event that says how it ended."""
        hold.resolved = True
        if hold.scope:
            self._open_scopes.pop(hold.scope, None)
        if hold.announced:
            self._messages.answered()
        approval = {"approval_id": hold.approval_id} if hold.approval_id else {}
        return {"gated": True, "resolves": hold.event_id, **approval}

    def _scope(self, event: Event, finding: Finding) -> tuple[object, ...] | None:
        """An answer about a file or a host covers the rest of the process tree. One about a command covers only it."""
        if event["type"] == "command" or not (tree := self.judge.tree_of(event)):
            return None
        return tree, finding.rule, event.get("query") or event.get("ip")

    def _halt(self, finding: Finding) -> None:
        self.kill = finding
        self._outbox.halt()


def _key(event: Event) -> tuple[object, ...]:
    """One call can be asked about its target, about its size, and about a file that cannot be kept."""
    return subject(event), "bytes_out" in event, "not_kept" in event
