"""The engine's work on one session, free of I/O: the same entries always give the same output."""

from dataclasses import dataclass, field
from typing import Any

import orjson
import structlog

from haltline.detect.core import Judge, Ruleset
from haltline.detect.gate import Gate
from haltline.model.approvals import Answer, Approval
from haltline.model.findings import Finding, Judgement
from haltline.model.log import Entry, record_line
from haltline.model.sessions import Session
from haltline.model.times import SECOND, format_time
from haltline.model.verdicts import Verdict
from haltline.record.chain import genesis, link
from haltline.stream.registry import closed_key, ended_key

log = structlog.get_logger()

_OWN_IDS_KEPT = 4096  # a repeat of our own comes from a restart, so it lies seconds behind its twin


@dataclass(slots=True)
class Output:
    verdicts: list[Verdict] = field(default_factory=list)
    replies: list[tuple[str, Answer]] = field(default_factory=list)
    approvals: list[tuple[Session, Approval]] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    """For the sessions' own logs. The engine chains only what it reads, so findings go round through Kafka."""
    rows: list[tuple[str, str, bytes | None]] = field(default_factory=list)
    """Writes to tables: kind, key and value."""
    records: list[bytes] = field(default_factory=list)


class SessionLog:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.judge = Judge(session)
        self.gate = Gate(session)
        self.seq = 0
        self.head = genesis(session.tenant, session.uid)
        self.received_us = 0
        self.ended = False
        self._own_ids: dict[str, None] = {}
        self._approval_ids: list[str] = []
        self._exposure_told = self._activity_us = 0
        self._owed: list[dict[str, object]] = []  # notes for the log, made while loading

    @classmethod
    def start(cls, entry: Entry) -> "SessionLog":
        session = Session.from_start_event(entry.event)
        if entry.secrets:
            credentials = zip(session.credentials, entry.secrets, strict=True)
            sealed = [credential.model_copy(update={"secret": secret}) for credential, secret in credentials]
            session = session.model_copy(update={"credentials": sealed})
        return cls(session)

    def apply(self, entry: Entry, rules: Ruleset, config: str, out: Output) -> None:
        received_us = entry.received_us = max(entry.received_us, self.received_us)
        if entry.origin == "haltline" and not self._admit_own(entry, out):
            if entry.reply:
                out.replies.append((entry.reply, Answer(decision="deny", reason="already decided, or expired")))
            return
        judgement = self._judge(entry, rules, out)
        self.gate.notice(entry, judgement)
        kind = entry.event["type"]
        if not judgement.repeat:
            session, prev = self.session, self.head
            self.seq, self.received_us = self.seq + 1, received_us
            self.head = link(prev, self.seq, received_us, entry.stored)
            header = (
                session.uid, session.tenant, session.region, session.id, session.correlation_id, session.approved_by,
                self.seq, received_us, entry.time_us, kind, judgement.event_id, judgement.caused_by, config,
                prev, self.head,
            )  # fmt: skip
            out.records.append(record_line(header, entry.stored))
        for finding in judgement.findings:
            self._report(finding, entry, out)
        if self._owed:
            judgement.notes, self._owed = self._owed + judgement.notes, []
        for note in judgement.notes:
            out.entries.append(Entry.own(self.session, note, received_us))
        if judgement.after_stop and received_us >= self._activity_us + SECOND:  # one a second says it all
            self._activity_us = received_us
            detail = {"event_id": judgement.event_id, "time": entry.event["time"], "type": kind}
            out.verdicts.append(self._verdict("activity", str(self.seq), entry, detail=detail))
        if kind == "session.start":
            out.verdicts.append(self._verdict("registered", "1", entry))
        elif kind == "session.end" and not judgement.repeat:
            self._end(entry, rules, out)
        elif kind == "incident" and not judgement.repeat:
            self._expose(entry, out)
        if entry.reply:
            self._answer(entry, judgement, rules, out)

    def deadline(self) -> int | None:
        """When something is next due, with nothing arriving."""
        due = [approval.expires for approval in self.gate.waiting()]
        if (tick := self.judge.deadline()) is not None:
            due.append(tick)
        return min(due, default=None)

    def due(self, now_us: int) -> list[Entry]:
        """The time-outs that have passed, as entries: time reaches the rules only through the log."""
        events = [approval.at(now_us).event() for approval in self.gate.waiting() if approval.expires <= now_us]
        if (tick := self.judge.deadline()) is not None and tick <= now_us:
            events.append({"type": "tick", "id": f"tick-{tick}"})
        return [Entry.own(self.session, event, now_us) for event in events if event["id"] not in self._own_ids]

    def teach(self, out: Output) -> None:
        """Add this session to its agent's baseline, unless it was stopped."""
        session = self.session
        summary = self.judge.summary() if session.registered and not self.gate.closed else None
        lesson = {"region": session.region, "tenant": session.tenant, "agent": session.agent, "summary": summary}
        out.rows.append(("baselines", session.uid, orjson.dumps(lesson) if summary else None))

    def forget(self, out: Output) -> None:
        uid = self.session.uid
        out.rows += [("baselines", uid, None), ("sessions", ended_key(uid), None), ("sessions", closed_key(uid), None)]
        out.rows += [("approvals", f"{uid}/{approval_id}", None) for approval_id in self._approval_ids]

    def dump(self) -> dict[str, Any]:
        return {
            "session": self.session.model_dump(mode="json", exclude_none=True),
            "seq": self.seq,
            "head": self.head,
            "received_us": self.received_us,
            "ended": self.ended,
            "own_ids": list(self._own_ids),
            "approval_ids": self._approval_ids,
            "exposure_told": self._exposure_told,
            "activity_us": self._activity_us,
            "gate": self.gate.dump(),
            "judge": self.judge.dump(),
        }

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> "SessionLog":
        self = cls(Session.model_validate(dumped["session"]))
        self.seq, self.head, self.received_us = dumped["seq"], dumped["head"], dumped["received_us"]
        self.ended, self._approval_ids = dumped["ended"], dumped["approval_ids"]
        self._own_ids, self._exposure_told = dict.fromkeys(dumped["own_ids"]), dumped["exposure_told"]
        self._activity_us = dumped["activity_us"]
        self.gate = Gate.load(self.session, dumped["gate"])
        try:
            self.judge = Judge.load(self.session, dumped["judge"])
        except (LookupError, TypeError, ValueError):  # losing one session's windows is better than stopping the engine
            log.exception("a session's rule state cannot be read, and starts afresh", session=self.session.uid)
            reason = "the rules' saved state could not be read, so their windows start afresh"
            self._owed = [{"type": "gap", "id": f"gap-state-{self.seq}", "reason": reason}]
        return self

    def _admit_own(self, entry: Entry, out: Output) -> bool:
        event = entry.event
        if event.get("id") in self._own_ids:
            return False
        if event["type"] == "approval" and event["decision"] != "pending":
            if (approval := self.gate.decide(entry)) is None:
                return False
            out.approvals.append((self.session, approval.model_copy()))
        if "id" in event:
            self._own_ids[event["id"]] = None
            if len(self._own_ids) > _OWN_IDS_KEPT:
                del self._own_ids[next(iter(self._own_ids))]
        return True

    def _judge(self, entry: Entry, rules: Ruleset, out: Output) -> Judgement:
        """A fault in the rules costs one event its judgement, never its record or other sessions their switch."""
        try:
            return self.judge.observe(entry, rules)
        except Exception as error:
            log.exception("could not judge an event", session=self.session.uid, seq=self.seq + 1)
            judgement = Judgement(entry.event.get("id") or f"unjudged-{self.seq + 1}")
            if entry.origin != "haltline":
                note = {"type": "unjudged", "id": f"unjudged-{self.seq + 1}", "error": type(error).__name__}
                judgement.notes.append({**note, "event_id": judgement.event_id})
            if entry.reply:
                shadow = rules.policy.environment(self.session.environment).mode == "shadow"
                answer = Answer(decision="allow" if shadow else "deny", reason="the event could not be judged")
                out.replies.append((entry.reply, answer))
                entry.reply = ""
            return judgement

    def _report(self, finding: Finding, entry: Entry, out: Output) -> None:
        mark = f"{finding.id}/{finding.count}"
        out.verdicts.append(self._verdict("finding", mark, entry, finding=finding, exposure=self.judge.exposure()))
        event = {**finding.model_dump(mode="json"), "type": "finding", "id": mark, "finding_id": finding.id}
        out.entries.append(Entry.own(self.session, event, entry.received_us))

    def _expose(self, entry: Entry, out: Output) -> None:
        """Tell the responder what a session under an incident has read. A manual kill comes without that list."""
        exposure = self.judge.exposure()
        if len(exposure) > self._exposure_told:
            self._exposure_told = len(exposure)
            out.verdicts.append(self._verdict("exposure", str(self.seq), entry, exposure=exposure))

    def _end(self, entry: Entry, rules: Ruleset, out: Output) -> None:
        # Shadow touches nothing, so there only an order to end revokes credentials, and not a report of the end.
        if entry.origin == "haltline" or rules.policy.environment(self.session.environment).mode != "shadow":
            out.verdicts.append(self._verdict("ended", "1", entry, exposure=self.judge.exposure()))
        self.teach(out)
        when = format_time(entry.received_us).encode()
        if not self.ended:
            out.rows.append(("sessions", ended_key(self.session.uid), when))
        if entry.origin != "session":
            out.rows.append(("sessions", closed_key(self.session.uid), when))
        self.ended = True

    def _answer(self, entry: Entry, judgement: Judgement, rules: Ruleset, out: Output) -> None:
        answer, approval = self.gate.answer(entry, judgement, rules.policy)
        if approval:
            self._approval_ids.append(approval.id)
            out.approvals.append((self.session, approval.model_copy()))
            out.entries.append(Entry.own(self.session, approval.event(), entry.received_us))
        out.replies.append((entry.reply, answer))

    def _verdict(self, kind: str, mark: str, entry: Entry, **fields: Any) -> Verdict:
        known = {"id": f"{self.session.uid}/{kind}/{mark}", "kind": kind, "session": self.session}
        return Verdict.model_validate({**known, "received": entry.received_us, **fields})
