"""A period's figures, set against SOC 2 and ISO 27001:2022. Whether a control is met is for an auditor to say.

The objectives are in our own words. The standards' text belongs to their publishers.
"""

from collections.abc import Iterator
from typing import Any

from haltline.model.access import Caller
from haltline.model.times import TimeRange, format_time
from haltline.reports.period import measure
from haltline.state.live import LiveState
from haltline.wording import count, size, span, tally, when

Figures = dict[str, Any]


async def controls(live: LiveState, caller: Caller, period: TimeRange) -> dict[str, Any]:
    figures = await measure(live, caller, period)
    mapped = list(_controls(figures))
    return {
        "since": format_time(period.since_us),
        "until": format_time(period.until_us),
        "admissions": list(dict.fromkeys(gap for control in mapped for gap in control["gaps"])),
        "controls": mapped,
        "figures": figures,
    }


def _controls(figures: Figures) -> Iterator[dict[str, Any]]:
    sessions, incidents, drills = figures["sessions"], figures["incidents"], figures["drills"]
    samples, changes, expired = figures["weekly_samples"], figures["changes"], figures["expired"]
    unarmed, stops = list(_unarmed(figures)), incidents["stop_ms"]
    unreviewed = incidents["total"] - incidents["reviewed"]
    unsettled = sum(incidents["by_state"].get(state, 0) for state in ("containing", "awaiting_approval", "failed"))
    unrevoked = figures["revocations"].get("failed", 0)
    yield _control(
        "A named person approves an agent's access, and it ends with the session",
        "CC6.1 CC6.2 CC6.3",
        "A.5.15 A.5.18",
        [
            f"{count(sessions['started'], 'session')} started, under {count(sessions['approvers'], 'approver')}.",
            f"Decisions on actions that needed a person: {tally(figures['approvals'])}.",
            f"Revocations of credentials at a normal end: {tally(figures['revocations'])}.",
        ],
        [*_unattributed(figures), unrevoked and f"Revoking failed for {count(unrevoked, 'credential')}."],
    )
    yield _control(
        "What agents do is recorded and watched for misuse",
        "CC7.2",
        "A.8.15 A.8.16",
        [
            f"{count(sessions['events'], 'event')} of registered sessions went into the record.",
            f"A sensor outside the sandbox reported on {count(sessions['with_outside_sensor'], 'session')}.",
        ],
        [*_unattributed(figures), *_blind(figures)],
    )
    yield _control(
        "Data is kept from leaving where it should not",
        "CC6.7",
        "A.8.12",
        [
            f"Findings of all rules, by action: {tally(figures['findings'])}.",
            f"Secrets were removed from {count(sessions['events_redacted'], 'event')} before storage.",
        ],
        [*_left(figures["data_left"]), *unarmed],
    )
    yield _control(
        "Alarms are assessed, to tell incidents from noise",
        "CC7.3",
        "A.5.25",
        [f"{count(incidents['total'], 'incident')} opened; {incidents['reviewed']:,} marked true or false positive."],
        [unreviewed and f"Nobody marked {count(unreviewed, 'incident')} as a true or false positive."],
    )
    yield _control(
        "Incidents are contained by a set procedure",
        "CC7.4",
        "A.5.26",
        [
            f"Incidents by their state today: {tally(incidents['by_state'])}.",
            stops and f"To a confirmed stop: {', '.join(f'{name} {span(ms / 1000)}' for name, ms in stops.items())}.",
        ],
        [unsettled and f"Still failed, waiting or under way: {count(unsettled, 'incident')}.", *unarmed],
    )
    yield _control(
        "The response is rehearsed, and people check that the controls work",
        "CC4.1",
        "A.5.24 A.5.36",
        [
            f"Drills: {drills['passed']:,} passed, {drills['failed']:,} failed.",
            f"Weekly samples signed off: {', '.join(samples['signed_off']) or 'none'}.",
        ],
        [
            drills["failed"] and f"{count(drills['failed'], 'drill')} failed.",
            not drills["latest"] and "No drill was run.",
            samples["not_signed_off"] and f"No sample was signed off for {', '.join(samples['not_signed_off'])}.",
        ],
    )
    yield _control(
        "Changes to the rules and policy can be traced",
        "CC8.1",
        "A.8.32",
        [
            f"Each record names the rules and policy that judged it: {count(len(changes['versions']), 'version')}.",
            changes["log"] is not None and f"The access record holds {count(len(changes['log']), 'change')}.",
            "Whether a change was reviewed is for your version control to show.",
        ],
        [changes["log"] is None and "Who changed the rules or policy is outside this token's scope."],
    )
    yield _control(
        "Evidence is protected, kept for a set time, and then removed",
        "C1.1 C1.2",
        "A.5.28 A.5.33 A.8.10",
        [
            f"Retention: {', '.join(each['region'] + ' ' + each['retention'] for each in expired['regions'])}.",
            f"Under legal hold today: {count(expired['held_sessions'], 'session')}.",
            "Records are hash-chained and signed. This report does not check the chains; haltline verify does.",
        ],
        list(_gone(expired)),
    )


def _control(objective: str, soc2: str, iso27001: str, evidence: list[object], gaps: list[object]) -> dict[str, Any]:
    """A line that is false does not apply, and is left out."""
    lines = {"evidence": list(filter(None, evidence)), "gaps": list(filter(None, gaps))}
    return {"objective": objective, "soc2": soc2.split(), "iso27001": iso27001.split(), **lines}


def _unattributed(figures: Figures) -> Iterator[object]:
    if events := figures["unattributed"]["events"]:
        yield f"{count(events, 'event')} could not be tied to a session or an approver, and could stop nothing."


def _blind(figures: Figures) -> Iterator[object]:
    yield from figures["outages"]["summary"]
    yield from figures["blind"]["summary"]
    if not figures["blind"]["silence_watched"]:
        yield "The rule sensor-silent was off, not loaded or had an exception, so a silence may be missing here."
    if sessions := figures["sessions"]["self_reported"]:
        yield f"For {count(sessions, 'session')}, only the sandbox itself reported."
    if sessions := figures["sessions"]["without_events"]:
        yield f"No event at all came from {count(sessions, 'session')}."


def _left(left: Figures) -> Iterator[object]:
    if left["sessions"]:
        unsized = left["of_unknown_size"]
        amounts = [size(left["bytes_out"])] * (left["sessions"] > unsized)
        amounts += [f"an unknown amount from {count(unsized, 'session')}"] * bool(unsized)
        sessions = count(left["sessions"], "session")
        yield f"Data left {sessions} that a rule or a person objected to: {', and '.join(amounts)}."


def _unarmed(figures: Figures) -> Iterator[object]:
    for each in figures["shadow"]:
        ran = f"{count(each['sessions'], 'session')} ran for {span(each['session_seconds'])}"
        yield f"{ran} in shadow in the environment {each['environment']}, where rules stop nothing."
    if lost := figures["changes"]["lost"]:
        yield f"The text of {count(len(lost), 'policy version')} is lost, so time in shadow may be understated."
    if kills := figures["incidents"]["in_shadow"]:
        yield f"Shadow mode left {count(kills, 'kill')} undone."
    if figures["paused"]["pauses"]:
        yield f"Automatic response was paused, for some or all of this scope, for {span(figures['paused']['seconds'])}."


def _gone(expired: Figures) -> Iterator[object]:
    for each in expired["regions"]:
        if each["missing_before"]:
            before = when(each["missing_before"])
            yield f"In {each['region']}, records from before {before} have expired, unless held. No figure counts them."
        elif each["sessions"]:  # the retention was shorter then
            yield f"In {each['region']}, records of {count(each['sessions'], 'session')} expired and are not counted."
    if erased := expired["erased_sessions"]:
        yield f"Erased since the period began, and in no figure: {count(erased, 'session')}."
