"""What Slack messages look like. Only our own words are markup; all other text is escaped and sent as `plain_text`."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import orjson

from haltline.model.findings import Finding
from haltline.model.incidents import Choice
from haltline.model.notices import ApprovalNews, IncidentNews, Notice
from haltline.respond.notify.output import link, summary
from haltline.respond.notify.triage import Storm, by_outcome, headline, listing
from haltline.respond.runbooks.orders import OrderName
from haltline.wording import ordered, printable, shorten

Block = dict[str, Any]

_SECTION = 2900
_LISTED = 20
_STORM_OUTCOMES, _STORM_CHARACTERS = 8, 8000
_MARKS = {"verified": "✓", "requested": "…", "failed": "✗", "skipped": "-"}


@dataclass(frozen=True)
class Content:
    text: str
    """Shown in notifications, and wherever blocks are not."""
    blocks: list[Block]


def escape(text: str, limit: int = _SECTION) -> str:
    """`text` as Slack must get it to show it as it is, in at most `limit` characters."""
    escaped = _escaped(text[: limit + 1])
    if len(escaped) <= limit:
        return escaped
    cut = escaped[: limit - 1]
    return (cut[: cut.rindex("&")] if "&" in cut[-4:] else cut) + "…"


def fingerprint(question: str) -> str:
    """Ties a button to the question beside it, so that a late press cannot answer the next one."""
    return hashlib.sha256(question.encode()).hexdigest()[:16]


def _escaped(text: str) -> str:
    # Unprintable characters are spelt out, or a right-to-left mark could disguise the command being approved.
    visible = "\n".join(map(printable, text.split("\n")))
    return visible.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


class SlackLayout:
    def __init__(self, console: str, *, buttons: bool) -> None:
        self._console = console
        self._has_buttons = buttons

    def incident(self, notice: Notice, incident: IncidentNews, alerts: Iterable[Finding]) -> Content:
        steps = [
            f"{_MARKS.get(step.status, '·')} {step.action} {_line(step.target, 80)}: {step.status}"
            + (f" ({_line(step.detail, 160)})" if step.detail and step.status != "verified" else "")
            for step in incident.steps
        ]
        parts = [
            f"Reason: {_line(incident.reason or incident.rule, 1000)}",
            _line(incident.summary, 500) if incident.summary != incident.question else "",
            _listed(steps),
            f"Stopped {incident.stop_ms:,.0f} ms after the event." if incident.stop_ms is not None else "",
            _listed([_line(f"{each.by} {ordered(each.order, each.reason)}", 300) for each in incident.decisions[-3:]]),
            f"Owner: {_line(incident.owner)}" if incident.owner else "",
            f"Judged a {incident.verdict.replace('_', ' ')}." if incident.verdict else "",
            _listed([f"To do: {_line(task, 200)}" for task in incident.tasks]),
            _alerts(alerts),
            incident.question,
        ]
        stopped = incident.session_state in ("contained", "ended")
        if incident.shadow:
            buttons = [] if stopped else ["kill"]
        elif incident.question:
            buttons = ["proceed", "dismiss"] if stopped else ["proceed", "kill", "resume"]
        else:
            buttons = ["retry"] if incident.state == "failed" and not incident.handled else []
        if incident.choices:
            buttons = [name for name in buttons if _choice(notice, name)]
        return self._message(notice, summary(notice), parts, buttons, fingerprint(incident.question))

    def approval(self, notice: Notice, approval: ApprovalNews) -> Content:
        whole = escape(approval.shown) == _escaped(approval.shown)
        parts = [
            approval.shown,
            _line(approval.reason, 1000),
            f"Decided by {_line(approval.by)}" if approval.by else "",
        ]
        if approval.decision != "pending":
            return self._message(notice, summary(notice), parts)
        if not whole:
            parts.append("This is too long to show in full, so it can only be approved in the console.")
        buttons = ["approve", "deny", "kill"] if whole else ["deny", "kill"]
        return self._message(notice, summary(notice), parts, buttons, approval.id)

    def page(self, notice: Notice, more: Sequence[str]) -> Content:
        return self._message(notice, summary(notice), [_listed([_line(text, 500) for text in more])])

    def alerts(self, notice: Notice, findings: Iterable[Finding]) -> Content:
        return self._message(notice, f"Findings in session {notice.session.id}", [_alerts(findings)], ["kill"])

    def digest(self, alerts: Sequence[tuple[Notice, Iterable[str]]]) -> Content:
        """Many sessions at once, each with the titles of its alerts."""
        sessions: dict[str, dict[str, None]] = {}
        for notice, titles in alerts:
            for title in titles:
                sessions.setdefault(_line(title, 100), {})[_line(notice.session.id, 80)] = None
        lines = [f"{title}, in {len(ids)}: {_listed(list(ids), ', ')}" for title, ids in sessions.items()]
        title, body, url = f"Findings in {len(alerts)} sessions", _listed(lines), f"{self._console}/findings"
        return Content(f"{title}\n{escape(body)}\n{escape(url)}", [_section(title), _section(body), _context(url)])

    def storm(self, storm: Storm, notices: Sequence[Notice]) -> Content:
        """It names as many sessions as fit, and its link leads to them all."""
        outcomes, url = by_outcome(notices), listing(storm, self._console)
        title = _line(headline(storm, sum(map(len, outcomes.values()))), 1000)
        shown = list(outcomes.items())[:_STORM_OUTCOMES]
        room = min(_SECTION - 300, _STORM_CHARACTERS // max(len(shown), 1))
        counts = [f"{len(ids)} {_line(outcome)}" for outcome, ids in shown]
        lines = [f"{count}: {_fitting(ids, room)}" for count, (_, ids) in zip(counts, shown, strict=True)]
        if rest := sum(map(len, list(outcomes.values())[_STORM_OUTCOMES:])):
            lines.append(f"and {rest} more")
        text = "\n".join([escape(title, 1000), escape("\n".join(counts), 1800), escape(url)])
        return Content(text, [*map(_section, [title, *lines]), _context(url)])

    def direct(self, notice: Notice, incident: IncidentNews) -> Content:
        known = {"contained": "was stopped", "frozen": "was frozen"}
        what = known.get(incident.session_state or "", "is refused any further action")
        title = f"Your session {notice.session.id} {what}: {incident.title or incident.rule}"
        return self._message(notice, title, [f"Reason: {_line(incident.reason or incident.rule, 1000)}"])

    def _message(
        self, notice: Notice, title: str, parts: Sequence[str], buttons: Sequence[str] = (), subject: str = ""
    ) -> Content:
        session, url = notice.session, link(notice, self._console)
        about = [f"Session approved by {session.approved_by}", session.tenant, session.environment, session.agent]
        facts = " · ".join(_line(fact) for fact in about if fact)
        shown = [_line(title, 1000), *filter(str.strip, parts)]
        blocks = [*map(_section, shown), _context(url, facts)]
        if buttons and self._has_buttons:
            value = orjson.dumps({"session": session.uid, "subject": subject}).decode()
            blocks.append(
                {"type": "actions", "elements": [_button(name, value, _choice(notice, name)) for name in buttons]}
            )
        text = "\n".join([escape(shown[0], 1000), escape("\n".join(shown[1:]), 1800), escape(facts, 500), escape(url)])
        return Content(text, blocks)


_BUTTONS = {
    "kill": ("Kill session", "danger"),
    "resume": ("Resume", None),
    "dismiss": ("Dismiss", None),
    "proceed": ("Go ahead", "primary"),
    "retry": ("Retry", "primary"),
    "approve": ("Approve", "primary"),
    "deny": ("Deny", None),
}
BUTTON_ORDERS: dict[str, OrderName] = {
    "kill": "kill",
    "proceed": "approve",
    "resume": "dismiss",
    "dismiss": "dismiss",
    "retry": "retry",
}
_ANY_KILL = (
    "Whatever the session asks is refused from now on. If it has a sandbox, that is terminated. "
    "Its credentials are rotated as the runbook says. This cannot be undone."
)
_LONGEST_CONFIRMATION = 300  # Slack's limit


def _alerts(findings: Iterable[Finding]) -> str:
    by_rule: dict[str, list[Finding]] = {}
    for finding in findings:
        by_rule.setdefault(finding.rule, []).append(finding)
    lines = []
    for same in by_rule.values():
        last, total = same[-1], sum(finding.count for finding in same)
        label = f"would {last.action}" if last.shadow and last.action != "alert" else last.action
        times = f" ({total} times)" if total > 1 else ""
        lines.append(f"[{label}] {_line(last.title, 100)}{times}: {_line(last.reason, 200)}")
    return _listed(lines)


def _choice(notice: Notice, button: str) -> Choice | None:
    offered = notice.incident.choices if notice.incident else []
    return next((choice for choice in offered if choice.order == BUTTON_ORDERS.get(button)), None)


def _button(name: str, value: str, choice: Choice | None) -> Block:
    label, style = _BUTTONS[name]
    label = choice.label if choice else label
    button: Block = {"type": "button", "action_id": name, "text": _plain(label), "value": value}
    if style:
        button["style"] = style
    if choice or name == "kill":
        button["confirm"] = {
            "title": _plain(f"{label}?"),
            "text": _plain(choice.effect if choice else _ANY_KILL, _LONGEST_CONFIRMATION),
            "confirm": _plain(label),
            "deny": _plain("Cancel"),
        }
    return button


def _plain(text: str, limit: int = _SECTION) -> Block:
    return {"type": "plain_text", "text": escape(text, limit), "emoji": False}


def _section(text: str) -> Block:
    return {"type": "section", "text": _plain(text)}


def _context(url: str, *facts: str) -> Block:
    console = {"type": "mrkdwn", "text": f"<{escape(url)}|Open in the console>", "verbatim": True}
    return {"type": "context", "elements": [*map(_plain, facts), console]}


def _line(text: str, limit: int = 200) -> str:
    """Text on one line, so that it cannot pass for a line of ours."""
    return shorten(text, limit).replace("\n", "\\n")


def _fitting(ids: list[str], room: int) -> str:
    names = [_line(name, 80) for name in ids]
    fit = sum(length <= room for length in accumulate(len(_escaped(name)) + 2 for name in names))
    return _listed(names, ", ", fit)


def _listed(items: list[str], between: str = "\n", most: int = _LISTED) -> str:
    more = [f"and {len(items) - most} more"] if len(items) > most else []
    return between.join(items[:most] + more)
