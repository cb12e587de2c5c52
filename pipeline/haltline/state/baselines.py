"""The baseline of each tenant's agent, merged from earlier sessions. A new session's log gets a copy, for replay."""

from typing import Any

import orjson

from haltline.detect.baseline import merge
from haltline.model.sessions import Session
from haltline.runtime.context import Runtime
from haltline.state.table import Table

_SESSIONS_KEPT = 200

_Agent = tuple[str, str, str | None]  # by region too: one region's destinations must not enter another's records


class Baselines(Table):
    kind = "baselines"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._summaries: dict[_Agent, dict[str, dict[str, Any]]] = {}
        self._agent_of: dict[str, _Agent] = {}

    def known_of(self, session: Session) -> dict[str, Any] | None:
        return merge(self._summaries.get((session.region, session.tenant, session.agent), {}).values())

    def apply(self, uid: str, value: bytes | None) -> None:
        if earlier := self._agent_of.pop(uid, None):
            del self._summaries[earlier][uid]
        if value is None:
            return
        entry = orjson.loads(value)
        agent = self._agent_of[uid] = (entry["region"], entry["tenant"], entry["agent"])
        summaries = self._summaries.setdefault(agent, {})
        summaries[uid] = entry["summary"]
        if len(summaries) > _SESSIONS_KEPT:
            self.apply(next(iter(summaries)), None)
