"""The runbook machine: a case and what just happened go in, and the calls to make come out.

It has no clock and does no I/O, so the responder, a replay and a test all walk the same steps. The caller must:

1. call `advance` for every verdict and answer, with `RESTARTED` after loading a case, and with `None` at `wake_at`;
2. store the case before it sends any `request`;
3. pass on the outbox and each new revision of the incident, once they are stored.

Verdicts may come any number of times. Every id and key is derived from the case, never drawn at random.
"""

from dataclasses import dataclass
from typing import Any, Final, Literal

from haltline.model.findings import Finding
from haltline.model.incidents import Decision, Incident
from haltline.model.sessions import Session
from haltline.model.times import SECOND, format_time
from haltline.model.verdicts import Verdict
from haltline.respond.runbooks.definitions import HOLD, MANUAL, ON_CREDENTIALS, Instruction, Runbook, Runbooks
from haltline.respond.runbooks.jobs import CallResult, DriverCall, Job
from haltline.respond.runbooks.orders import Order, objection
from haltline.respond.runbooks.plan import begin, expand, make_job, reason_to_skip, wait_from, walk
from haltline.respond.runbooks.response_state import SANDBOX, ResponseState, Search, Successor, name_of
from haltline.respond.runbooks.status import standing

RESTARTED: Final = "restarted"

_SEARCH_FOR = 600 * SECOND
_QUIET = 2 * SECOND
_DOUBT_FOR = 30 * SECOND
_MOST_REOPENINGS = 3
_FREEZE_MAY_LAND_FOR = 10 * SECOND
_EXCEPTION_LASTS = 7 * 86_400 * SECOND
_MOST_REMEMBERED = 100

_HOLD = [
    Instruction.model_validate({"action": a, "go_on_after": "2s", "optional": True}) for a in ("freeze", "isolate")
]
_RESUME = Instruction(action="resume")
_REVOKE = Instruction(action="revoke")


@dataclass(frozen=True)
class Context:
    runbooks: Runbooks
    paused: bool = False
    budget_spent: bool = False


@dataclass(frozen=True)
class NameTaken:
    """A later session has registered this one's sandbox name."""

    by: Session


Input = Verdict | CallResult | NameTaken | Literal["restarted"] | None


def advance(case: ResponseState, happening: Input, now: int, context: Context) -> list[DriverCall]:
    """Change `case` in place, and return the calls to make now."""
    turn = _Turn(case, now, context)
    if isinstance(happening, Verdict):
        turn.hear_verdict(happening)
    elif isinstance(happening, CallResult):
        turn.hear_answer(happening)
    elif isinstance(happening, NameTaken):
        turn.give_up_name(happening.by)
    elif happening == RESTARTED:
        turn.restart()
    return turn.finish()


def wake_at(case: ResponseState) -> int | None:
    """When `advance` next has something to do unprompted."""
    times = [job.wake_at() for job in (*case.jobs, *case.revocations)]
    times += [search.next_at for search in case.searches.values()]
    times.append(case.go_on_at)
    return min((time for time in times if time is not None), default=None)


class _Turn:
    def __init__(self, case: ResponseState, now: int, context: Context) -> None:
        self.case, self.now, self.context = case, now, context
        self.before = case.incident
        self.must_announce = False

    # What happened

    def hear_verdict(self, verdict: Verdict) -> None:
        case = self.case
        if not case.session.registered:
            return
        case.exposure = list(dict.fromkeys(case.exposure + verdict.exposure))[:_MOST_REMEMBERED]
        if verdict.kind == "registered" and not case.registered:
            case.registered = True
            case.searches |= {
                slot: Search(since=self.now) for slot in case.targets() if slot not in case.pins | case.searches
            }
        elif verdict.kind == "finding" and verdict.finding and verdict.finding.action == "kill":
            runbook = self.context.runbooks.for_finding(verdict.finding, verdict.session)
            self._hear_finding(verdict.finding, runbook, verdict.received)
        elif verdict.kind == "activity":
            self._hear_activity(verdict.received)
        elif verdict.kind == "ended":
            case.ended = True
        elif verdict.kind == "order" and verdict.id not in case.orders:
            case.orders = [*case.orders[1 - _MOST_REMEMBERED :], verdict.id]
            self._obey(Order.model_validate(verdict.detail), verdict.received)

    def hear_answer(self, answer: CallResult) -> None:
        if answer.to.kind == "look_up":
            self._hear_look_up(answer)
        elif job := self.case.job(answer.to.job):
            job.hear(answer, self.now)
            self.case.replaced |= job.slot == SANDBOX and answer.outcome == "replaced"

    def give_up_name(self, later: Session) -> None:
        case = self.case
        if later.id == case.session.id:  # a repeat of this registration, which lost the race between two APIs
            return
        theirs = {name_of(credential) for credential in later.credentials}
        slots = {slot for slot, credential in case.credentials().items() if name_of(credential) in theirs}
        case.successor = Successor(
            id=later.id, slots=sorted(slots.union(case.successor.slots if case.successor else ()))
        )
        case.searches.pop(SANDBOX, None)  # it would find the other's

    def restart(self) -> None:
        for job in (*self.case.jobs, *self.case.revocations):
            job.restart(self.now)
            if job.id in self.case.latest and job.running and self.case.dismissed_at is None:
                wait_from(self.case, job.instruction, self.now)  # its request may never have left

    def _hear_look_up(self, answer: CallResult) -> None:
        case, slot = self.case, answer.to.job
        if (search := case.searches.get(slot)) is None:
            return
        if answer.outcome == "done":
            case.pins[slot] = answer.data
        age = self.now - search.since
        if answer.outcome in ("pending", "later") and age < _SEARCH_FOR:
            search.next_at = self.now + min(max(age // 2, SECOND // 2), 30 * SECOND)
        else:
            del case.searches[slot]
        for job in (*case.jobs, *case.revocations):
            if job.slot == slot and job.request_at is not None and job.attempts == job.earlier_attempts:
                job.request_at = self.now

    def _hear_finding(self, finding: Finding, runbook: Runbook, received: int) -> None:
        case, incident = self.case, self.case.incident
        # A higher count only sums up repeats, which may well date from before a dismissal or the end of a pause.
        new = finding.count == 1 and received > max(case.finding_at, case.dismissed_at or 0)
        if incident is None:
            begins = True
        elif incident.shadow:
            begins = not finding.shadow
        elif finding.shadow or incident.stopped_at is not None:
            begins = False
        elif case.dismissed_at is not None:
            begins = new
        elif incident.runbook == HOLD and not case.held and not case.last("terminate"):
            # Stronger evidence does not wait for the person. The same event may have brought both findings.
            stronger = runbook.name != HOLD and finding.count == 1 and received >= case.finding_at
            begins = stronger and not self.context.paused
        else:
            begins = new and case.held == "pause" and not self.context.paused
        if not begins:
            # The engine closes the gate at every such finding, and only hearing from us opens it again.
            self.must_announce = not finding.shadow and incident is not None and incident.session_state is None
            case.finding_at = max(case.finding_at, received) if case.held == "pause" else case.finding_at
            return
        case.finding_at = received
        about = finding.model_dump(include={"rule", "title", "reason", "event_id", "evidence", "shadow"})
        steps = self._open(runbook, received, finding_id=finding.id, **about)
        if finding.shadow:
            case.jobs = [job for instruction in steps for job in expand(case, instruction, self.now)]
            for job in case.jobs:
                job.finish("skipped", reason_to_skip(case, job) or "shadow: this would have run", self.now)
        elif self.context.paused:
            case.held, case.held_plan = "pause", steps
        elif not case.targets() or runbook.name == HOLD:  # nothing is destroyed unasked, so the budget is not drawn on
            case.plan = steps
        elif self.context.budget_spent:
            case.held, case.held_plan, case.plan = "budget", steps, list(_HOLD)
        else:
            case.plan = steps
            case.charges.append(self.now)

    def _hear_activity(self, received: int) -> None:
        """Events that happened after the stop: either they were late, or the orchestrator was wrong."""
        case, incident, terminate = self.case, self.case.incident, self.case.last("terminate")
        if not incident or not terminate or case.dismissed_at is not None or received <= case.activity_at:
            return
        case.activity_at = received
        if terminate.open and terminate.doubted:
            terminate.doubt(self.now, _QUIET, _DOUBT_FOR)
        elif terminate.status == "verified":
            self._note(reopened=incident.reopened + 1)
            if incident.reopened + 1 >= _MOST_REOPENINGS:
                terminate.finish("failed", "it is reported stopped, but events keep arriving", self.now)
            else:
                terminate.doubt(self.now, _QUIET, _DOUBT_FOR)
                page = "Events happened after the stop was confirmed. Something may have survived."
                case.say(f"reopened/{incident.reopened}", self.now, page=page)

    # What people order

    def _obey(self, order: Order, received: int) -> None:
        case, incident = self.case, self.case.incident
        if objection(order.order, incident):
            return
        left_alone = incident is None or incident.shadow or case.dismissed_at is not None
        if order.order == "kill" and left_alone and not case.verified("terminate"):
            runbook = self.context.runbooks.choose(MANUAL, case.session.environment)
            reason = order.reason or "No reason given"
            case.plan = self._open(runbook, received, rule=MANUAL, title="Manual kill", reason=reason)
        elif order.order == "dismiss":
            self._dismiss(order, received)
        if order.order in ("kill", "approve"):
            self._approve(order)
        if order.order in ("kill", "retry"):
            self._retry(order)
        assert case.incident
        decision = Decision(id=case.orders[-1], order=order.order, by=order.by, reason=order.reason, at=received)
        self._note(decisions=[*case.incident.decisions[1 - _MOST_REMEMBERED :], decision])

    def _approve(self, order: Order) -> None:
        case = self.case
        if case.held:
            case.held, case.plan, case.held_plan, case.latest = None, case.held_plan, [], []
        if order.order == "kill":  # it answers every question but those about credentials that others use
            case.plan = [instruction for instruction in case.plan if instruction.action != "approval"]
        for job in case.jobs:
            if job.action == "approval" and (job.question or job.status == "failed"):
                job.finish("verified", f"approved by {order.by}", self.now)
            elif job.question and order.order == "approve":
                begin(case, job, self.now, approved=True)

    def _retry(self, order: Order) -> None:
        case = self.case
        if order.force:
            case.successor = None
        for job in case.jobs:
            essential = job.action in ("terminate", "resume") or (order.force and job.action in ON_CREDENTIALS)
            if not (job.status == "failed" or (job.status == "skipped" and essential)):
                continue
            if (case.dismissed_at is not None) != (job.action == "resume"):
                continue
            if job.action == "approval":
                job.ask(job.instruction.message or "Go on with the runbook?", self.now)
                continue
            if job.accepted_at is not None:
                job.renew_key()
            begin(case, job, self.now, approved=job.attempts > 0)

    def _dismiss(self, order: Order, received: int) -> None:
        case, now = self.case, self.now
        asked = [job for job in case.jobs if job.question]
        for job in asked:
            job.finish("skipped", f"refused by {order.by}", now)
        if asked and all(job.action in ON_CREDENTIALS for job in asked):
            return  # that refuses a credential's rotation, and leaves the rest standing
        case.dismissed_at, case.held, case.held_plan, case.plan = received, None, [], []
        # A freeze that is on its way must land before the resume, or the session would stay frozen unseen.
        holds = [job for job in case.jobs if job.action in ("freeze", "isolate")]
        case.latest, case.go_on_at = [job.id for job in holds], now + _FREEZE_MAY_LAND_FOR
        for job in case.jobs:
            if job.open and not (job in holds and (job.accepted_at or job.requesting)):
                job.finish("skipped", f"dismissed by {order.by}", now)
        if any(job.attempts and not job.unsupported for job in holds):
            case.plan = [_RESUME]
        assert case.incident
        if case.incident.rule != MANUAL:
            self._note(exception=self._draft_exception(order))

    def _draft_exception(self, order: Order) -> dict[str, Any]:
        """What the exception covers is drafted and proved by replay, when somebody asks for it."""
        incident = self.case.incident
        assert incident
        return {
            "owner": order.by,
            "expires": format_time(self.now + _EXCEPTION_LASTS),
            "reason": order.reason or f"incident {incident.id} was dismissed by {order.by}",
        }

    # What follows from it

    def finish(self) -> list[DriverCall]:
        case = self.case
        commands = self._run_jobs()
        for slot, search in case.searches.items():
            if search.next_at is not None and self.now >= search.next_at:
                search.next_at = None
                commands.append(DriverCall("look_up", slot))
        for job in (*case.jobs, *case.revocations):
            self._report(job)
        if case.incident:
            self._update_incident()
        return commands

    def _run_jobs(self) -> list[DriverCall]:
        case, now = self.case, self.now
        for job in (*case.jobs, *case.revocations):
            if job.open and job.slot and (reason := reason_to_skip(case, job)):
                job.finish("skipped", reason, now)
            job.expire(now)
        walk(case, now)
        if resume := case.last("resume"):
            for job in case.jobs:
                if job.open and job is not resume:
                    job.finish("skipped", "the incident was dismissed", now)
        if case.ended:
            self._revoke()
        return [command for job in (*case.jobs, *case.revocations) for command in job.due(now)]

    def _revoke(self) -> None:
        """A normal end revokes what no incident is holding, rotating or has rotated."""
        case = self.case
        if case.held == "budget" or (case.dismissed_at is None and case.plan):
            return
        taken = {job.slot for job in case.revocations}
        taken |= {job.slot for job in case.jobs if job.open or job.status == "verified"}
        for slot, credential in case.credentials().items():
            if slot not in taken and not credential.shared:
                job = make_job(case, _REVOKE, slot, f"end/{slot}", self.now)
                begin(case, job, self.now)
                case.revocations.append(job)

    def _report(self, job: Job) -> None:
        """Say what a job that has just finished calls for."""
        if job.open or job.reported:
            return
        job.reported = True
        name, at_end = f"{job.id}/{job.finished_at}", job in self.case.revocations
        if at_end:
            self.case.say(f"{name}/log", self.now, event={"type": "revocation", **job.step().model_dump(mode="json")})
        if job.status == "failed":
            what = f"{job.action} {job.target}".strip() + (" at the session's end" if at_end else "")
            self.case.say(name, self.now, page=f"Could not confirm {what}: {job.detail}.", failed=job.action)

    def _update_incident(self) -> None:
        case = self.case
        self._note(**standing(case))
        incident, before = case.incident, self.before
        assert incident
        terminate = case.last("terminate")
        if terminate and terminate.status == "verified" and not terminate.doubted:
            self._note(stopped_at=terminate.finished_at)
        over = incident.state in ("contained", "failed", "dismissed") and not any(job.running for job in case.jobs)
        self._note(closed_at=(incident.closed_at or self.now) if over else None)
        if case.incident == before and not self.must_announce:
            return
        self._note(revision=incident.revision + 1, updated_at=self.now)
        if incident.question and incident.state != "containing":
            case.say(f"{case.round}/{incident.question}", self.now, page=f"{incident.summary} {incident.question}")
        newly_failed = incident.state == "failed" and (before is None or before.state != "failed")
        if newly_failed and all(job.status != "failed" for job in case.jobs):  # a failed step has paged by itself
            case.say(f"failed/{incident.revision}", self.now, page=incident.summary)

    def _open(self, runbook: Runbook, triggered_at: int, **about: Any) -> list[Instruction]:
        """Open the incident, or begin the one that there is afresh. Return the steps of its runbook."""
        case, session, earlier = self.case, self.case.session, self.case.incident
        case.incident = Incident(
            id=f"inc-{case.digest('incident')[:16]}",
            session_id=session.id,
            **session.model_dump(include={"uid", "tenant", "region", "environment", "agent", "approved_by"}),
            correlation_id=session.correlation_id,
            **about,
            runbook=runbook.name,
            triggered_at=triggered_at,
            opened_at=earlier.opened_at if earlier else self.now,
            updated_at=self.now,
            revision=earlier.revision if earlier else 0,
            decisions=earlier.decisions if earlier else [],
        )
        case.round += 1
        # A sandbox that `hold` froze is still frozen, and a dismissal must know to resume it.
        holding = earlier is not None and earlier.runbook == HOLD and not earlier.shadow and case.dismissed_at is None
        case.jobs = [job for job in case.jobs if holding and job.action in ("freeze", "isolate") and job.attempts]
        case.plan, case.latest, case.held_plan = [], [], []
        case.held = case.dismissed_at = case.go_on_at = None
        return list(runbook.steps)

    def _note(self, **fields: Any) -> None:
        """Revisions are replaced and never changed, so that one can be passed on while the next is made."""
        assert self.case.incident
        self.case.incident = self.case.incident.model_copy(update=fields)
