"""Walking a runbook: turning each instruction into jobs, and deciding when the next may begin."""

from urllib.parse import urlsplit

from haltline.model.times import SECOND
from haltline.respond.runbooks.definitions import HOLD, ON_CREDENTIALS, ON_SANDBOX, Instruction
from haltline.respond.runbooks.jobs import LOOK_UP_WAIT, Job
from haltline.respond.runbooks.response_state import SANDBOX, ResponseState, TargetLookup, via

NO_SANDBOX = "no sandbox is registered"


def walk(state: ResponseState, now: int) -> None:
    """Begin every step that no earlier step holds up."""
    while _may_go_on(state, now):
        if not state.plan:
            state.latest, state.go_on_at = [], None
            return
        instruction = state.plan.pop(0)
        jobs = expand(state, instruction, now)
        for job in jobs:
            if job.action == "notify":
                state.say(job.id, now, page=instruction.message or "")
                job.finish("verified", "queued for the notifier", now)
            else:
                begin(state, job, now)
        state.jobs += jobs
        inherit(state)
        state.latest = [job.id for job in jobs]
        wait_from(state, instruction, now)


def inherit(state: ResponseState) -> None:
    for job in state.jobs if state.inherited else ():
        if earlier := state.inherited.pop(job.name, None):
            job.inherit(earlier)


def wait_from(state: ResponseState, instruction: Instruction, now: int) -> None:
    state.go_on_at = now + int(instruction.go_on_after * SECOND) if instruction.go_on_after else None


def expand(state: ResponseState, instruction: Instruction, now: int) -> list[Job]:
    """One job for each target of `instruction`, none of them begun."""
    action = instruction.action
    holding = state.held or (state.incident and state.incident.runbook == HOLD)
    if action in ("freeze", "isolate") and state.verified("freeze") and (holding or action == "freeze"):
        return []
    number = sum(job.action == action for job in state.jobs)
    slots = list(state.credentials()) if action in ON_CREDENTIALS else [SANDBOX if action in ON_SANDBOX else ""]
    return [make_job(state, instruction, slot, f"{state.round}/{action}/{number}/{slot}", now) for slot in slots]


def make_job(state: ResponseState, instruction: Instruction, slot: str, job_id: str, now: int) -> Job:
    target = state.targets().get(slot)
    return Job(
        id=job_id,
        key=state.digest(job_id),
        instruction=instruction,
        slot=slot,
        action=instruction.action,
        # Only a webhook's host, because its path may be a secret.
        target=target.ref if target else urlsplit(instruction.url or "").hostname or "",
        via=via(target) if target else "",
        requested_at=now,
    )


def begin(state: ResponseState, job: Job, now: int, *, approved: bool = False) -> None:
    """Start `job`, unless it must be skipped or needs a person."""
    if job.action == "approval":
        job.ask(job.instruction.message or "Go on with the runbook?", now)
    elif reason := reason_to_skip(state, job):
        job.finish("skipped", reason, now)
    elif not approved and (question := _question(state, job)):
        job.ask(question, now)
    else:
        job.start(now)
        for revocation in state.revocations:
            if revocation is not job and revocation.slot == job.slot and revocation.open:
                revocation.finish("skipped", "the incident took it over", now)
        if job.slot and job.slot not in state.pins and not (job.slot == SANDBOX and state.successor):
            search = state.searches.setdefault(job.slot, TargetLookup(since=now))
            search.next_at = None if search.next_at is None else now
            job.request_at = now + LOOK_UP_WAIT


def reason_to_skip(state: ResponseState, job: Job) -> str | None:
    successor = state.successor
    if job.slot == SANDBOX:
        if state.session.sandbox is None:
            return NO_SANDBOX
        if successor and not _has_identity(state, job):
            return f"its sandbox had gone: session {successor.id} has since registered the name {job.target}"
        if job.action != "terminate" and state.verified("terminate"):
            return "the sandbox has been terminated"
    elif successor and job.slot in successor.slots:
        return f"session {successor.id} has since registered it"
    elif any(other.slot == job.slot and other.status == "verified" for other in state.revocations):
        return "it was revoked when the session ended"
    return None


def _question(state: ResponseState, job: Job) -> str | None:
    if job.action not in ON_CREDENTIALS:
        return None
    if state.credentials()[job.slot].shared:
        return f"{job.action.capitalize()} {job.target}? It is shared, so others who use it will lose access."
    if state.replaced and not state.successor and not _has_identity(state, job):
        return (
            f"{job.action.capitalize()} {job.target}? Another sandbox has taken this one's name, and may be using it."
        )
    return None


def _has_identity(state: ResponseState, job: Job) -> bool:
    """Whether the driver can tell this target from a later one. A webhook need not report more than a state."""
    pin = state.pins.get(job.slot)
    return pin is not None and (job.via != "webhook" or "instance" in pin)


def _may_go_on(state: ResponseState, now: int) -> bool:
    latest = [job for job in state.jobs if job.id in state.latest]
    if state.go_on_at is not None and now >= state.go_on_at:
        for job in latest:
            if job.action == "approval" and job.status != "verified":
                job.finish("skipped", "nobody objected in time", now)
        return True
    # A shared credential that waits for a person holds up nothing else.
    return not any(job.status != "verified" if job.action == "approval" else job.running for job in latest)
