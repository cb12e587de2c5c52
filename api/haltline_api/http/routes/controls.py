"""Standing orders: locks that refuse new sessions, and the pause of automatic response."""

import hashlib
from contextlib import suppress
from typing import Any, Self

from pydantic import model_validator

from haltline.model.access import Caller
from haltline.model.base import Strict
from haltline.model.errors import ForbiddenError, NotFoundError, UnavailableError
from haltline.model.incidents import Lock, Pause
from haltline.model.sessions import Label
from haltline.model.times import now_us
from haltline.state.incidents import concerns
from haltline.state.orders import lapse_time, ordering, require_kafka, sending
from haltline_api.http.deps import Actor, Paging, Reader, ServicesDep
from haltline_api.http.documents import document_router
from haltline_api.http.routes.incidents import Reason
from haltline_api.http.services import Services

router = document_router(prefix="/v1", tags=["controls"])

_LOCKS, _PAUSES = ("/v1/locks", "locks"), ("/v1/pause", "pause --status")


class Selection(Strict):
    """The sessions that match every key given, within the token's scope."""

    approved_by: Label | None = None
    agent: Label | None = None
    tenant: Label | None = None
    reason: Reason = ""

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not (self.approved_by or self.agent or self.tenant):
            raise ValueError("name an approver (approved_by), an agent or a tenant")
        return self


class PauseRequest(Strict):
    reason: Reason = ""


@router.post("/locks", status_code=201)
async def add_lock(services: ServicesDep, caller: Actor, body: Selection) -> dict[str, Any]:
    """Refuse new sessions of an approver, agent or tenant. Running ones are left alone."""
    lock = make_lock(services, caller, body)
    await set_lock(services, lock)
    return _view(lock)


@router.get("/locks")
async def list_locks(services: ServicesDep, caller: Reader, page: Paging) -> dict[str, Any]:
    locks = (lock for lock in services.controls.locks.values() if concerns(caller, lock))
    return page.of(locks, lambda lock: (lock.since, lock.id), _view)


@router.delete("/locks/{lock_id}")
async def lift_lock(services: ServicesDep, caller: Actor, lock_id: str) -> dict[str, Any]:
    await require_kafka(services.runtime, "the change to the lock")
    await services.controls.sync()
    lock = services.controls.locks.get(lock_id)
    if lock is None or not concerns(caller, lock):
        raise NotFoundError(f'no lock "{lock_id}"')
    if not caller.spans(lock.tenant, lock.regions):
        raise ForbiddenError("this lock reaches beyond the token's scope")
    with sending("the change to the lock", *_LOCKS):
        await services.controls.lift(lock, caller.actor)
    return _view(lock)


@router.get("/pause")
async def get_pause(services: ServicesDep, caller: Reader) -> dict[str, Any]:
    """Every pause that touches the token's scope: those that stand, and those that were lifted."""
    controls = services.controls
    pauses, past = (
        [_view(pause) for pause in table.values() if concerns(caller, pause)]
        for table in (controls.pauses, controls.past_pauses)
    )
    return {"paused": bool(pauses), "pauses": pauses, "past": past}


@router.put("/pause")
async def pause(services: ServicesDep, caller: Actor, body: PauseRequest | None = None) -> dict[str, Any]:
    """Stop acting on rules' kill findings, in all that the token covers. Each then waits for a person."""
    order = Pause(**_order(caller, "pause", caller.tenant, body.reason if body else ""))
    await require_kafka(services.runtime, "the pause")
    await services.controls.sync()
    if order.id not in services.controls.pauses:  # pausing again must not move the time at which it began
        order.lapses = lapse_time()
        with sending("the pause", *_PAUSES, order.lapses):
            await services.controls.set(order)
    if (standing := services.controls.pauses.get(order.id)) and standing.lapses:
        with suppress(UnavailableError):  # it is in force, and this write stays queued
            await services.controls.set(standing.model_copy(update={"lapses": None}))
    return await get_pause(services, caller)


@router.delete("/pause")
async def unpause(services: ServicesDep, caller: Actor, id: str | None = None) -> dict[str, Any]:
    """Lift every pause within the token's scope, or the one with `id`. Held incidents go on waiting for a person."""
    async with ordering(services.runtime, "the change to the pause", *_PAUSES):
        await services.controls.sync()
        for order in services.controls.pauses.values():
            if id in (None, order.id) and caller.spans(order.tenant, order.regions):
                await services.controls.lift(order, caller.actor)
    return await get_pause(services, caller)


async def set_lock(services: Services, lock: Lock) -> None:
    async with ordering(services.runtime, "the lock", *_LOCKS):
        await services.controls.set(lock)


def make_lock(services: Services, caller: Caller, selection: Selection) -> Lock:
    if selection.tenant and caller.tenant not in (None, selection.tenant):
        raise NotFoundError(f'no tenant "{selection.tenant}"')
    given = {"approved_by": selection.approved_by, "agent": selection.agent}
    names = services.runtime.redactor.event(given)  # as registered
    return Lock(**_order(caller, "lock", selection.tenant or caller.tenant, selection.reason, **names))


def _order(caller: Caller, kind: str, tenant: str | None, reason: str, **names: str | None) -> dict[str, Any]:
    """The id follows from the scope, so that the same order given twice is one order."""
    scope = {"tenant": tenant, "regions": None if caller.regions is None else sorted(caller.regions), **names}
    name = f"{kind}-{hashlib.sha256(repr(scope).encode()).hexdigest()[:12]}"
    return {**scope, "id": name, "reason": reason or "No reason given", "by": caller.actor, "since": now_us()}


def _view(order: Lock | Pause) -> dict[str, Any]:
    return order.model_dump(mode="json")
