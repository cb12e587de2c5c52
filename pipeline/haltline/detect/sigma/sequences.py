"""The state of a temporal correlation for one group-by value."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson

from haltline.detect.sigma.rules import Correlation, Hit

_MAX_STEPS = 24  # for each part


class SequenceHit(NamedTuple):
    time_us: int
    position: int
    timed: bool
    evidence: list[str]
    quoted: dict[str, Any]

    def before(self, other: "SequenceHit") -> bool:
        if self.timed and other.timed and self.time_us != other.time_us:
            return self.time_us < other.time_us
        return self.position < other.position


@dataclass(slots=True)
class Sequence:
    parts: list[list[SequenceHit]] = field(default_factory=list)
    latest: int = 0
    size: int = 0

    def copy(self) -> "Sequence":
        return Sequence([list(steps) for steps in self.parts], self.latest, self.size)

    def add(self, correlation: Correlation, part: int, hit: Hit) -> list[SequenceHit] | None:
        """Return a step for each part, if this hit completes them. Steps stay, and may complete it again."""
        self.parts = self.parts or [[] for _ in correlation.parts]
        step = SequenceHit(hit.time_us, hit.position, hit.timed, hit.evidence, hit.quoted)
        steps = self.parts[part]
        if len(steps) >= _MAX_STEPS:
            self.size -= _bytes(steps.pop(self._least_useful(steps, step, correlation.span_us)))
        steps.append(step)
        steps.sort(key=lambda each: each[:2])
        self.latest = hit.time_us
        self.size += _bytes(step)
        if sum(map(bool, self.parts)) < correlation.bounds["gte"]:
            return None
        span = correlation.span_us
        ends = {each.time_us for steps in self.parts for each in steps if 0 <= each.time_us - step.time_us <= span}
        for end in sorted(ends):
            inside = [[each for each in steps if end - span <= each.time_us <= end] for steps in self.parts]
            inside[part] = [step]
            if correlation.type == "temporal":
                if len(found := [steps[-1] for steps in inside if steps]) >= correlation.bounds["gte"]:
                    return found
            elif found := _in_order(inside, part):
                return found
        return None

    def _least_useful(self, steps: list[SequenceHit], new: SequenceHit, span: int) -> int:
        """One that is long out of reach, or else the one whose neighbours stand in for it best."""
        if steps[0].time_us < min(new.time_us, self.latest) - 2 * span:
            return 0
        return min(range(1, len(steps) - 1), key=lambda at: steps[at + 1].time_us - steps[at - 1].time_us)


def _in_order(parts: list[list[SequenceHit]], middle: int) -> list[SequenceHit]:
    """Grow a chain outward from the one step of `middle`, taking the nearest that fits each time."""
    chain = list(parts[middle])
    for steps in reversed(parts[:middle]):
        chain[:0] = [step for step in steps if step.before(chain[0])][-1:]
    for steps in parts[middle + 1 :]:
        chain += [step for step in steps if chain[-1].before(step)][:1]
    return chain if len(chain) == len(parts) else []


def _bytes(step: SequenceHit) -> int:
    return len(orjson.dumps(tuple(step)))
