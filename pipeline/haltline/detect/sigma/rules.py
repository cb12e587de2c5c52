"""Compiled rules, and the hits that pass from a rule to the correlations that use it."""

from dataclasses import dataclass, field
from typing import Any

from haltline.detect.exceptions import Exemption
from haltline.detect.sigma.conditions import Condition, View
from haltline.detect.sigma.logsources import Schema
from haltline.detect.sigma.syntax import CorrelationType, Extension
from haltline.detect.sigma.values import COMPARISONS
from haltline.model.documents import YamlDocument
from haltline.model.findings import Action


@dataclass(eq=False, slots=True)
class Rule:
    id: str
    name: str
    title: str
    level: str
    tags: list[str]
    extension: Extension
    document: YamlDocument
    schema: Schema
    """Of a correlation: the views of all its parts."""
    action: Action | None = None
    """`None` for a rule that is switched off, or is only a part of correlations."""
    condition: Condition | None = None
    correlation: "Correlation | None" = None
    feeds: list[tuple["Rule", int]] = field(default_factory=list)
    """The correlations that it is a part of, and its place in each."""
    quoted: set[tuple[str, str]] = field(default_factory=set)
    """What their reasons take from its view, as `(part.field, field)`."""
    exemptions: list[Exemption] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.name or self.id


@dataclass(slots=True)
class Correlation:
    type: CorrelationType
    parts: list[Rule]
    span_us: int
    bounds: dict[str, float]
    group_by: list[list[tuple[str, bool]]]
    """For each part: the fields that make the group, and whether each is a flag, which is false where absent."""
    group_names: list[str]
    value_fields: list[str | None]
    """For each part: the field that is counted, summed or averaged."""
    paired_fields: list[list[str]]
    """For each part: the further fields that make a counted value distinct."""
    key: str
    """Names its windows. It stays the same when a reload changes a threshold, a timespan or the parts' conditions."""
    waits: bool
    """A later event could undo the result (`lt`, `eq`), so it is only known when the window closes."""

    def holds(self, value: float) -> bool:
        return all(COMPARISONS[name](value, limit) for name, limit in self.bounds.items())


@dataclass(slots=True)
class Hit:
    """A rule matched: on one view, or as a correlation that this view tipped."""

    view: View
    event_id: str
    evidence: list[str]
    time_us: int
    """On the windows' clock."""
    position: int
    """Of the view, in order of arrival."""
    timed: bool
    """False where the event's own time was not believed, so that only `position` tells its order."""
    pending: bool = False
    quoted: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
