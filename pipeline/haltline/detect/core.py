"""The rule core: entries and state in, findings out. It has no clock and does no I/O; time-outs come as `tick` entries.

The engine, the gate, `scan`, replay and the rules' own tests all go through `Judge.observe`.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from haltline.detect.approvals import subject
from haltline.detect.baseline import Traffic
from haltline.detect.clock import Clock
from haltline.detect.explain import action_of, fold_subject, make_finding
from haltline.detect.facts import EVIDENCE, Facts, observe_ordinary
from haltline.detect.folding import Folding
from haltline.detect.repeats import Repeats
from haltline.detect.ruleset import Ruleset
from haltline.detect.sigma.conditions import View
from haltline.detect.sigma.reasons import brief
from haltline.detect.sigma.rules import Hit, Rule
from haltline.detect.sigma.windows import Arrival, Windows
from haltline.detect.signals import THRESHOLDS, SensorWatch, Signal, signal
from haltline.model.events import Event
from haltline.model.findings import Finding, Judgement
from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import SECOND, parse_time

__all__ = ["Judge", "Ruleset"]

_ABOUT_REPORTING = frozenset({"heartbeat", "session.end"})

_Match = tuple[str, View, list[Rule]]
"""A category, a view of it, and the rules that match that."""


@dataclass(slots=True)
class _Progress:
    events: int = 0
    """Senders' events only, without repeats: what we write must not shift the ids made from this."""
    views: int = 0
    time_us: int = 0
    received_us: int = 0
    stopped_us: int | None = None
    dismissed: str | None = None
    """The incident whose dismissal was last acted on."""


@dataclass(slots=True)
class _Turn:
    """The judging of one entry."""

    entry: Entry
    rules: Ruleset
    judgement: Judgement
    time_us: int
    timed: bool = True
    arrival: Arrival | None = None
    reported: tuple[tuple[str, str, str], ...] = ()


class Judge:
    """One session's state. It outlives any `Ruleset`, so windows hold across a reload."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._facts = Facts(session)
        self._repeats = Repeats(session.uid)
        self._clock = Clock()
        self._windows = Windows()
        self._folding = Folding()
        self._sensors = SensorWatch()
        self._traffic = Traffic()
        self._progress = _Progress()
        self._rules: Ruleset | None = None

    def observe(self, entry: Entry, rules: Ruleset) -> Judgement:
        if rules is not self._rules:
            self._adopt(rules)
        origin, event, progress = entry.origin, entry.event, self._progress
        if origin == "haltline":
            return self._observe_own(entry, rules)
        event_id, pending = event.get("id"), event.get("outcome") == "pending"
        # The sandbox must not use up a sensor's id, nor a question the id of what was then done.
        repeat = self._repeats.seen(f"{origin}/{subject(event) if pending else ''}/{event_id}") if event_id else False
        if not repeat:
            progress.events += 1
        elif not pending:
            return Judgement(event["id"], repeat)
        event_id = event_id or f"auto-{progress.events}"
        time_us = self._clock.read(entry)
        progress.time_us, progress.received_us = time_us, entry.received_us
        kind, wants = event["type"], rules.wants
        # Whether `_watch` has anything to do for an event that matches no rule.
        watched = (
            self._sensors.beating
            or progress.stopped_us is not None
            or "sensor_seq" in event
            or kind in _ABOUT_REPORTING
            or ("outcome" in event and event["outcome"] == "blocked")
        )
        caused_by, matches, at_us = None, None, time_us
        if kind == "file" and not wants.ordinary_files:
            caused_by = observe_ordinary(self._facts.state, event, origin == "sensor", time_us, wants)
        if caused_by is None:
            observation = self._facts.observe(entry, rules.policy, event_id, time_us, wants)
            caused_by, at_us = observation.caused_by, observation.at_us
            matches = self._matches(observation.views, entry, rules) if observation.views else None
        judgement = Judgement(event_id, repeat, caused_by or None, [], [], False, [])
        if matches or watched:
            turn = _Turn(entry, rules, judgement, at_us, time_us == entry.time_us)
            if matches:
                self._hit_all(matches, event_id, turn, pending)
            turn.time_us = time_us
            if not repeat:
                self._watch(turn)
            if turn.arrival:
                self._trim(turn)
        return judgement

    def deadline(self) -> int | None:
        """The receipt time at which it wants a `tick` entry."""
        deadlines = (self._folding.deadline(), self._sensors.deadline(), self._windows.deadline())
        return min((each for each in deadlines if each is not None), default=None)

    def flush(self, rules: Ruleset | None = None) -> list[Finding]:
        """At the end of a file: all that was waiting for time to pass. `rules` default to those last used."""
        if (rules := rules or self._rules) is None:
            return self._folding.due(None)
        self._adopt(rules)
        entry = Entry.own(self._session, {"type": "tick"}, self._progress.received_us)
        turn = _Turn(entry, rules, Judgement(""), self._progress.time_us)
        self._settle(None, turn)
        return turn.judgement.findings

    def exposure(self) -> list[str]:
        """The secrets read so far."""
        return self._facts.exposure()

    def summary(self) -> dict[str, Any] | None:
        """What this session teaches its agent's baseline."""
        return self._traffic.summary()

    def dump(self) -> dict[str, Any]:
        return {
            "facts": self._facts.dump(),
            "repeats": self._repeats.dump(),
            "clock": {"previous": dict(self._clock.previous)},
            "windows": self._windows.dump(),
            "folding": self._folding.dump(),
            "sensors": _as_dict(self._sensors),
            "traffic": self._traffic.dump(),
            "progress": _as_dict(self._progress),
        }

    @classmethod
    def load(cls, session: Session, dumped: dict[str, Any]) -> "Judge":
        judge = cls(session)
        judge._facts = Facts.load(session, dumped["facts"])
        judge._repeats = Repeats.load(session.uid, dumped["repeats"])
        judge._clock = Clock(**copy.deepcopy(dumped["clock"]))
        judge._windows = Windows.load(dumped["windows"])
        judge._folding = Folding.load(dumped["folding"])
        judge._sensors = SensorWatch(**copy.deepcopy(dumped["sensors"]))
        judge._traffic = Traffic.load(dumped["traffic"])
        judge._progress = _Progress(**dumped["progress"])
        return judge

    def _adopt(self, rules: Ruleset) -> None:
        self._rules = rules
        self._windows.retain(rules.correlations)

    def _observe_own(self, entry: Entry, rules: Ruleset) -> Judgement:
        event, progress = entry.event, self._progress
        kind, event_id = event["type"], event.get("id") or event["type"]
        turn = _Turn(entry, rules, Judgement(event_id), progress.time_us or entry.received_us)
        self._match(self._facts.observe(entry, rules.policy, event_id, entry.received_us).views, event_id, turn)
        if kind == "tick":
            self._settle(entry.received_us, turn)
        elif kind == "session.end":
            self._settle(None, turn)
        elif kind == "baseline":
            self._traffic.compare_with(event)
        elif kind == "refusal":
            self._signal(signal("over_limit" if event.get("over_limit") else "invalid", event["error"], event_id), turn)
        elif kind == "incident":
            dismissed = event.get("state") == "dismissed" and not event.get("shadow")
            progress.stopped_us = parse_time(event["stopped_at"]) if event.get("stopped_at") and not dismissed else None
            if progress.stopped_us:
                self._sensors.beating.clear()  # a stopped sandbox is rightly silent
            if dismissed and progress.dismissed != event.get("incident_id", event_id):
                turn.judgement.findings += self._folding.rearm()
            progress.dismissed = event.get("incident_id", event_id) if dismissed else None
        if turn.arrival:
            self._trim(turn)
        return turn.judgement

    def _watch(self, turn: _Turn) -> None:
        """What an event says about the session's reporting, whatever the agent did in it."""
        entry, judgement, stopped_us = turn.entry, turn.judgement, self._progress.stopped_us
        event, kind = entry.event, entry.event["type"]
        if self._sensors.beating or kind == "heartbeat" or "sensor_seq" in event:
            silence = turn.rules.policy.thresholds.get("sensor_silence", THRESHOLDS["sensor_silence"])
            for each in self._sensors.hear(entry, judgement.event_id, turn.time_us, int(silence * SECOND)):
                self._signal(each, turn)
        if stopped_us is not None:
            self._sensors.beating.clear()
            # A sensor outside the sandbox goes on beating after the sandbox is dead.
            alive = kind != "session.end" and (kind != "heartbeat" or entry.origin == "session")
            if alive and turn.time_us > stopped_us:
                judgement.after_stop = event.get("outcome") != "pending"  # a question has not happened
                self._signal(signal("after_stop", f"a {kind} event", judgement.event_id), turn)
        if judgement.objections or "outcome" in event:
            refused = [each.reason for each in judgement.objections if each.action == "deny" and not each.shadow]
            if refused or event.get("outcome") == "blocked":
                detail = refused[0] if refused else f"the sandbox blocked a {kind} event"
                self._signal(signal("refusal", detail, judgement.event_id), turn)
        if kind == "session.end":
            self._settle(None, turn)

    def _settle(self, until_us: int | None, turn: _Turn) -> None:
        for each in self._sensors.due(until_us):
            self._signal(each, turn)
        for _ in turn.rules.correlations:  # at the end, closing one window may open another that waits
            closed = list(self._windows.close(turn.rules.correlations, until_us))
            for rule, hit in closed:
                turn.arrival = replace(turn.arrival, counted=set()) if turn.arrival else None
                self._hit(rule, hit, turn)
            if not closed:
                break
        turn.judgement.findings += self._folding.due(until_us)

    def _trim(self, turn: _Turn) -> None:
        assert turn.arrival
        self._windows.trim(turn.rules.correlations, turn.time_us, turn.arrival)
        if turn.arrival.overflowed:
            detail = f'the windows of rule "{turn.arrival.overflowed[0]}"'
            self._signal(signal("overflow", detail, turn.judgement.event_id), turn)

    def _signal(self, each: Signal, turn: _Turn) -> None:
        if each.note:
            turn.judgement.notes.append(each.note)
        self._match([("session", each.view)], each.event_id, turn)

    def _match(self, views: Iterable[tuple[str, View]], event_id: str, turn: _Turn) -> None:
        self._hit_all(self._matches(views, turn.entry, turn.rules), event_id, turn, False)

    def _matches(self, views: Iterable[tuple[str, View]], entry: Entry, rules: Ruleset) -> list[_Match]:
        matches = []
        for category, view in views:
            if category == "network_connection":
                view = self._traffic.observe(view, entry.event)
            matcher = rules.matchers.get(category)
            if matcher and (found := matcher.match(view, entry, self._session)):
                matches.append((category, *found))
        return matches

    def _hit_all(self, matches: list[_Match], event_id: str, turn: _Turn, pending: bool) -> None:
        for at, (category, view, rules) in enumerate(matches):
            self._progress.views += 1
            evidence, waiting = [*view.get(EVIDENCE, ()), event_id], pending and category != "session"
            hit = Hit(view, event_id, evidence, turn.time_us, self._progress.views, turn.timed, waiting)
            # A shell line comes whole, then command by command. What matches a command must not also count as the line.
            whole_line = at == 0 and category == "process_creation" and _is_whole_line(view, turn.entry.event)
            inside = {rule for _, _, others in matches[1:] for rule in others} if whole_line else ()
            for rule in rules:
                self._hit(rule, hit, turn, counts=rule not in inside)

    def _hit(self, rule: Rule, hit: Hit, turn: _Turn, counts: bool = True) -> None:
        if rule.exemptions and self._excepted(rule, hit):
            return
        if rule.quoted:
            quoted = {place: _quotable(hit.view.get(name)) for place, name in sorted(rule.quoted)}
            hit = replace(hit, quoted=hit.quoted | quoted)
        if rule.action:
            self._report(rule, hit, turn)
        for above, part in rule.feeds if counts else ():
            if above.exemptions and self._excepted(above, hit):
                continue
            turn.arrival = turn.arrival or Arrival(turn.entry.received_us)
            if tipped := self._windows.add(above, part, hit, turn.arrival):
                self._hit(above, tipped, turn)

    def _excepted(self, rule: Rule, hit: Hit) -> bool:
        return any(exemption.covers(hit.view, self._session, hit.time_us) for exemption in rule.exemptions)

    def _report(self, rule: Rule, hit: Hit, turn: _Turn) -> None:
        action, judgement = action_of(rule, hit), turn.judgement
        if action is None:
            return
        # One finding for a rule and an event, however many of its views match; but a signal is about its own event.
        if (rule.id, action, hit.event_id) in turn.reported:
            return
        turn.reported += ((rule.id, action, hit.event_id),)
        shadow = turn.rules.policy.environment(self._session.environment).mode == "shadow"
        # A question that was refused, and the same thing done all the same, are two matters.
        kind = f"{rule.id}/{action}/{shadow:d}/{hit.pending and action in ('ask', 'deny'):d}"

        def make(number: int) -> Finding:
            return make_finding(rule, action, hit, f"{kind}/{number}", turn.entry, self._session, turn.rules)

        new, about = [], fold_subject(rule, hit, turn.entry.event)
        if not (judgement.repeat and self._folding.has(kind, about)):
            new = self._folding.add(kind, about, make, hit.event_id, turn.entry.received_us, hit.pending)
            judgement.findings += new
        if hit.pending:
            judgement.objections.append(new[-1] if new else make(0))


def _as_dict(state: _Progress | SensorWatch) -> dict[str, Any]:
    """Like `dataclasses.asdict`, which spends most of its time on deep copies of numbers."""
    values = ((name, getattr(state, name)) for name in state.__dataclass_fields__)
    return {name: copy.deepcopy(value) if isinstance(value, dict | list) else value for name, value in values}


def _is_whole_line(view: View, event: Event) -> bool:
    return bool(view.get("CommandLine") == (event.get("command") or " ".join(event.get("argv", ()))))


def _quotable(value: object) -> object:
    return (
        value if value is None or type(value) is float or (type(value) is int and abs(value) < 2**63) else brief(value)
    )
