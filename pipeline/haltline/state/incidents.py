"""What the responder has decided, and operators' standing orders, as every other role reads them."""

import asyncio

import orjson

from haltline.model.incidents import Incident, Lock, Pause
from haltline.model.sessions import Session, SessionState
from haltline.model.times import now_us
from haltline.runtime.context import REQUEST_SECONDS, Runtime


class Controls:
    """Locks and pauses, by id. They share the `controls` table with other standing orders."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.locks: dict[str, Lock] = {}
        self.pauses: dict[str, Pause] = {}
        self.past_pauses: dict[str, Pause] = {}

    @classmethod
    async def open(cls, runtime: Runtime) -> "Controls":
        controls = cls(runtime)
        await runtime.tables.subscribe("controls", controls._apply)
        return controls

    def pause_for(self, session: Session) -> Pause | None:
        return next((pause for pause in self.pauses.values() if pause.matches(session)), None)

    async def set(self, order: Lock | Pause) -> None:
        order.reason = self._runtime.redactor.text(order.reason)
        await self._write(order, order.model_dump_json().encode())

    async def lift(self, order: Lock | Pause, by: str) -> None:
        """A pause is kept, as history: evidence for a period must admit the time for which the switch was off."""
        if isinstance(order, Pause):
            past = order.model_copy(update={"id": f"{order.id}-{order.since}", "until": now_us(), "lifted_by": by})
            await self._write(past, past.model_dump_json().encode())
        await self._write(order, None)

    async def _write(self, order: Lock | Pause, value: bytes | None) -> None:
        kind = "lock" if isinstance(order, Lock) else "pause"
        await self._runtime.put("controls", None, f"{kind}/{order.id}", value, timeout=REQUEST_SECONDS)
        await self._runtime.tables.sync("controls")

    def _apply(self, key: str, value: bytes | None) -> None:
        kind, _, name = key.partition("/")
        if kind == "lock":
            if value is None:
                self.locks.pop(name, None)
            else:
                self.locks[name] = Lock.model_validate_json(value)
        elif kind == "pause":
            if value is None:
                self.pauses.pop(name, None)
            else:
                pause = Pause.model_validate_json(value)
                (self.pauses if pause.until is None else self.past_pauses)[name] = pause


class IncidentTable:
    def __init__(self, controls: Controls) -> None:
        self.controls = controls
        self.incidents: dict[str, Incident] = {}
        """By their session's uid."""
        self._uids: dict[str, str] = {}
        self._changed = asyncio.Event()

    @classmethod
    async def open(cls, runtime: Runtime) -> "IncidentTable":
        incidents = cls(await Controls.open(runtime))
        await runtime.tables.subscribe("incidents", incidents._apply)
        return incidents

    def get(self, incident_id: str) -> Incident | None:
        return self.incidents.get(self._uids.get(incident_id, ""))

    def session_state(self, uid: str) -> SessionState | None:
        """`None` where no incident decides it."""
        incident = self.incidents.get(uid)
        return incident.session_state if incident else None

    def lock_for(self, session: Session) -> Lock | None:
        return next((lock for lock in self.controls.locks.values() if lock.matches(session)), None)

    async def obeyed(self, uid: str, order_id: str) -> Incident:
        """Wait until the session's incident shows that the responder has acted on an order."""
        while not ((incident := self.incidents.get(uid)) and any(each.id == order_id for each in incident.decisions)):
            await self._changed.wait()
        return incident

    def _apply(self, uid: str, value: bytes | None) -> None:
        if value is None:
            if incident := self.incidents.pop(uid, None):
                del self._uids[incident.id]
        elif stored := orjson.loads(value).get("incident"):
            incident = self.incidents[uid] = Incident.model_validate(stored)
            self._uids[incident.id] = uid
            self._changed.set()
            self._changed = asyncio.Event()
