"""Rate limits, so that one session or token cannot starve the rest.

Work is counted in events: a request is 10, and every 512 bytes of it are one more. A caller past its allowance is first
slowed and only then refused, because a flood of deletions is just what the rules need to see.
"""

import asyncio
import math
import time
from weakref import WeakValueDictionary

from fastapi import HTTPException
from prometheus_client import Counter
from pydantic import Field

from haltline.model.access import Caller
from haltline.settings import FromEnvironment

LIMITED = Counter("haltline_requests_limited", "Requests past a rate limit.", ["result"])

_REQUEST_COST, _BYTES_PER_EVENT = 10, 512
_BURST_SECONDS = 10
_LONGEST_WAIT_SECONDS = 2
_SWEEP_AT = 50_000


class LimitSettings(FromEnvironment):
    session_rate: float = Field(default=10_000, gt=0)
    token_rate: float = Field(default=50_000, gt=0)


class Limits:
    def __init__(self, settings: LimitSettings) -> None:
        self._settings = settings
        self._paid_until: dict[tuple[str | None, ...], float] = {}
        self._locks: WeakValueDictionary[tuple[str | None, ...], asyncio.Lock] = WeakValueDictionary()

    async def admit(self, caller: Caller, body_bytes: int) -> None:
        now = time.monotonic()
        wait = self._paid_until.get(_key(caller), now) - now - _BURST_SECONDS
        if wait > _LONGEST_WAIT_SECONDS:
            LIMITED.labels("refused").inc()
            raise HTTPException(429, "this token is past its rate limit", {"Retry-After": str(math.ceil(wait))})
        self.charge(caller, _REQUEST_COST + body_bytes / _BYTES_PER_EVENT)
        if wait > 0:
            LIMITED.labels("slowed").inc()
            await asyncio.sleep(wait)

    def lock_for(self, caller: Caller) -> asyncio.Lock:
        """Held for work that is cheap to ask for and slow to do, so that a caller queues behind only itself."""
        return self._locks.setdefault(_key(caller), asyncio.Lock())

    def charge(self, caller: Caller, events: float) -> None:
        now, key = time.monotonic(), _key(caller)
        if len(self._paid_until) >= _SWEEP_AT and key not in self._paid_until:
            self._paid_until = {known: until for known, until in self._paid_until.items() if until > now}
        rate = self._settings.session_rate if caller.session_uid else self._settings.token_rate
        self._paid_until[key] = max(self._paid_until.get(key, now), now) + events / rate


def _key(caller: Caller) -> tuple[str | None, ...]:
    """A sandbox cannot spend the allowance of the sensor that watches it."""
    return caller.role, caller.session_uid, caller.token_id or caller.name
