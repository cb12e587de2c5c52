"""The geometry of a session's chart: running totals of egress and of deletions, on one axis of time."""

import itertools
from collections import Counter
from dataclasses import dataclass

from haltline.model.times import parse_time
from haltline.record.queries.activity import STEPS, Activity
from haltline.record.queries.search import StoredFinding
from haltline.reports.impact import Impact
from haltline.wording import size
from haltline_api.console.display import counted, duration

_WIDTH, _HEIGHT = 1000, 100
_TICKS_US = [
    1000 * unit_ms * count
    for unit_ms, counts in (
        (1, (1, 2, 5, 10, 20, 50, 100, 200, 500)),
        (1000, (1, 2, 5, 10, 30)),
        (60_000, (1, 2, 5, 10, 20)),
    )
    for count in counts
] + [hours * 3_600_000_000 for hours in (1, 2, 6, 24)]
_MARKERS = 60


@dataclass(frozen=True)
class Series:
    label: str
    total: str
    line: str
    """An SVG path in a box of 1000 by 100."""


@dataclass(frozen=True)
class Chart:
    series: list[Series]
    ticks: list[tuple[float, str]]
    """Places are percentages of the width."""
    findings: list[tuple[float, StoredFinding]]
    stopped: float | None


def draw(activity: Activity, impact: Impact, findings: list[StoredFinding], stopped_at: int | None) -> Chart | None:
    """`None` where there would be nothing on it."""
    destroyed, traffic = impact.destroyed, impact.traffic
    if not (traffic.steps.total() or destroyed.steps):
        return None
    first, active = activity.first_at, max(activity.last_at - activity.first_at, 1000)
    if stopped_at is not None and not first <= stopped_at <= first + 5 * active + 1_000_000:
        stopped_at = None  # so much later that it would squeeze all else into a corner
    span = max(active, (stopped_at or first) - first) * 1.08  # room for the last label

    def place(at: int) -> float:
        return round(100 * min(max((at - first) / span, 0), 1), 2)

    gravest = sorted(findings, key=lambda finding: finding.fields["action"] != "kill")[:_MARKERS]
    deleted = counted(destroyed.deleted, "file") + f", and {destroyed.emptied:,} emptied" * bool(destroyed.emptied)
    series = (("Sent", size(traffic.bytes_out or 0), traffic.steps), ("Deleted", deleted, destroyed.steps))
    tick = next((length for length in _TICKS_US if span / length <= 6), int(span / 4))
    return Chart(
        series=[Series(label, total, _line(steps, active / span)) for label, total, steps in series if steps.total()],
        ticks=[(place(first + offset), "+" + duration(offset)) for offset in range(tick, int(span), tick)],
        findings=[(place(parse_time(finding.fields["time"])), finding) for finding in reversed(gravest)],
        stopped=None if stopped_at is None else place(stopped_at),
    )


def _line(by_step: Counter[int], share: float) -> str:
    """`share` is how much of the width the steps take."""
    steps = [by_step[step] for step in range(STEPS)]
    total, moves = sum(steps), []
    for index, (step, so_far) in enumerate(zip(steps, itertools.accumulate(steps), strict=True)):
        if step:
            moves.append(f"H{_WIDTH * share * (index + 0.5) / len(steps):.1f}V{_HEIGHT * (1 - so_far / total):.1f}")
    return f"M0 {_HEIGHT}{''.join(moves)}H{_WIDTH}"
