"""The ids of used sign-in links and of ended sign-ins. They are kept in Kafka, so that every API knows them."""

import asyncio
import secrets

from haltline.model.errors import UnavailableError
from haltline.model.times import SECOND, now_us
from haltline.runtime.context import REQUEST_SECONDS, Runtime

_PREFIX = "spent/"
_START_SECONDS = 30


class UsedIds:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._claims: dict[str, bytes] = {}
        self._loading = runtime.spawn(runtime.tables.subscribe("controls", self._apply))

    async def has(self, name: str) -> bool:
        if not self._loading.done() and not (await asyncio.wait([self._loading], timeout=_START_SECONDS))[0]:
            raise UnavailableError("Kafka does not answer")
        return name in self._claims

    async def use(self, name: str, seconds: int) -> bool:
        """Remember `name` for as long as it could be used. Of any callers that race, one is told true."""
        if await self.has(name):
            return False
        now = now_us()
        stale = [old for old, claim in self._claims.items() if int(claim.split()[0]) < now]
        mine = f"{now + 2 * seconds * SECOND} {secrets.token_hex(8)}".encode()
        await asyncio.gather(self._write(name, mine), *(self._write(old, None) for old in stale))
        await self._runtime.tables.sync("controls")
        return self._claims.get(name) == mine

    async def _write(self, name: str, claim: bytes | None) -> None:
        await self._runtime.put("controls", None, _PREFIX + name, claim, timeout=REQUEST_SECONDS)

    def _apply(self, key: str, claim: bytes | None) -> None:
        if key.startswith(_PREFIX):
            name = key.removeprefix(_PREFIX)
            if claim is None:
                self._claims.pop(name, None)
            else:
                self._claims.setdefault(name, claim)
