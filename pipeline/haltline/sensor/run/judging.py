"""The runner's own copy of the rule core. It sees the events that the engine will see, and so finds the same."""

from haltline.detect.analysis import SessionPaths
from haltline.detect.core import Judge, Ruleset
from haltline.ingest.measurements import before_redaction
from haltline.model.events import Event
from haltline.model.findings import SEVERITY, Finding, Judgement
from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.sensor.run.outbox import SENSOR


class LocalJudge:
    """Only the tracer's thread may use it. Any thread may call `load`."""

    def __init__(self, session: Session, rules: Ruleset) -> None:
        self.session = session
        self.paths = SessionPaths.of(session.home, session.workspace)
        self._judge = Judge(session)
        self.is_replaceable, self.tree_of = self._judge.is_replaceable, self._judge.tree_of
        self.observe_routine = self._judge.observe_routine
        self.load(rules)

    def load(self, rules: Ruleset) -> None:
        self.rules = rules
        self.environment = rules.policy.environment(self.session.environment)
        self.shadow = self.environment.mode == "shadow"

    def is_routine_change(self, op: str, path: str) -> bool:
        return self._judge.is_routine_change(op, path, self.rules)

    def observe(self, event: Event, time_us: int) -> Judgement:
        return self._judge.observe(self._entry(event, time_us), self.rules)

    def objection(self, event: Event, time_us: int) -> Finding | None:
        """The gravest finding against a call that has not run. Only an execution counts as done by being judged."""
        return self._gravest(self.observe(event | {"gated": True, "outcome": "pending"}, time_us))

    def objection_to_tool(self, event: Event, time_us: int) -> Finding | None:
        """The same for what an agent's hook announces, which is only its word and so leaves no trace in the state."""
        entry = self._entry(event | {"outcome": "pending"}, time_us)
        return self._gravest(Judge(self.session).observe(entry, self.rules))

    def is_wanted(self, event: Event) -> bool:
        """Whether any rule looks at this event."""
        return self._judge.matches_any(self._entry(event | {"outcome": "pending"}, now_us()), self.rules)

    def grant(self, approval: Event) -> None:
        self._judge.observe(Entry.own(self.session, approval), self.rules)

    def _gravest(self, judgement: Judgement) -> Finding | None:
        if not judgement.objections or self.shadow:
            return None
        grave = (finding for finding in judgement.objections if finding.action != "alert")
        return max(grave, key=lambda finding: SEVERITY[finding.action], default=None)

    def _entry(self, event: Event, time_us: int) -> Entry:
        session, event = self.session, {"sensor": SENSOR, "session_id": self.session.id, **event}
        return Entry(
            session.uid, session.tenant, time_us + 1, time_us, "sensor", event, before_redaction(event, session), b""
        )
