"""What each tenant's agent has done before. A new session's log gets a copy, so that its replay agrees."""

from typing import Any

import orjson

from haltline.detect.baseline import merge
from haltline.model.sessions import Session
from haltline.runtime.context import Runtime

_SESSIONS_KEPT = 200

_Agent = tuple[str, str, str | None]  # by region too: one region's destinations must not enter another's records


class Baselines:
    def __init__(self) -> None:
        self._lessons: dict[_Agent, dict[str, dict[str, Any]]] = {}
        self._agent_of: dict[str, _Agent] = {}

    @classmethod
    async def open(cls, runtime: Runtime) -> "Baselines":
        baselines = cls()
        await runtime.tables.subscribe("baselines", baselines._apply)
        return baselines

    def known_of(self, session: Session) -> dict[str, Any] | None:
        return merge(self._lessons.get((session.region, session.tenant, session.agent), {}).values())

    def _apply(self, uid: str, value: bytes | None) -> None:
        if earlier := self._agent_of.pop(uid, None):
            del self._lessons[earlier][uid]
        if value is None:
            return
        lesson = orjson.loads(value)
        agent = self._agent_of[uid] = (lesson["region"], lesson["tenant"], lesson["agent"])
        lessons = self._lessons.setdefault(agent, {})
        lessons[uid] = lesson["summary"]
        if len(lessons) > _SESSIONS_KEPT:
            self._apply(next(iter(lessons)), None)
