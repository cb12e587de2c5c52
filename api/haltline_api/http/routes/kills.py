"""The manual kill switch. It ignores the kill budget, a pause and shadow mode."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import Response

from haltline.model.base import Strict
from haltline.model.errors import ConflictError, UnavailableError
from haltline.model.sessions import Session
from haltline.state.listings import Filter, Listing, term
from haltline_api.http import ordering
from haltline_api.http.deps import Actor, ServicesDep, SessionId
from haltline_api.http.documents import document_router
from haltline_api.http.routes.controls import Selection, make_lock, set_lock
from haltline_api.http.routes.incidents import Reason

router = document_router(prefix="/v1", tags=["incidents"])


class Kill(Strict):
    reason: Reason = ""


class BulkKill(Selection):
    lock: bool = False
    """Also refuse new sessions of the same."""
    dry_run: bool = False
    """Only list the sessions."""


@router.post("/sessions/{session_id}/kill")
async def kill_session(
    services: ServicesDep, caller: Actor, response: Response, session_id: SessionId, body: Kill | None = None
) -> dict[str, Any]:
    """Contain a session. The reply says that this has begun, not that it is done; 202 says only that it is queued."""
    session = await services.session(caller, session_id)
    if not session.registered:
        raise ConflictError("this session was never registered, so it has no sandbox or credentials to act on")
    begun = await ordering.kill(services, [session], caller.actor, body.reason if body else "")
    response.status_code = 200 if begun else 202
    incident = services.catalog.standing(session).incident if begun else None
    return {"id": session.id, "state": services.state(session), "incident_id": incident.id if incident else None}


@router.post("/kills")
async def kill_sessions(services: ServicesDep, caller: Actor, response: Response, body: BulkKill) -> dict[str, Any]:
    """Kill every session of an approver, agent or tenant that has not ended and is not contained."""
    lock, lock_error = make_lock(services, caller, body), None
    if locks := body.lock and not body.dry_run:  # first, or a session could start between the kills and the lock
        try:
            await set_lock(services, lock)
        except UnavailableError as error:  # the kills need no Kafka
            locks, lock_error = False, str(error)
    with suppress(UnavailableError):
        await services.catalog.sync("incidents")

    def is_chosen(session: Session) -> bool:
        return session.registered and lock.matches(session)

    async def kill(chosen: list[Session]) -> list[Session]:
        if chosen and not body.dry_run and not await ordering.kill(services, chosen, lock.by, body.reason):
            response.status_code = 202
        return chosen

    names = [term(kind, name) for kind, name in (("approver", lock.approved_by), ("agent", lock.agent)) if name]
    running = Listing(
        services.catalog, replace(caller, tenant=lock.tenant), Filter(all_terms=names, may_be_running=True)
    )
    sessions, errors = await kill([each for each in running.live() if is_chosen(each)]), {"lock_error": lock_error}
    try:  # only now, because the open sessions must not wait for the store
        live = {session.uid for session in running.live()}
        idle = [each.uid async for each in running.every() if is_chosen(each) and each.uid not in live]
        sessions += await kill([session for uid in idle if (session := await services.catalog.by_uid(uid))])
    except UnavailableError as error:
        response.status_code, errors["archive_error"] = 202, str(error)
    return {
        "sessions": [{"id": each.id, "tenant": each.tenant, "state": services.state(each)} for each in sessions],
        "lock": lock.model_dump(mode="json") if locks else None,
        **{name: error for name, error in errors.items() if error},
    }
