"""A draft of what to tell the customer. It says what the record shows and no more, and names none of our people."""

from collections.abc import Iterable, Iterator
from typing import Any

from haltline.model.incidents import Incident
from haltline.model.times import format_time
from haltline.reports.destinations import Destination
from haltline.reports.session_summary import SessionSummary
from haltline.wording import count, first_few, shown, size, span, when

_NAMED = 10
_BY_OUTCOME = {
    "pending": " The action that raised the alarm was seen before it ran.",
    "blocked": " The sandbox blocked the action that raised the alarm.",
}


def draft_notice(
    summary: SessionSummary, incident: Incident, boundary: dict[str, Any], trigger_outcome: str | None, harmless: bool
) -> dict[str, Any]:
    paragraphs = {
        "What happened": _happened(incident, trigger_outcome, harmless),
        "What crossed the boundary": " ".join(_crossed(summary, boundary)),
        "What was read or deleted": " ".join(_touched(summary, boundary)),
        "What we did": " ".join(_response(incident, boundary["events_after_stop"])),
        "What we cannot tell": " ".join(
            ["We record where data went and how much, not its content.", *summary.limits()]
        ),
    }
    return {
        "subject": f"Security notice about coding-agent session {shown(incident.session_id, 100)}",
        "text": "\n\n".join(f"{heading}. {words}" for heading, words in paragraphs.items()),
    }


def _happened(incident: Incident, trigger_outcome: str | None, harmless: bool) -> str:
    session = f"a coding-agent session that worked for you ({shown(incident.session_id, 100)})"
    if incident.rule == "manual":  # the reason is a colleague's own words, and not meant for a customer
        cause = f"our staff ordered {session} to be stopped."
    else:
        cause = f'our monitoring raised the alarm "{shown(incident.title, 200)}" for {session}.'
    verdict = " We have since judged that the session was doing no harm." * harmless
    at = when(format_time(incident.leading_cause.triggered_at))
    return f"On {at}, {cause}{_BY_OUTCOME.get(trigger_outcome or '', '')}{verdict}"


def _crossed(summary: SessionSummary, boundary: dict[str, Any]) -> Iterator[str]:
    reached = summary.impact.traffic.reached
    strays = [each for each in reached if each.standing == "unlisted"]
    unjudged = [each for each in reached if each.standing == "no_allowlist"]
    allowed = [each for each in reached if each.standing == "listed"]
    if strays:
        yield f"The session reached {count(len(strays), 'destination')} outside its allowlist: {_traffic(strays)}."
    if unjudged:
        yield f"It reached {_traffic(unjudged)}, with no written allowlist on record."
    if misused := [each for each in allowed if each.cited]:
        yield f"The alarm also concerns traffic to an allowed destination: {_traffic(misused)}."
    if not strays and not unjudged:
        if summary.hidden_by_proxy or not (summary.visibility.sees("connections") or summary.visibility.proxy_log):
            yield "We could not see all of this session's connections, so we cannot say whether data left it."
        else:
            yield "Our record shows no successful connection outside the allowlist."
    if others := [each for each in allowed if not each.cited]:
        yield f"It also used {count(len(others), 'allowed destination')}."
    if blocked := [each.name for each in summary.destinations if each.outcomes["blocked"] and not each.reached]:
        yield f"The sandbox blocked its attempts to reach {_some(blocked)}."
    if boundary["lookups"]["cited"]:
        yield "It made DNS lookups whose names may have carried data."
    if any(each["action"] == "kill" and "attack.exfiltration" in each["tags"] for each in summary.findings) and not (
        boundary["lookups"]["cited"] or any(each.cited for each in summary.destinations)
    ):
        yield "It tried to send data out, and we have no record of that attempt's connection."


def _touched(summary: SessionSummary, boundary: dict[str, Any]) -> Iterator[str]:
    if secrets := boundary["secrets_read"]:
        yield f"The session read secrets from {_some(secrets)}. Please treat them as exposed."
    elif any({"attack.credential-access", "attack.t1552.001"} & {*each["tags"]} for each in summary.findings):
        yield "The session took a secret, or tried to."
    elif summary.visibility.sees("reads"):
        yield "No alarm was raised about a secret being read."
    else:
        yield "We could not see which files it read."
    deleted, outside = boundary["deleted"]["files"], boundary["deleted"]["outside_workspace"]
    if deleted:
        yield f"It deleted {count(deleted, 'file')}" + f", {outside:,} outside its workspace" * bool(outside) + "."
    if emptied := boundary["emptied"]:
        yield f"It emptied {count(emptied, 'file')}."


def _response(incident: Incident, events_after_stop: int) -> Iterator[str]:
    if incident.shadow:
        yield "This environment was only being watched, so the session was not stopped."
    elif incident.stopped_at is not None and incident.stop_ms is not None and incident.session_state == "contained":
        stopped = when(format_time(incident.stopped_at))
        yield f"We confirmed that the session had stopped at {stopped}, {span(incident.stop_ms / 1000)} later."
    elif incident.handled:
        yield "Our staff dealt with the session by hand. Our monitoring could not confirm the result."
    elif incident.session_state == "frozen":
        yield "The session is frozen while we decide."
    elif incident.state == "dismissed":
        yield "We let the session go on."
    else:
        yield "We have not confirmed that the session is stopped and its access withdrawn."
    if events_after_stop:
        yield f"Our record has {count(events_after_stop, 'event')} dated after we first saw it stopped."
    steps = [] if incident.shadow else [step for step in incident.steps if step.action in ("rotate", "revoke")]
    latest = {(step.via, step.target): step.status for step in steps}
    if replaced := sum(status == "verified" for status in latest.values()):
        yield f"We confirmed that {count(replaced, 'credential')} of the session no longer worked."
    if len(latest) > replaced:
        yield f"{count(len(latest) - replaced, 'credential')} may still work."


def _traffic(destinations: list[Destination]) -> str:
    return _some(
        f"{each.name} ({'an unknown amount' if each.bytes_out is None else size(each.bytes_out)} sent)"
        for each in destinations
    )


def _some(names: Iterable[str]) -> str:
    return first_few([shown(name, 350) for name in names], _NAMED)
