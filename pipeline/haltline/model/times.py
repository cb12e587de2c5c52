"""Instants and durations. Inside haltline an instant is whole microseconds since the epoch."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from haltline.model.errors import InvalidError
from haltline.regex import regex

SECOND = 1_000_000
DAY_US = 86_400 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LATEST_US = 253_402_300_799 * SECOND  # the end of the year 9999
_NUMBER = regex(r"\d{1,20}(\.\d{1,20})?([eE][+-]?\d{1,2})?", re.ASCII)
_DURATION = regex(r"(\d{1,11}(?:\.\d+)?) ?([smhd])", re.ASCII)
_DATE = regex(r"\d{4}-\d\d-\d\d|\d{8}", re.ASCII)
_TOO_SHORT = regex(r"[1-9]\d{0,6}")  # a year or an age with no unit, which as an epoch time would be in 1970
_UNIT_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_NOT_A_TIME = "expected RFC 3339, or epoch seconds, milliseconds, microseconds or nanoseconds"


def now_us() -> int:
    return time.time_ns() // 1000


def parse_time(value: object) -> int:
    """Read RFC 3339 (UTC unless it has an offset) or an epoch number, whose size tells its unit."""
    if isinstance(value, str):
        is_number = ":" not in value and _NUMBER.fullmatch(value.strip())
        instant = _from_epoch(Decimal(value)) if is_number else _from_text(value)
    elif isinstance(value, datetime):
        instant = _from_datetime(value)
    elif isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e21:
        instant = _from_epoch(value if isinstance(value, int) else Decimal(repr(value)))
    else:
        raise ValueError(_NOT_A_TIME)
    if not 0 <= instant <= _LATEST_US:
        raise ValueError("must lie between the years 1970 and 9999")
    return instant


def time_or(value: object, default_us: int) -> int:
    """`parse_time`, with a default for what is missing or is not a time."""
    try:
        return parse_time(value)
    except ValueError:
        return default_us


@lru_cache(maxsize=1)  # the events of a request that give no time all get that of its receipt
def format_time(instant_us: int) -> str:
    """RFC 3339 in UTC, always with six decimals, so that text order is time order."""
    return f"{_format_second(instant_us // SECOND)}.{str(instant_us % SECOND).zfill(6)}Z"


@lru_cache(maxsize=256)
def _format_second(second: int) -> str:
    return (_EPOCH + timedelta(seconds=second)).isoformat()[:-6]


def parse_duration(value: object) -> float:
    """Read `90d`, `10m` and the like as seconds."""
    if not isinstance(value, str) or not (match := _DURATION.fullmatch(value.strip())):
        raise ValueError(f"{value!r} is not a duration: give a number and a unit (s, m, h or d), such as 90d")
    seconds = float(match[1]) * _UNIT_SECONDS[match[2]]
    if not 0 < seconds <= 365_000 * 86_400:  # so that now plus a duration is still a time
        raise ValueError("a duration must be longer than zero, and at most 365000d")
    return seconds


def format_duration(seconds: float) -> str:
    for unit, size in _UNIT_SECONDS.items():
        if seconds % size == 0:
            return f"{int(seconds // size)}{unit}"
    return f"{Decimal(repr(seconds)):f}s"


def _from_epoch(number: int | Decimal) -> int:
    if number < 1e11:
        return int(number * SECOND)
    if number < 1e14:
        return int(number * 1000)
    return int(number) if number < 1e17 else int(number) // 1000


def _from_text(text: str) -> int:
    try:
        return (datetime.fromisoformat(text) - _EPOCH) // _MICROSECOND
    except (ValueError, TypeError):  # it is not spelt in the usual way, or has no offset
        pass
    try:
        return _from_datetime(datetime.fromisoformat(text.strip().upper().replace("9:60", "9:59")))  # a leap second
    except (ValueError, OverflowError):
        raise ValueError(_NOT_A_TIME) from None


def _from_datetime(moment: datetime) -> int:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


_AS_DURATION = WithJsonSchema({"type": "string", "pattern": r"^[0-9]{1,11}(\.[0-9]+)? ?[smhd]$", "examples": ["90d"]})
_AS_INSTANT = WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number", "minimum": 0}]})

Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration), _AS_DURATION]
"""Seconds in a model; `10m` in a document."""

Instant = Annotated[int, BeforeValidator(parse_time), PlainSerializer(format_time), _AS_INSTANT]
"""Microseconds in a model; RFC 3339 in a document."""


class TimeRange(NamedTuple):
    since_us: int = 0
    until_us: int = _LATEST_US
    """The first moment that is left out."""


ALWAYS = TimeRange()


def parse_range(since: str | float | None, until: str | float | None) -> TimeRange:
    """Read the two options of any command, route or form. Each is a time, a date or an age, or is left out."""
    start, end = _option("since", since, 0), _option("until", until, DAY_US)
    if start is not None and end is not None and start >= end:
        raise InvalidError("since: must be before until. An age counts back from now, so since takes the greater one")
    return TimeRange(start or 0, _LATEST_US if end is None else end)


def _option(name: str, given: str | float | None, into_day_us: int) -> int | None:
    """`into_day_us` says which moment of its day a date stands for."""
    if given is None or not (text := str(given).strip().removesuffix("UTC").removesuffix("ago").strip()):
        return None
    with suppress(ValueError):
        return max(0, now_us() - int(parse_duration(text) * SECOND))
    with suppress(ValueError):
        if _DATE.fullmatch(text):
            return min(max(0, _from_text(text) + into_day_us), _LATEST_US)
        if not _TOO_SHORT.fullmatch(text):
            return parse_time(text)
    raise InvalidError(f"{name}: expected RFC 3339 such as 2026-03-01 or 2026-03-01T09:00:00Z, or an age such as 7d")
