"""One session's sliding windows, for all its correlations, within a fixed budget of bytes."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import xxhash

from haltline.detect.evidence import bounded
from haltline.detect.sigma.conditions import View, texts
from haltline.detect.sigma.logsources import KEYWORDS
from haltline.detect.sigma.rules import Correlation, Hit, Rule
from haltline.detect.sigma.sequences import Sequence, SequenceHit
from haltline.detect.sigma.tallies import Tally
from haltline.model.times import SECOND, format_duration

_BUDGET_BYTES = 400_000
_GROUP_BYTES = 120
_MAX_LIST_VALUES = 64


@dataclass(slots=True)
class Arrival:
    """What the windows remember of one event, across its views."""

    received_us: int
    counted: set[tuple[str, str]] = field(default_factory=set)
    trials: dict[tuple[str, str], Tally | Sequence] = field(default_factory=dict)
    """Copies of groups, so that a pending event can be counted without changing the windows."""
    overflowed: list[str] = field(default_factory=list)
    """The correlations that forgot something that could still count."""


class Windows:
    def __init__(self) -> None:
        self._groups: dict[str, dict[str, Tally | Sequence]] = {}  # by correlation; the least recently used first
        self._sizes: dict[str, int] = {}
        self._closings: dict[tuple[str, str], int] = {}

    def add(self, rule: Rule, part: int, hit: Hit, arrival: Arrival) -> Hit | None:
        """Count a hit of the correlation's `part`. Return the correlation's own hit, if it now fires."""
        correlation = rule.correlation
        assert correlation
        name = _group_name(correlation, part, hit.view)
        temporal = correlation.type.startswith("temporal")
        if name is None or (hit.pending and correlation.waits):
            return None
        key = correlation.key
        if not temporal and correlation.type != "value_count" and _values(correlation, part, hit.view):
            if (key, name) in arrival.counted:
                return None
            arrival.counted.add((key, name))
        group = self._trial_copy(key, name, arrival) if hit.pending else self._check_out(key, name)
        group = group or (Sequence() if temporal else Tally())
        if isinstance(group, Sequence):
            result = _follow(group, correlation, part, hit, name)
        else:
            result = self._count(group, rule, part, hit, name, arrival)
        if hit.pending:
            arrival.trials[key, name] = group
        elif isinstance(group, Sequence) or group.times:
            self._groups.setdefault(key, {})[name] = group
            self._sizes[key] = self._sizes.get(key, 0) + group.size + _GROUP_BYTES
        return result

    def trim(self, rules: Mapping[str, Rule], time_us: int, arrival: Arrival) -> None:
        """Over budget, evict from the correlation that holds the most, so that flooding one does not empty another."""
        while sum(self._sizes.values()) > _BUDGET_BYTES:
            key = max(sorted(self._sizes), key=self._sizes.__getitem__)
            name = next(iter(self._groups[key]))
            group, correlation = self._check_out(key, name), rules[key].correlation
            assert group and correlation
            if self._closings.pop((key, name), None) or abs(time_us - group.latest) <= correlation.span_us:
                arrival.overflowed.append(rules[key].label)

    def deadline(self) -> int | None:
        return min(self._closings.values(), default=None)

    def close(self, rules: Mapping[str, Rule], until_us: int | None) -> Iterator[tuple[Rule, Hit]]:
        """End the waiting windows that are due by `until_us` of receipt time, or all of them."""
        for (key, name), due in sorted(self._closings.items(), key=lambda item: (item[1], item[0])):
            if (until_us is None or due <= until_us) and self._closings.get((key, name)) == due:
                tally, correlation = self._check_out(key, name), rules[key].correlation
                assert isinstance(tally, Tally) and correlation
                if hit := self._conclude(tally, correlation, name):
                    yield rules[key], hit

    def retain(self, rules: Mapping[str, Rule]) -> None:
        """After a reload: forget the windows of correlations that are gone."""
        self._groups = {key: groups for key, groups in self._groups.items() if key in rules}
        self._sizes = {key: size for key, size in self._sizes.items() if key in rules}
        self._closings = {place: due for place, due in self._closings.items() if place[0] in rules}

    def dump(self) -> list[Any]:
        return [[key, name, _dump(group)] for key, groups in self._groups.items() for name, group in groups.items()]

    @classmethod
    def load(cls, dumped: list[Any]) -> "Windows":
        windows = cls()
        for key, name, state in dumped:
            group = windows._groups.setdefault(key, {})[name] = _load(state)
            windows._sizes[key] = windows._sizes.get(key, 0) + group.size + _GROUP_BYTES
            if isinstance(group, Tally) and group.closing:
                windows._closings[key, name] = group.closing["due"]
        return windows

    def _trial_copy(self, key: str, name: str, arrival: Arrival) -> Tally | Sequence | None:
        if (key, name) in arrival.trials:
            return arrival.trials[key, name]
        kept = self._groups.get(key, {}).get(name)
        return copy.deepcopy(kept) if isinstance(kept, Tally) else kept and kept.copy()

    def _check_out(self, key: str, name: str) -> Tally | Sequence | None:
        group = self._groups[key].pop(name, None) if key in self._groups else None
        if group:
            self._sizes[key] -= group.size + _GROUP_BYTES
        return group

    def _count(self, tally: Tally, rule: Rule, part: int, hit: Hit, name: str, arrival: Arrival) -> Hit | None:
        correlation = rule.correlation
        assert correlation
        values, result = _values(correlation, part, hit.view), None
        if not values:
            return None
        if tally.closing and hit.time_us > tally.times[0] + correlation.span_us:
            result = self._conclude(tally, correlation, name)
        elif tally.closing and hit.time_us < tally.times[-1] - correlation.span_us:
            return None  # its window has closed
        for value in values:
            if tally.add(correlation, hit.time_us, value, hit.evidence):
                arrival.overflowed.append(rule.label)
        if correlation.waits:
            due = self._closings.setdefault((correlation.key, name), arrival.received_us + correlation.span_us + SECOND)
            kept = replace(hit, view=_keepable(_with_group(correlation, part, hit.view)), evidence=[])
            tally.closing = {"due": due, "hit": asdict(kept)}
        elif rows := tally.tipped(correlation, hit.time_us):
            figures, evidence = tally.take(correlation, rows)
            result = _tipped(
                correlation, replace(hit, view=_with_group(correlation, part, hit.view)), figures, evidence, name
            )
        return result

    def _conclude(self, tally: Tally, correlation: Correlation, name: str) -> Hit | None:
        assert tally.closing
        last, tally.closing = Hit(**tally.closing["hit"]), None
        del self._closings[correlation.key, name]
        figures, evidence = tally.take(correlation, slice(0, len(tally.times)))
        return _tipped(correlation, last, figures, evidence, name) if correlation.holds(figures["total"]) else None


def _follow(sequence: Sequence, correlation: Correlation, part: int, hit: Hit, name: str) -> Hit | None:
    steps = sequence.add(correlation, part, hit)
    if not steps:
        return None
    quoted = {place: value for step in steps for place, value in step.quoted.items()}
    evidence = bounded(each for step in steps for each in step.evidence)
    hit = replace(hit, view=_with_group(correlation, part, hit.view), quoted=quoted)
    return _tipped(correlation, hit, {"count": len(steps), "total": len(steps)}, evidence, name)


def _tipped(correlation: Correlation, hit: Hit, figures: dict[str, Any], evidence: list[str], name: str) -> Hit:
    view = hit.view | figures | {"timespan": format_duration(correlation.span_us / SECOND)}
    return replace(hit, view=view, evidence=evidence, group=name)


def _group_name(correlation: Correlation, part: int, view: View) -> str | None:
    """`None` if the view lacks one of the fields: events with no process id, say, are not one process."""
    values = []
    for name, is_flag in correlation.group_by[part]:
        value = bool(view.get(name)) if is_flag else view.get(name)
        if value is None:
            return None
        values.append(texts(value))
    return xxhash.xxh3_64_hexdigest(ascii(values).encode()) if values else ""


def _with_group(correlation: Correlation, part: int, view: View) -> View:
    """The view with its group's values under their aliases too."""
    pairs = zip(correlation.group_names, correlation.group_by[part], strict=True)
    return view | {alias: view.get(name) for alias, (name, _) in pairs}


def _values(correlation: Correlation, part: int, view: View) -> list[float]:
    name = correlation.value_fields[part]
    if name is None:
        return [1]
    value = view.get(name)
    if correlation.type == "value_count":
        paired = [texts(view.get(each)) for each in correlation.paired_fields[part]]
        counted = texts(value)[:_MAX_LIST_VALUES]
        return [xxhash.xxh3_64_intdigest(ascii([text, *paired]).encode()) >> 1 for text in counted]
    return [float(value)] if isinstance(value, int | float) else []  # floats, because a sum may outgrow JSON's integers


def _keepable(view: View) -> View:
    def short(value: object) -> object:
        if value is None or isinstance(value, int | float):
            return value
        clipped = [text[:512].encode(errors="replace").decode() for text in texts(value)[:8]]
        return clipped[0] if isinstance(value, str) else clipped

    return {name: short(value) for name, value in view.items() if name != KEYWORDS}


def _dump(group: Tally | Sequence) -> dict[str, Any]:
    if isinstance(group, Sequence):
        return {
            "parts": [[list(step) for step in steps] for steps in group.parts],
            "latest": group.latest,
            "size": group.size,
        }
    return _copied({each.name: getattr(group, each.name) for each in fields(group)})


def _load(state: dict[str, Any]) -> Tally | Sequence:
    if "parts" in state:
        return Sequence(
            [[SequenceHit(*step) for step in steps] for steps in state["parts"]], state["latest"], state["size"]
        )
    return Tally(**_copied(state))


def _copied(state: dict[str, Any]) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, list) else value for name, value in state.items()}
