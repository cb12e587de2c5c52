"""Runs the hits and near misses that rules carry, through the same intake and core as live events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import orjson
from pydantic import Field, ValidationError

from haltline.detect.core import Judge, Ruleset
from haltline.detect.rules import Rule, RuleTest, holds_only_tests
from haltline.ingest.intake import admit
from haltline.model.base import Strict
from haltline.model.bundle import Bundle
from haltline.model.documents import read_documents
from haltline.model.errors import InvalidError, did_you_mean, explain
from haltline.model.events import validate_event
from haltline.model.findings import SEVERITY, Finding
from haltline.model.log import Entry, Origin
from haltline.model.policy import Policy, policy_document
from haltline.model.sessions import Session
from haltline.model.times import SECOND, Instant, parse_duration, parse_time

_START_US = parse_time("2026-01-05T09:00:00Z")
_SESSION = {
    "id": "test",
    "uid": "test",
    "correlation_id": "test",
    "region": "local",
    "started": _START_US,
    "approved_by": "dana@example.com",
    "workspace": "/workspace/app",
    "home": "/home/agent",
    "allowed_hosts": ["packages.example.com"],
}
_TYPE_BY_FIELD = {"command": "command", "argv": "command", "op": "file", "query": "dns"}
_MAX_REPEAT = 100_000


class _SeparateTests(Strict):
    tests_of: str
    tests: list[RuleTest] = Field(min_length=1)


class _Recorded(Strict):
    """A step that is taken as it was stored. It is redacted already, and `facts` is what ingest saw before that."""

    recorded: dict[str, Any]
    received: Instant
    origin: Origin = "sensor"
    facts: dict[str, Any] = {}

    def entry(self, session: Session) -> Entry:
        event = self.recorded | {"session_id": session.id}
        event = event if self.origin == "haltline" else validate_event(event)
        time_us = parse_time(event["time"]) if event.get("time") else self.received
        return Entry.make(session, event, self.origin, self.received, time_us, facts=self.facts)


@dataclass(frozen=True, slots=True)
class TestResult:
    rule: str
    name: str
    where: str
    failure: str | None
    reason: str | None = None
    """Of the finding, where the rule fired."""


def run_tests(bundle: Bundle, only: Sequence[str] = ()) -> list[TestResult]:
    """`only` names rules by id or name. For a rule's own tests, only the placeholders of the policy count."""
    placeholders = Ruleset.compile(bundle).policy.placeholders if bundle.policy else {}
    compiled: dict[bytes, Ruleset] = {}

    def ruleset(policy: dict[str, Any]) -> Ruleset:
        # Only these keys change what the rules compile to, and compiling is most of a test's time.
        policy = {"placeholders": placeholders} | policy
        shaping = {key: policy.get(key) for key in ("thresholds", "rules", "exceptions", "placeholders")}
        if (text := orjson.dumps(shaping)) not in compiled:
            compiled[text] = Ruleset.compile(Bundle(rules=bundle.rules, policy=text.decode(), policy_name="its policy"))
        return replace(compiled[text], policy=Policy.model_validate(policy))

    rules = ruleset({}).rules
    references = [reference for rule in rules for reference in (rule.id, rule.name)]
    for reference in only:
        if reference not in references:
            raise InvalidError(f'no rule has the id or name "{reference}"{did_you_mean(reference, references)}')

    def run(rule: Rule, test: RuleTest, where: str, policy: dict[str, Any]) -> TestResult:
        try:
            # A part of a correlation makes no finding of its own, so it is given an action for its tests.
            own = {} if rule.action else {"rules": {rule.id: {"action": "alert"}}}
            found = [each for each in findings_of(test, ruleset(own | policy)) if each.rule == rule.id]
            return TestResult(
                rule.label, test.name, where, _failure(rule, test, found), found[0].reason if found else None
            )
        except KeyError as error:  # nothing validates the entries that a test writes in our name
            return TestResult(rule.label, test.name, where, f"cannot run: an event lacks {error}")
        except (InvalidError, ValueError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            return TestResult(rule.label, test.name, where, f"cannot run: {cause}")

    cases = [
        (rule, test, rule.document.where(["haltline", "tests", at]), test.policy)
        for rule in rules
        for at, test in enumerate(rule.extension.tests)
    ]
    cases += _separate_tests(bundle, rules)
    return [run(*case) for case in cases if not only or {case[0].id, case[0].name} & {*only}]


def _separate_tests(bundle: Bundle, rules: list[Rule]) -> Iterator[tuple[Rule, RuleTest, str, dict[str, Any]]]:
    """These guard an operator's whole set-up, so the operator's policy, if there is one, takes the place of theirs."""
    by_reference = {reference: rule for rule in rules for reference in (rule.id, rule.name) if reference}
    policy = policy_document(bundle.policy, bundle.policy_name).data if bundle.policy.strip() else None
    files = ((name, text) for name, text in bundle.rules.items() if "tests_of" in text)
    for document in filter(holds_only_tests, (each for name, text in files for each in read_documents(text, name))):
        written = document.validate(_SeparateTests)
        if written.tests_of not in by_reference:
            hint = did_you_mean(written.tests_of, by_reference)
            raise document.error(["tests_of"], f'no rule has the id or name "{written.tests_of}"{hint}')
        for at, test in enumerate(written.tests):
            yield (
                by_reference[written.tests_of],
                test,
                document.where(["tests", at]),
                test.policy if policy is None else policy,
            )


def _failure(rule: Rule, test: RuleTest, found: list[Finding]) -> str | None:
    if test.fires is False:
        return f"fired at {found[0].event_id}: {found[0].reason}" if found else None
    if not found:
        return "did not fire"
    wanted = (rule.action or "alert") if test.fires is True else test.fires
    strongest = max((each.action for each in found), key=SEVERITY.__getitem__)
    return None if strongest == wanted else f"fired with {strongest}, not {wanted}"


def findings_of(test: RuleTest, rules: Ruleset) -> list[Finding]:
    session = Session.model_validate(_SESSION | test.session)
    judge = Judge(session)
    start = Entry.own(session, session.start_event(), session.started)
    entries = (start, *_entries([test.event] if test.event else test.events, session))
    judgements = [judge.observe(entry, rules) for entry in entries]
    for judgement in judgements:
        for failure in judgement.failures:  # or a test that expects no finding would pass by it
            raise failure.error
    return [finding for judgement in judgements for finding in judgement.findings] + judge.flush()


def _entries(steps: list[dict[str, Any]], session: Session) -> Iterator[Entry]:
    now, number = session.started, 0
    for step in steps:
        if "recorded" in step:
            entry = _Recorded.model_validate(step).entry(session)
            now = entry.received_us
            yield entry
            continue
        fields = {key: value for key, value in step.items() if key not in ("repeat", "every", "after", "origin")}
        repeat, origin = step.get("repeat", 1), step.get("origin", "sensor")
        if not isinstance(repeat, int) or not 0 < repeat <= _MAX_REPEAT:
            raise ValueError(f"repeat must be a number from 1 to {_MAX_REPEAT}")
        if origin not in ("session", "sensor", "haltline"):
            raise ValueError("origin must be session, sensor or haltline")
        kind = fields.get("type") or next((_TYPE_BY_FIELD[key] for key in _TYPE_BY_FIELD if key in fields), "network")
        defaults = {"type": kind, "session_id": session.id} | ({"cwd": session.workspace} if kind == "command" else {})
        for n in range(1, repeat + 1):
            now += int(parse_duration(step.get("after" if n == 1 else "every", "1s")) * SECOND)
            number += 1
            event = {"id": f"e{number}", **defaults, **orjson.loads(orjson.dumps(fields).replace(b"{n}", b"%d" % n))}
            yield Entry.own(session, event, now) if origin == "haltline" else admit(event, session, origin, now)
