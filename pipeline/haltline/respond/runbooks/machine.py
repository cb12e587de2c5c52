"""The runbook machine: a session's response state and one input go in, and the calls to make come out.

It has no clock and does no I/O, so the responder, a replay and a test all walk the same steps. The caller must:

1. call `advance` for every verdict and answer, with `RESTARTED` after loading a state, and with `None` at `wake_at`;
2. store the state before it sends a `request`, unless reading the verdict again is sure to lead to the same one;
3. pass on the outbox and each new revision of the incident, once they are stored.

Verdicts may come any number of times. Every id and key is derived from the state, never drawn at random.
"""

from dataclasses import dataclass
from typing import Any, Final, Literal

from haltline.model.casework import Change, Update
from haltline.model.findings import Finding
from haltline.model.incidents import CAUSE_FIELDS, MANUAL, Cause, Decision, Incident
from haltline.model.sessions import Session
from haltline.model.times import SECOND
from haltline.model.verdicts import Verdict
from haltline.respond.runbooks import casework
from haltline.respond.runbooks.definitions import FREEZE, HOLD, ON_CREDENTIALS, Instruction, Runbook, Runbooks
from haltline.respond.runbooks.jobs import CallResult, DriverCall, Job
from haltline.respond.runbooks.orders import Done, Order, exception_terms, objection
from haltline.respond.runbooks.plan import begin, expand, inherit, make_job, reason_to_skip, wait_from, walk
from haltline.respond.runbooks.response_state import (
    EARLIER_STOP,
    SANDBOX,
    ResponseState,
    Successor,
    TargetLookup,
    name_of,
)
from haltline.respond.runbooks.status import incident_fields

RESTARTED: Final = "restarted"

_SEARCH_FOR = 600 * SECOND
_QUIET = 2 * SECOND
_DOUBT_FOR = 30 * SECOND
_MOST_REOPENINGS = 3
_FREEZE_MAY_LAND_FOR = 10 * SECOND
_MOST_REMEMBERED = 100
_MOST_CAUSES = 30  # the incident is stored whole. The session's log has every one.

_KEPT = ("opened_at", "revision", "decisions", "checklist", "owner", "updates")
"""What a new response leaves as it is."""

_RESUME = Instruction(action="resume")
_REVOKE = Instruction(action="revoke")


@dataclass(frozen=True)
class Context:
    runbooks: Runbooks
    paused: bool = False
    budget_spent: bool = False
    replayed: bool = False
    """The verdict may have been acted on before a crash, when there was no pause yet or the budget was larger."""


@dataclass(frozen=True)
class NameTaken:
    """A later session has registered this one's sandbox name."""

    by: Session


Input = Verdict | CallResult | NameTaken | Literal["restarted"] | None


def advance(state: ResponseState, incoming: Input, now: int, context: Context) -> list[DriverCall]:
    """Change `state` in place, and return the calls to make now."""
    transition = _Transition(state, now, context)
    if isinstance(incoming, Verdict):
        transition.on_verdict(incoming)
    elif isinstance(incoming, CallResult):
        transition.on_result(incoming)
    elif isinstance(incoming, NameTaken):
        transition.give_up_name(incoming.by)
    elif incoming == RESTARTED:
        transition.restart()
    return transition.finish()


def wake_at(state: ResponseState) -> int | None:
    """When `advance` next has something to do unprompted."""
    times = [job.wake_at() for job in (*state.jobs, *state.revocations)]
    times += [search.next_at for search in state.searches.values()]
    times.append(state.go_on_at)
    return min((time for time in times if time is not None), default=None)


def _is_another_cause(incident: Incident, finding: Finding, received: int) -> bool:
    """Whether a session that has not been stopped has done something new, which needs a judgement of its own."""
    if incident.stopped_at or incident.state == "containing" or finding.shadow != incident.shadow:
        return False
    standing = {cause.rule for cause in incident.causes if not cause.dismissed}
    return bool(incident.handled) or (received > incident.causes[-1].triggered_at and finding.rule not in standing)


def _bounded(causes: list[Cause], leading: Cause) -> list[Cause]:
    return [cause for cause in causes if cause.number in (1, leading.number) or cause in causes[-_MOST_CAUSES:]]


class _Transition:
    def __init__(self, state: ResponseState, now: int, context: Context) -> None:
        self.state, self.now, self.context = state, now, context
        self.before = state.incident
        self.must_announce = False

    # What happened

    def on_verdict(self, verdict: Verdict) -> None:
        state = self.state
        if not state.session.registered:
            return
        state.exposure = list(dict.fromkeys(state.exposure + verdict.exposure))[:_MOST_REMEMBERED]
        if verdict.kind == "registered" and not state.registered:
            state.registered = True
            state.searches |= {
                slot: TargetLookup(since=self.now)
                for slot in state.targets()
                if slot not in state.pins | state.searches
            }
        elif verdict.kind == "finding" and verdict.finding and verdict.finding.action == "kill":
            runbook = self.context.runbooks.for_finding(verdict.finding, verdict.session)
            self._on_finding(verdict.finding, runbook, verdict.received)
        elif verdict.kind == "activity":
            self._on_activity(verdict.received)
        elif verdict.kind == "ended":
            state.ended = True
        elif verdict.kind == "order":
            order = Order.model_validate(verdict.detail)
            if self._is_new(verdict.id) and (order.lapses is None or self.now < order.lapses):
                self._obey(order, verdict.received)
            if order.done and self._is_new(f"{verdict.id}/{order.done.revision}"):
                self._take_over(order.done)

    def on_result(self, answer: CallResult) -> None:
        if answer.to.kind == "look_up":
            self._on_look_up(answer)
        elif job := self.state.job(answer.to.job):
            job.on_result(answer, self.now)
            self.state.replaced |= job.slot == SANDBOX and answer.outcome == "replaced"

    def give_up_name(self, later: Session) -> None:
        state = self.state
        if later.id == state.session.id:  # a repeat of this registration, which lost the race between two APIs
            return
        theirs = {name_of(credential) for credential in later.credentials}
        slots = {slot for slot, credential in state.credentials().items() if name_of(credential) in theirs}
        state.successor = Successor(
            id=later.id, slots=sorted(slots.union(state.successor.slots if state.successor else ()))
        )
        state.searches.pop(SANDBOX, None)  # it would find the other's

    def restart(self) -> None:
        for job in (*self.state.jobs, *self.state.revocations):
            job.restart(self.now)
            if job.id in self.state.latest and job.running and self.state.dismissed_at is None:
                wait_from(self.state, job.instruction, self.now)  # its request may never have left

    def _on_look_up(self, answer: CallResult) -> None:
        state, slot = self.state, answer.to.job
        if (search := state.searches.get(slot)) is None:
            return
        if answer.outcome == "done":
            state.pins[slot] = answer.data
            if slot == EARLIER_STOP:
                state.charges.append(self.now)
        age = self.now - search.since
        if answer.outcome in ("pending", "later") and age < _SEARCH_FOR:
            search.next_at = self.now + min(max(age // 2, SECOND // 2), 30 * SECOND)
        else:
            del state.searches[slot]
        for job in (*state.jobs, *state.revocations):
            if job.slot == slot and job.request_at is not None and job.attempts == job.earlier_attempts:
                job.request_at = self.now

    def _on_finding(self, finding: Finding, runbook: Runbook, received: int) -> None:
        state, incident = self.state, self.state.incident
        # A higher count only sums up repeats, which may well date from before a dismissal or the end of a pause.
        new = finding.count == 1 and received > max(state.finding_at, state.dismissed_at or 0)
        if incident is None:
            begins = True
        elif incident.shadow:
            begins = not finding.shadow
        elif finding.shadow or incident.stopped_at is not None:
            begins = False
        elif state.dismissed_at is not None:
            begins = new
        elif incident.handled:
            if new := new and received > incident.handled.at:
                page = f"The incident was closed as handled by hand, but the session has acted again: {finding.title}."
                state.say(f"cause/{incident.causes[-1].number}", self.now, page=page)
            begins = new and not self.context.paused
        elif incident.runbook == HOLD and not state.held and not state.last("terminate"):
            # Stronger evidence does not wait for the person. The same event may have brought both findings.
            stronger = runbook.name != HOLD and finding.count == 1 and received >= state.finding_at
            begins = stronger and not self.context.paused
        else:
            begins = new and state.held == "pause" and not self.context.paused
        about = finding.model_dump(include=CAUSE_FIELDS | {"shadow"}) | {"finding_id": finding.id}
        if not begins:
            if incident and new and _is_another_cause(incident, finding, received):
                causes = [*incident.causes, self._cause(received, **about)]
                self._note(causes=_bounded(causes, incident.leading_cause), handled=None)
            # The engine closes the gate at every such finding, and only an announcement from us opens it again.
            self.must_announce = not finding.shadow and incident is not None and incident.session_state is None
            state.finding_at = max(state.finding_at, received) if state.held == "pause" else state.finding_at
            return
        state.finding_at = received
        steps = self._open(runbook, self._cause(received, **about))
        if finding.shadow:
            state.jobs = [job for instruction in steps for job in expand(state, instruction, self.now)]
            for job in state.jobs:
                job.finish("skipped", reason_to_skip(state, job) or "shadow: this would have run", self.now)
        elif self.context.paused:
            state.held, state.held_plan = "pause", steps
        elif not state.targets() or runbook.name == HOLD:  # nothing is destroyed unasked, so the budget is not drawn on
            state.plan = steps
        elif self.context.budget_spent:
            state.held, state.held_plan, state.plan = "budget", steps, list(FREEZE)
        else:
            state.plan = steps
            state.charges.append(self.now)
        if state.held and self.context.replayed and SANDBOX in state.pins:
            state.searches[EARLIER_STOP] = TargetLookup(since=self.now)

    def _on_activity(self, received: int) -> None:
        """Events that happened after the stop: either they were late, or the orchestrator was wrong."""
        state, incident, terminate = self.state, self.state.incident, self.state.last("terminate")
        if not incident or not terminate or state.dismissed_at is not None or received <= state.activity_at:
            return
        state.activity_at = received
        if terminate.open and terminate.doubted:
            terminate.doubt(self.now, _QUIET, _DOUBT_FOR)
        elif terminate.status == "verified":
            self._note(reopened=incident.reopened + 1)
            if incident.reopened + 1 >= _MOST_REOPENINGS:
                terminate.finish("failed", "it is reported stopped, but events keep arriving", self.now)
            else:
                terminate.doubt(self.now, _QUIET, _DOUBT_FOR)
                page = "Events happened after the stop was confirmed. Something may have survived."
                state.say(f"reopened/{incident.reopened}", self.now, page=page)

    # What people order

    def _is_new(self, order_id: str) -> bool:
        if is_new := order_id not in self.state.orders:
            self.state.orders = [*self.state.orders[1 - _MOST_REMEMBERED :], order_id]
        return is_new

    def _take_over(self, done: Done) -> None:
        """Put on record, with their own times, the steps of a kill that was carried out while Kafka was away."""
        state, incident = self.state, self.state.incident
        if incident is None or incident.reopened:  # its proof has been put in doubt since
            return
        state.inherited = {job.name: job for job in done.jobs}
        inherit(state)
        self._note(opened_at=min(incident.opened_at, done.opened_at), closed_at=done.closed_at or incident.closed_at)

    def _obey(self, order: Order, received: int) -> None:
        state, incident = self.state, self.state.incident
        if objection(order.order, incident):
            return
        if order.change:
            self._change(order.change, order.by, received)
            return
        decision = Decision(id=state.orders[-1], order=order.order, by=order.by, reason=order.reason, at=received)
        called_off = not (state.held or state.plan or state.last("terminate"))
        left_alone = incident is None or incident.shadow or state.dismissed_at is not None or called_off
        if order.order == "kill" and left_alone and not state.verified("terminate"):
            runbook = self.context.runbooks.choose(MANUAL, state.session.environment)
            reason = order.reason or "No reason given"
            cause = self._cause(received, rule=MANUAL, title="Manual kill", reason=reason, by=order.by)
            state.plan = self._open(runbook, cause)
        elif order.order == "dismiss":
            self._dismiss(order, received)
        elif order.order == "close":
            self._close(decision)
        if order.order in ("kill", "approve"):
            self._approve(order)
        if order.order in ("kill", "retry"):
            self._retry(order)
        assert state.incident
        self._note(decisions=[*state.incident.decisions[1 - _MOST_REMEMBERED :], decision])

    def _change(self, change: Change, by: str, received: int) -> None:
        state, incident = self.state, self.state.incident
        assert incident
        if casework.problem_with(change, incident):
            return
        fields, summary = casework.apply(change, incident, by, received)
        update = Update(id=state.orders[-1], by=by, at=received, summary=summary, revision=incident.revision + 1)
        self._note(**fields, updates=[*incident.updates, update])
        event = change.model_dump(exclude_none=True) | {"incident_id": incident.id, "by": by, "summary": summary}
        state.say(update.id, self.now, event=event)

    def _close(self, decision: Decision) -> None:
        """Call off whatever waits. The session stays as it is, and refused."""
        state = self.state
        if state.dismissed_at is None:
            state.held, state.held_plan, state.plan, state.latest, state.go_on_at = None, [], [], [], None
            for job in state.jobs:
                if job.open:
                    job.finish("skipped", f"closed by {decision.by}", self.now)
        self._note(handled=decision)
        self._note(**incident_fields(state))
        tasks = casework.checklist(state, self.now)
        self._note(
            checklist=[each if each.done_at else casework.finished(each, decision.by, self.now) for each in tasks]
        )

    def _approve(self, order: Order) -> None:
        state = self.state
        if state.held:
            state.held, state.plan, state.held_plan, state.latest = None, state.held_plan, [], []
        if order.order == "kill":  # it answers every question but those about credentials that others use
            state.plan = [instruction for instruction in state.plan if instruction.action != "approval"]
        for job in state.jobs:
            if job.action == "approval" and (job.question or job.status == "failed"):
                job.finish("verified", f"approved by {order.by}", self.now)
            elif job.question and order.order == "approve":
                begin(state, job, self.now, approved=True)

    def _retry(self, order: Order) -> None:
        state = self.state
        if order.force:
            state.successor = None
        for job in state.jobs:
            essential = job.action in ("terminate", "resume") or (order.force and job.action in ON_CREDENTIALS)
            if not (job.status == "failed" or (job.status == "skipped" and essential)):
                continue
            if (state.dismissed_at is not None) != (job.action == "resume"):
                continue
            if job.accepted_at is not None:
                job.renew_key()
            begin(state, job, self.now, approved=job.attempts > 0)

    def _dismiss(self, order: Order, received: int) -> None:
        state, now = self.state, self.now
        asked = [job for job in state.jobs if job.question]
        for job in asked:
            job.finish("skipped", f"refused by {order.by}", now)
        if asked and all(job.action in ON_CREDENTIALS for job in asked):
            return  # that refuses a credential's rotation, and leaves the rest standing
        state.dismissed_at, state.held, state.held_plan, state.plan = received, None, [], []
        # A freeze that is on its way must land before the resume, or the session would stay frozen unseen.
        holds = [job for job in state.jobs if job.action in ("freeze", "isolate")]
        state.latest, state.go_on_at = [job.id for job in holds], now + _FREEZE_MAY_LAND_FOR
        for job in state.jobs:
            if job.open and not (job in holds and (job.accepted_at or job.requesting)):
                job.finish("skipped", f"dismissed by {order.by}", now)
        if any(job.attempts and not job.unsupported for job in holds):
            state.plan = [_RESUME]
        assert state.incident
        causes = [cause.model_copy(update={"dismissed": True}) for cause in state.incident.causes]
        self._note(causes=causes, handled=None)
        if state.incident.rule != MANUAL:
            reason = order.reason or f"incident {state.incident.id} was dismissed by {order.by}"
            self._note(exception=exception_terms(order.by, now, reason))

    # What follows from it

    def finish(self) -> list[DriverCall]:
        state = self.state
        commands = self._run_jobs()
        for slot, search in state.searches.items():
            if search.next_at is not None and self.now >= search.next_at:
                search.next_at = None
                commands.append(DriverCall("look_up", slot))
        for job in (*state.jobs, *state.revocations):
            self._report(job)
        if state.incident:
            self._update_incident()
        return commands

    def _run_jobs(self) -> list[DriverCall]:
        state, now = self.state, self.now
        for job in (*state.jobs, *state.revocations):
            if job.open and job.slot and (reason := reason_to_skip(state, job)):
                job.finish("skipped", reason, now)
            job.expire(now)
        walk(state, now)
        if resume := state.last("resume"):
            for job in state.jobs:
                if job.open and job is not resume:
                    job.finish("skipped", "the incident was dismissed", now)
        if state.ended:
            self._revoke()
        return [command for job in (*state.jobs, *state.revocations) for command in job.due(now)]

    def _revoke(self) -> None:
        """A normal end revokes what no incident is holding, rotating or has rotated."""
        state = self.state
        if state.held == "budget" or (state.dismissed_at is None and state.plan):
            return
        taken = {job.slot for job in state.revocations}
        taken |= {job.slot for job in state.jobs if job.open or job.status == "verified"}
        for slot, credential in state.credentials().items():
            if slot not in taken and not credential.shared:
                job = make_job(state, _REVOKE, slot, f"end/{slot}", self.now)
                begin(state, job, self.now)
                state.revocations.append(job)

    def _report(self, job: Job) -> None:
        """Queue the page or log entry that a job needs once it has finished."""
        if job.open or job.reported:
            return
        job.reported = True
        name, at_end = f"{job.id}/{job.finished_at}", job in self.state.revocations
        if at_end:
            self.state.say(f"{name}/log", self.now, event={"type": "revocation", **job.step().model_dump(mode="json")})
        if job.status == "failed":
            what = f"{job.action} {job.target}".strip() + (" at the session's end" if at_end else "")
            self.state.say(name, self.now, page=f"Could not confirm {what}: {job.detail}.", failed=job.action)

    def _update_incident(self) -> None:
        state = self.state
        self._note(**incident_fields(state))
        tasks = casework.checklist(state, self.now)
        self._note(checklist=tasks, tasks=[task.text for task in tasks if task.done_at is None])
        incident, before = state.incident, self.before
        assert incident
        terminate = state.last("terminate")
        if terminate and terminate.status == "verified" and not terminate.doubted:
            self._note(stopped_at=terminate.finished_at)
        over = incident.state in ("contained", "failed", "dismissed") and not any(job.running for job in state.jobs)
        self._note(closed_at=(incident.closed_at or self.now) if over else None)
        if state.incident == before and not self.must_announce:
            return
        self._note(revision=incident.revision + 1, updated_at=self.now)
        if incident.question and incident.state != "containing":
            state.say(f"{state.round}/{incident.question}", self.now, page=f"{incident.summary} {incident.question}")
        newly_failed = (
            incident.state == "failed" and not incident.handled and (before is None or before.state != "failed")
        )
        if newly_failed and all(job.status != "failed" for job in state.jobs):  # a failed step has paged by itself
            state.say(f"failed/{incident.revision}", self.now, page=incident.summary)

    def _cause(self, triggered_at: int, **about: Any) -> Cause:
        incident = self.state.incident
        return Cause(number=incident.causes[-1].number + 1 if incident else 1, triggered_at=triggered_at, **about)

    def _open(self, runbook: Runbook, cause: Cause) -> list[Instruction]:
        """Begin a response to `cause`, in a new incident or the existing one. Return the steps of its runbook."""
        state, session, earlier = self.state, self.state.session, self.state.incident
        # A sandbox that is being held is still frozen, and a dismissal must know to resume it.
        holds = [job for job in state.jobs if job.action in ("freeze", "isolate") and job.attempts]
        kept = holds if state.dismissed_at is None else []
        leading, causes = cause, [cause]
        history: dict[str, Any] = {"opened_at": self.now}
        if earlier:
            *before, last = earlier.causes
            steps = [job.step() for job in state.jobs if job not in kept]
            causes = [*before, last.model_copy(update={"steps": steps}), cause]
            leading = earlier.leading_cause if cause.rule == MANUAL != earlier.rule else cause
            history = {name: getattr(earlier, name) for name in _KEPT}
        state.incident = Incident(
            id=f"inc-{state.digest('incident')[:16]}",
            session_id=session.id,
            **session.model_dump(include={"uid", "tenant", "region", "environment", "agent", "approved_by"}),
            correlation_id=session.correlation_id,
            **leading.model_dump(include=CAUSE_FIELDS),
            causes=_bounded(causes, leading),
            shadow=cause.shadow,
            runbook=runbook.name,
            triggered_at=cause.triggered_at,
            updated_at=self.now,
            **history,
        )
        state.round += 1
        state.jobs, state.plan, state.latest, state.held_plan, state.inherited = kept, [], [], [], {}
        state.held = state.dismissed_at = state.go_on_at = None
        return list(runbook.steps)

    def _note(self, **fields: Any) -> None:
        """Revisions are replaced and never changed, so that one can be passed on while the next is made."""
        assert self.state.incident
        self.state.incident = self.state.incident.model_copy(update=fields)
