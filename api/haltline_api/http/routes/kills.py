"""The manual kill switch. It ignores the kill budget, a pause and shadow mode."""

import asyncio
import uuid
from typing import Any

from fastapi import Response

from haltline.model.base import Strict
from haltline.model.refusals import ConflictError
from haltline.model.sessions import Session
from haltline.state.incidents import send_order
from haltline_api.http.deps import Actor, ServicesDep, SessionId
from haltline_api.http.documents import document_router
from haltline_api.http.routes.controls import Selection, make_lock
from haltline_api.http.routes.incidents import OBEYED_WITHIN_SECONDS, OrderRequest, Reason, give_order
from haltline_api.http.services import Services

router = document_router(prefix="/v1", tags=["incidents"])

_ORDERS_AT_ONCE = 200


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
    incident = await give_order(
        services, caller, response, session, "kill", OrderRequest(reason=body.reason if body else "")
    )
    return {"id": session.id, "state": services.state(session), "incident_id": incident.id if incident else None}


@router.post("/kills")
async def kill_sessions(services: ServicesDep, caller: Actor, response: Response, body: BulkKill) -> dict[str, Any]:
    """Kill every session of an approver, agent or tenant that has not ended and is not contained."""
    lock = make_lock(services, caller, body)
    if body.lock and not body.dry_run:  # first, or a session could start between the kills and the lock
        await services.controls.set(lock)
    await services.runtime.tables.sync("sessions", "incidents")
    sessions = [
        session
        for session in services.registry.sessions.values()
        if session.registered and lock.matches(session) and _may_be_running(services, session)
    ]
    if not body.dry_run:
        order_id = uuid.uuid4().hex
        for start in range(0, len(sessions), _ORDERS_AT_ONCE):
            batch = sessions[start : start + _ORDERS_AT_ONCE]
            await asyncio.gather(
                *(
                    send_order(services.runtime, each, "kill", by=lock.by, reason=body.reason, order_id=order_id)
                    for each in batch
                )
            )
        try:
            async with asyncio.timeout(OBEYED_WITHIN_SECONDS):
                for session in sessions:
                    await services.incidents.obeyed(session.uid, order_id)
        except TimeoutError:
            response.status_code = 202
    return {
        "sessions": [{"id": each.id, "tenant": each.tenant, "state": services.state(each)} for each in sessions],
        "lock": lock.model_dump(mode="json") if body.lock and not body.dry_run else None,
    }


def _may_be_running(services: Services, session: Session) -> bool:
    """A session that only its own sandbox reported as ended is killed too."""
    if (state := services.state(session)) == "ended":
        return session.sandbox is not None and session.uid not in services.registry.closed
    return state != "contained"
