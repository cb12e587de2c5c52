"""One session's gate: what to answer a pending event, and which questions wait for a person."""

import hashlib
from typing import Any

import orjson

from haltline.model.approvals import Answer, Approval
from haltline.model.events import Event, sensor_of
from haltline.model.findings import SEVERITY, Finding, Judgement
from haltline.model.log import Entry
from haltline.model.policy import Policy
from haltline.model.sessions import Session
from haltline.model.times import SECOND, format_time, parse_time
from haltline.wording import why_refused

_MAX_APPROVALS = 32
_MAX_SHOWN_BYTES = 16_000  # nobody can vouch for more, and every waiting question is held in the session's state
_EXCEPTION_SECONDS = 90 * 86_400
_SHOWN = ("type", "command", "argv", "cwd", "op", "path", "new_path", "host", "ip", "port", "method", "url")
_ACTION_FIELDS = (*_SHOWN, "query")
_TOOL_FIELDS = ("type", "server", "tool", "sql", "arguments", "remote_command", "uploads", "fingerprint")


def subject(event: Event) -> str:
    """A digest of exactly what a person is shown. The folder is part of it: `rm -rf .` depends on nothing else."""
    fields = _ACTION_FIELDS if event["type"] == "dns" else _TOOL_FIELDS if event["type"] == "tool" else _SHOWN
    return hashlib.sha256(orjson.dumps([event.get(field) for field in fields])).hexdigest()[:32]


def unattended_refusal(finding: Finding, session: Session) -> str:
    """What stands in for a question where nobody is present. It ends with an entry for the policy."""
    expires = format_time(finding.time + _EXCEPTION_SECONDS * SECOND)[:10]
    entry = {"rules": [finding.rule_label], **finding.exception_hint, "owner": session.approved_by, "expires": expires}
    advice = "Nobody is present to allow it. To allow it in later runs, add this to the policy's `exceptions`"
    return f"{finding.reason}. {advice}: {orjson.dumps(entry).decode()}"


class Gate:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.closed: str | None = None
        """Why everything is refused."""
        self._killed_us = 0  # the receipt of the latest event that drew a kill
        self._approvals: dict[str, Approval] = {}
        self._let_through: dict[str, str] = {}  # by approval id: the event that used it, in case it is sent again

    def notice(self, entry: Entry, judgement: Judgement) -> None:
        """Close at a kill, without waiting for the responder. Only its answer to that kill opens the gate again."""
        if entry.origin == "haltline" and entry.event["type"] == "incident":
            state = entry.event.get("session_state")
            if state not in (None, "active", "ended"):
                self.closed = self.closed or why_refused(str(state))
            elif _answers_until(entry) >= self._killed_us:
                self.closed = None
        elif self._approvals and entry.gated and "resolves" in entry.event:  # `haltline run` uses an allowance itself
            approval = self._approvals.get(str(entry.event.get("approval_id")))
            if approval and approval.lapses and entry.event.get("outcome") != "blocked":
                self._let_through.setdefault(approval.id, _user(entry, judgement))
        for finding in judgement.findings:
            if finding.action == "kill" and finding.count == 1 and not finding.shadow and self._session.registered:
                self.closed = self.closed or f"the session was stopped: {finding.reason}"
                self._killed_us = entry.received_us

    def answer(self, entry: Entry, judgement: Judgement, policy: Policy) -> tuple[Answer, Approval | None]:
        """The answer, and the approval that it newly asks for."""
        if self.closed:
            return Answer(decision="deny", reason=self.closed, halt=True), None
        worst = max(judgement.objections, key=lambda finding: SEVERITY[finding.action], default=None)
        if worst and worst.shadow and worst.action != "alert":
            return Answer(decision="allow", reason=f"in shadow; would {worst.action}: {worst.reason}"), None
        if worst and worst.action in ("deny", "kill"):
            return Answer(decision="deny", reason=worst.reason), None
        pending = entry.event.get("outcome") == "pending"
        asking = worst if pending and worst and worst.action == "ask" else None
        if pending and (known := self._known(entry, judgement, asking)):
            return known, None
        if asking and self._session.unattended:
            return Answer(decision="deny", reason=unattended_refusal(asking, self._session)), None
        if asking:
            return self._ask(entry, judgement, asking, policy)
        return Answer(decision="allow", reason=worst.reason if worst else "no rule objects"), None

    def decide(self, entry: Entry) -> Approval | None:
        """Apply an `approval` entry's decision. Return the approval, or `None` if the decision came too late."""
        approval = self._approvals.get(entry.event.get("approval_id", ""))
        decision = entry.event["decision"]
        if approval and approval.prompted and decision != "expired":
            if approval.decided_by or not entry.event.get("prompted"):
                return None
            approval.decision, approval.decided_by = decision, entry.event["by"]
            return approval
        if approval and approval.lapses and entry.event.get("settles"):
            approval.decision, approval.lapses = "allow" if approval.id in self._let_through else decision, None
            return approval
        if approval is None or approval.decision != "pending" or entry.event.get("settles"):
            return None
        if decision != "expired" and entry.received_us >= approval.expires:
            return None
        approval.decision, approval.decided_by = decision, entry.event.get("by")
        approval.lapses = parse_time(entry.event["lapses"]) if "lapses" in entry.event else None
        return approval

    def deadlines(self) -> list[int]:
        return [approval.due for approval in self._approvals.values() if approval.due is not None]

    def expiries(self, now_us: int) -> list[Event]:
        """For the session's log: the questions that have expired, and the allowances that have lapsed."""
        overdue = [each.at(now_us) for each in self._approvals.values() if each.due is not None and each.due <= now_us]
        return [approval.settlement() if approval.lapses else approval.event() for approval in overdue]

    def waiting(self) -> list[Approval]:
        return [approval for approval in self._approvals.values() if approval.decision == "pending"]

    def withdrawn_by(self, entry: Entry) -> list[Approval]:
        """The approvals that nobody waits for any more, because `entry` says what became of their call."""
        resolved = entry.event.get("resolves") if entry.gated else None
        return [approval for approval in self.waiting() if approval.event_id == resolved] if resolved else []

    def dump(self) -> dict[str, Any]:
        approvals = [approval.model_dump(mode="json") for approval in self._approvals.values()]
        return {
            "closed": self.closed,
            "approvals": approvals,
            "let_through": self._let_through,
            "killed_us": self._killed_us,
        }

    @classmethod
    def load(cls, session: Session, dumped: dict[str, Any]) -> "Gate":
        gate = cls(session)
        gate.closed, gate._let_through = dumped["closed"], dumped["let_through"]
        gate._killed_us = dumped.get("killed_us", 0)
        gate._approvals = {approval["id"]: Approval.model_validate(approval) for approval in dumped["approvals"]}
        return gate

    def _known(self, entry: Entry, judgement: Judgement, asking: Finding | None) -> Answer | None:
        """The answer that an earlier question about the same action gives."""
        if not self._approvals:
            return None
        digest, event_id = subject(entry.event), _user(entry, judgement)
        for approval in reversed(self._approvals.values()):
            if approval.subject != digest or approval.prompted:
                continue
            if approval.decision == "allow":
                if approval.id not in self._let_through and approval.at(entry.received_us).decision == "expired":
                    return Answer(decision="deny", reason="the allowance came too late", approval_id=approval.id)
                if not asking:
                    self._let_through.setdefault(approval.id, event_id)
                if self._let_through.get(approval.id) == event_id:
                    return Answer(
                        decision="allow", reason=f"approved by {approval.decided_by}", approval_id=approval.id
                    )
            elif asking and entry.received_us < approval.expires:
                if approval.decision == "pending" and "prompt" not in entry.facts:
                    return Answer(decision="ask", reason=approval.reason, approval_id=approval.id)
                if approval.decision == "deny":
                    return Answer(decision="deny", reason=f"refused by {approval.decided_by}", approval_id=approval.id)
        return None

    def _ask(
        self, entry: Entry, judgement: Judgement, finding: Finding, policy: Policy
    ) -> tuple[Answer, Approval | None]:
        shown = _TOOL_FIELDS[:-1] if entry.event["type"] == "tool" else _ACTION_FIELDS
        action = {name: entry.event[name] for name in shown if name in entry.event}
        if len(str(action)) > _MAX_SHOWN_BYTES:
            # Still a question, but one that says openly how much of it is not shown.
            action = {name: _cut(value) for name, value in action.items()}
        if len(self.waiting()) >= _MAX_APPROVALS:
            return Answer(decision="deny", reason=f"{finding.reason} (too many approvals are already waiting)"), None
        if len(self._approvals) >= _MAX_APPROVALS:
            oldest = next(key for key, approval in self._approvals.items() if approval.decision != "pending")
            del self._approvals[oldest]
            self._let_through.pop(oldest, None)
        mark = f"{self._session.uid}/{judgement.event_id}/{entry.received_us}/{subject(entry.event)}"
        approval = Approval(
            id="apr-" + hashlib.sha256(mark.encode()).hexdigest()[:20],
            session_uid=self._session.uid,
            session_id=self._session.id,
            subject=subject(entry.event),
            action=action,
            event_id=judgement.event_id,
            rule=finding.rule,
            reason=finding.reason,
            asked=entry.received_us,
            expires=entry.received_us + int(policy.approvals.expire_after * SECOND),
            prompted="prompt" in entry.facts,
        )
        self._approvals[approval.id] = approval
        return Answer(decision="ask", reason=finding.reason, approval_id=approval.id), approval


def _user(entry: Entry, judgement: Judgement) -> str:
    """Names the event that uses an allowance."""
    sensor = sensor_of(entry.event)
    return f"{judgement.event_id}\n{sensor}" if sensor else judgement.event_id


def _answers_until(entry: Entry) -> int:
    """The latest receipt time of a kill that an `incident` entry can be the answer to."""
    event = entry.event
    if event.get("shadow"):  # a real kill always begins a real incident
        return 0
    if event.get("state") == "dismissed":
        times = [each["at"] for each in event.get("decisions", ()) if each["order"] == "dismiss"]
    else:
        times = [event[name] for name in ("triggered_at", "updated_at") if name in event]
    return max(map(parse_time, times), default=entry.time_us)


def _cut(value: object) -> object:
    text = str(value)
    keep = _MAX_SHOWN_BYTES // 4
    if len(text) <= 2 * keep:
        return value
    return f"{text[:keep]} [{len(text) - 2 * keep} characters not shown] {text[-keep:]}"
