"""Suppresses repeats of a finding, and reports their count at growing intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from haltline.detect.evidence import bounded
from haltline.model.findings import Finding
from haltline.model.times import SECOND

_MAX_GROUPS = 100
_MAX_FINDINGS_OF_A_RULE = 1000
_FIRST_WAIT_US = SECOND
_LONGEST_WAIT_US = 60 * SECOND
_MAX_REPEATED_BY = 200


@dataclass(slots=True)
class _Group:
    finding: Finding
    """As last reported."""
    count: int
    repeated_by: list[str]
    """The events that repeated it since."""
    announced: bool
    """Its latest event was pending, so the next that is done is most likely the same action."""
    wait_us: int = _FIRST_WAIT_US
    due: int | None = None

    def report(self) -> Finding:
        evidence = bounded([*self.finding.evidence, *self.repeated_by])
        if self.finding.event_id not in evidence:
            evidence = bounded([*evidence, self.finding.event_id])
        self.finding = self.finding.model_copy(update={"count": self.count, "evidence": evidence})
        self.repeated_by, self.due, self.wait_us = [], None, min(2 * self.wait_us, _LONGEST_WAIT_US)
        return self.finding

    def dump(self) -> list[Any]:
        finding = self.finding.model_dump(mode="json")
        return [finding, self.count, list(self.repeated_by), self.announced, self.wait_us, self.due]


class Suppression:
    def __init__(self) -> None:
        self._groups: dict[str, _Group] = {}  # the least recently used first
        self._made: dict[str, int] = {}

    def add(
        self, kind: str, subject: str, make: Callable[[int], Finding], event_id: str, received_us: int, pending: bool
    ) -> list[Finding]:
        """Return what to report now.

        Only a finding of the same `kind` (rule and action) counts as a repeat, so a first kill is never suppressed.
        `make` is given the finding's number within its kind.
        """
        key = self._key(kind, subject)
        if group := self._groups.pop(key, None):
            self._groups[key] = group
            if pending or not group.announced:
                group.count += 1
                group.repeated_by.append(event_id)
                if len(group.repeated_by) > _MAX_REPEATED_BY // (1 + len(event_id) // 10):
                    del group.repeated_by[0]
                group.due = group.due or received_us + group.wait_us
            group.announced = pending
            return []
        self._made[kind] = self._made.get(kind, 0) + 1
        group = self._groups[key] = _Group(make(self._made[kind]), 1, [], pending)
        if len(self._groups) > _MAX_GROUPS and (oldest := self._groups.pop(next(iter(self._groups)))).due:
            return [oldest.report(), group.finding]
        return [group.finding]

    def has(self, kind: str, subject: str) -> bool:
        return self._key(kind, subject) in self._groups

    def deadline(self) -> int | None:
        return min((group.due for group in self._groups.values() if group.due), default=None)

    def due(self, until_us: int | None) -> list[Finding]:
        """The counts that are due by `until_us` of receipt time, or all that are unreported."""
        return [
            group.report()
            for group in self._groups.values()
            if group.due and (until_us is None or group.due <= until_us)
        ]

    def rearm(self) -> list[Finding]:
        """After a person dismissed the incident, the same behaviour must be able to kill again."""
        kills = [key for key, group in self._groups.items() if group.finding.action == "kill"]
        return [group.report() for group in map(self._groups.pop, kills) if group.due]

    def dump(self) -> dict[str, Any]:
        groups = [[key, *group.dump()] for key, group in self._groups.items()]
        return {"folds": groups, "made": dict(self._made)}

    @classmethod
    def load(cls, dumped: dict[str, Any]) -> "Suppression":
        suppression = cls()
        suppression._made = dict(dumped["made"])
        for key, finding, count, repeated_by, *rest in dumped["folds"]:
            suppression._groups[key] = _Group(Finding.model_validate(finding), count, list(repeated_by), *rest)
        return suppression

    def _key(self, kind: str, subject: str) -> str:
        key = f"{kind}/{subject}"
        return key if key in self._groups or self._made.get(kind, 0) < _MAX_FINDINGS_OF_A_RULE else kind
