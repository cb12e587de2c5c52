"""Asking the engine: an entry goes in through the session's log, and the answer comes back on `replies`."""

import asyncio
import secrets

from haltline.model.approvals import Answer
from haltline.model.errors import UnavailableError
from haltline.model.log import Entry
from haltline.runtime.context import Runtime
from haltline.state.table import Table


class Replies(Table):
    kind = "replies"
    from_end = True

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._waiting: dict[str, asyncio.Future[Answer]] = {}

    async def ask(self, region: str, entries: list[Entry], timeout: float) -> Answer:
        """Append one session's entries, and return the engine's answer to the last. Raises `UnavailableError`."""
        key = entries[-1].reply = secrets.token_hex(12)
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[key] = answer
        try:
            async with asyncio.timeout(timeout):
                await self._runtime.log.append(region, entries, timeout=timeout)
                return await answer
        except TimeoutError:
            raise UnavailableError("the engine did not answer in time") from None
        finally:
            del self._waiting[key]

    def apply(self, key: str, value: bytes | None) -> None:
        if value and (answer := self._waiting.get(key)) and not answer.done():
            answer.set_result(Answer.model_validate_json(value))
