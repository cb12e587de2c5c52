"""The API's HTML reports, for a browser that has the console's cookie and no token."""

from fastapi import Response

from haltline_api.console.rendering import pages
from haltline_api.console.visits import Reading
from haltline_api.http.deps import SessionId
from haltline_api.http.routes import reports

router = pages()


@router.get("/incidents/{incident_id}/postmortem")
async def postmortem(visit: Reading, incident_id: str) -> Response:
    return await reports.postmortem(visit.services, visit.caller, incident_id, format="html")


@router.get("/sessions/{session_id}/posture")
async def posture(visit: Reading, session_id: SessionId) -> Response:
    session = await visit.session(session_id)
    return await reports.posture(visit.services, visit.caller_for(session), session.id, format="html")


@router.get("/reports/sample")
async def sample(visit: Reading, week: str | None = None) -> Response:
    return await reports.sample(visit.services, visit.caller, week, format="html")


@router.get("/reports/controls")
async def controls(visit: Reading, since: str | None = None, until: str | None = None) -> Response:
    return await reports.controls(visit.services, visit.caller, since, until, format="html")
