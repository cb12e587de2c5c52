"""The orders that make sense for a session now, and what each will do, for the console, the CLI and Slack."""

import hashlib
from collections.abc import Iterator, Sequence

from haltline.model.incidents import MANUAL, Choice, Incident
from haltline.model.sessions import Session
from haltline.respond.runbooks.definitions import ON_CREDENTIALS, Runbooks
from haltline.respond.runbooks.jobs import WAITS
from haltline.respond.runbooks.orders import objection, retried_steps
from haltline.respond.runbooks.status import name_steps
from haltline.wording import count, first_few

_NAMED = 5
_FINAL = "This cannot be undone."
_ON_SANDBOX = {"freeze": "freezes", "snapshot": "takes a snapshot of", "terminate": "terminates"}


def choices(session: Session, incident: Incident | None, runbooks: Runbooks, *, ended: bool = False) -> list[Choice]:
    offered = list(_about_incident(session, incident, ended)) if incident else []
    if session.registered and (effect := _kill(session, incident, runbooks)):
        offered.append(("kill", "Kill", "The session has ended. " * ended + effect))
    seen = f"{incident.causes[-1].number}/{incident.question}" if incident else ""
    return [
        Choice(
            order=order, label=label, effect=effect, etag=hashlib.sha256(f"{seen}/{effect}".encode()).hexdigest()[:16]
        )
        for order, label, effect in offered
    ]


def _about_incident(session: Session, incident: Incident, ended: bool) -> Iterator[tuple[str, str, str]]:
    asking = [step for step in incident.steps if step.detail == WAITS]
    only_credentials = bool(asking) and all(step.action in ON_CREDENTIALS for step in asking)
    if only_credentials:
        verb, names = asking[0].action, first_few([step.target for step in asking], _NAMED)
        yield "approve", f"Approve and {verb}", f"{verb.capitalize()}s {names}. Whoever else uses it loses access."
        yield "dismiss", f"Do not {verb}", f"Leaves {names} working, and adds a task to replace it by hand."
    elif incident.question:
        planned = list(incident.planned)
        now = planned[: planned.index("approval")] if "approval" in planned else planned
        kills = "terminate" in now and session.sandbox and not _is_stopped(incident)
        effect = _running(session, now) + " The runbook then asks again." * (now != planned)
        yield "approve", "Approve and terminate" if kills else "Approve", effect
    if steps := retried_steps(incident):
        yield "retry", "Retry", f"Tries again: {name_steps(steps)}."
    if not only_credentials and not objection("dismiss", incident):
        yield "dismiss", *_dismissal(incident, ended)
    if not objection("close", incident):
        yield "close", "Close as handled by hand", _closing(incident)


def _kill(session: Session, incident: Incident | None, runbooks: Runbooks) -> str | None:
    """`None` where a kill would change nothing."""
    if incident and (_is_stopped(incident) or (incident.state == "containing" and not incident.question)):
        return None
    tried = incident is not None and any(step.action == "terminate" for step in incident.steps)
    if incident is None or incident.causes[-1].dismissed or incident.shadow or not (tried or incident.planned):
        return _running(session, [step.action for step in runbooks.choose(MANUAL, session.environment).steps])
    if not tried:
        return _running(session, incident.planned)
    return f"Tries again: {name_steps(steps)}." if session.sandbox and (steps := retried_steps(incident)) else None


def _running(session: Session, actions: Sequence[str]) -> str:
    """What these steps of a runbook do to this session."""
    sandbox, said = session.sandbox, []
    own, shared = ([each.ref for each in session.credentials if each.shared == wanted] for wanted in (False, True))
    if "terminate" in actions:
        said.append("Kills the session." if sandbox else "Refuses whatever the session asks to do from now on.")
    if sandbox and (verbs := [_ON_SANDBOX[action] for action in actions if action in _ON_SANDBOX]):
        said.append(f"It {' and '.join(verbs)} sandbox {sandbox.ref}.")
    elif "terminate" in actions:
        said.append("It has no sandbox, so haltline cannot stop its processes: you must do that by hand.")
    verb = next((action for action in actions if action in ON_CREDENTIALS), None)
    if verb and own:
        said.append(f"It {verb}s {first_few(own, _NAMED)}.")
    if verb and shared:
        said.append(f"It asks before it {verb}s the shared {first_few(shared, _NAMED)}.")
    if "webhook" in actions:
        said.append("It calls the runbook's webhook.")
    if (sandbox and "terminate" in actions) or (verb and own):
        said.append(_FINAL)
    return " ".join(said) or "Goes on with the runbook."


def _dismissal(incident: Incident, ended: bool) -> tuple[str, str]:
    if _is_stopped(incident):
        label, said = "Dismiss", "The sandbox stays terminated."
    elif ended:
        label, said = "Dismiss", "The session has ended, and does not start again."
    elif incident.session_state is None:
        label, said = "Dismiss", "The session was not stopped, and is left alone."
    elif any(step.action in ("freeze", "isolate") and step.status == "verified" for step in incident.steps):
        label, said = "Resume", "The sandbox is resumed, and the session goes on."
    else:
        label, said = "Resume", "The session is no longer refused, and goes on if it is running."
    rotated = any(step.action in ON_CREDENTIALS and step.status == "verified" for step in incident.steps)
    drafts = " and drafts a policy exception" * (incident.rule != MANUAL and incident.verdict != "true_positive")
    to_replace = any(task.startswith("Replace") for task in incident.tasks)
    kept = " Its old credentials stay invalid." * rotated + " Tasks to replace secrets stay open." * to_replace
    return label, f"Dismisses the incident{drafts}. {said}{kept}"


def _closing(incident: Incident) -> str:
    tasks = f", and ticks off {count(len(incident.tasks), 'task')} in your name" * bool(incident.tasks)
    said = f"Records that you have dealt with this yourself{tasks}. haltline stops and rotates nothing more."
    if incident.is_settled or _is_stopped(incident):
        return said
    return f"{said} The session is refused whatever it asks, but is not called contained, since there is no proof."


def _is_stopped(incident: Incident) -> bool:
    verified = any(step.action == "terminate" and step.status == "verified" for step in incident.steps)
    return verified or incident.session_state == "contained"
