"""A compiled condition: a test of one view, and prefilters that let the index skip it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

View = dict[str, Any]


class Prefilter(NamedTuple):
    """Something cheap to look for in a field. `text` is lower case, except for a regular expression."""

    field: str
    kind: Literal["equals", "contains", "regex", "present"]
    text: str


@dataclass(frozen=True, slots=True)
class Condition:
    test: Callable[[View], bool]
    prefilters: frozenset[Prefilter] | None = None
    """The test can only pass if one of these is found. `None` where nothing is known."""
    fields: frozenset[str] = frozenset()


NEVER = Condition(lambda view: False, frozenset())


def all_of(parts: Sequence[Condition]) -> Condition:
    if len(parts) == 1:
        return parts[0]
    tests = tuple(part.test for part in parts)

    def test(view: View) -> bool:
        for each in tests:  # noqa: SIM110 - a generator costs more than most tests do
            if not each(view):
                return False
        return True

    prefilters = min((part.prefilters for part in parts if part.prefilters is not None), key=_commonness, default=None)
    return Condition(test, prefilters, _fields(parts))


def any_of(parts: Sequence[Condition]) -> Condition:
    if len(parts) == 1:
        return parts[0]
    tests = tuple(part.test for part in parts)

    def test(view: View) -> bool:
        for each in tests:  # noqa: SIM110
            if each(view):
                return True
        return False

    known = [part.prefilters for part in parts if part.prefilters is not None]
    return Condition(test, frozenset().union(*known) if len(known) == len(parts) else None, _fields(parts))


def negated(part: Condition) -> Condition:
    inner = part.test
    return Condition(lambda view: not inner(view), None, part.fields)


def texts(value: object) -> list[str]:
    """A field's value as the texts that a rule is compared with: none if absent, several for a list."""
    if value is None:
        return []
    if isinstance(value, list | tuple | set | frozenset):
        return [str(item) for item in value]
    return [str(value).lower() if isinstance(value, bool) else str(value)]


def _fields(parts: Sequence[Condition]) -> frozenset[str]:
    return frozenset().union(*(part.fields for part in parts))


def _commonness(prefilters: frozenset[Prefilter]) -> float:
    """A guess at how often ordinary events show one of `prefilters`. It changes speed only, never a result."""

    def one(prefilter: Prefilter) -> float:
        if prefilter.kind == "present":
            return 10
        if prefilter.kind == "regex":
            return 1.5
        if prefilter.kind == "contains":
            return 4 / len(prefilter.text)
        if prefilter.field in ("op", "outcome", "type", "direction", "Initiated"):
            return 5
        return 0.5

    return max(map(one, prefilters), default=0) + len(prefilters) / 100
