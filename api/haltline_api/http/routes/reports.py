"""Reports, as JSON or as a page."""

import asyncio
from typing import Annotated, Any, Literal
from urllib.parse import unquote

import orjson
from fastapi import Query, Response
from pydantic import Field

from haltline.model.access import Caller
from haltline.model.base import Strict
from haltline.model.errors import NotFoundError
from haltline.model.events import Text
from haltline.model.times import format_time, now_us
from haltline.reports import controls as control_evidence
from haltline.reports import pages
from haltline.reports import postmortem as postmortems
from haltline.reports import posture as postures
from haltline.reports import sample as samples
from haltline.reports.period import parse_period
from haltline.state.case_records import with_old_reviews
from haltline.state.exception_drafts import with_draft
from haltline.state.incidents import concerns
from haltline_api.http.deps import Reader, ServicesDep, SessionId
from haltline_api.http.documents import document_router
from haltline_api.http.services import Services

router = document_router(prefix="/v1/reports", tags=["reports"])

Format = Literal["json", "html"]

_SEED = r"^[A-Za-z0-9._:-]{1,64}$"
_SIZE = 10
_LARGEST = 200


class SignOff(Strict):
    sample: str = Field(max_length=64)
    """The `id` of the sample that was reviewed."""
    week: str | None = None
    seed: str | None = Field(default=None, pattern=_SEED)
    size: int = Field(default=_SIZE, ge=1, le=_LARGEST)
    concerns: dict[str, Annotated[Text, Field(max_length=1000)]] = {}
    """By a session's id or uid."""


@router.get("/postmortem/{incident_id}")
async def postmortem(services: ServicesDep, caller: Reader, incident_id: str, format: Format = "json") -> Response:
    """An incident's postmortem, by its id or its session's, with a draft customer notice and allowlist changes."""
    name = unquote(incident_id)
    await services.catalog.sync("incidents")
    session = await services.catalog.by_incident(name) or await services.find(caller, name)
    incident = services.catalog.standing(session).incident if session and caller.sees(session) else None
    if session is None or incident is None:
        raise NotFoundError(f'no incident "{name}", and no session of that id with an incident')
    [incident] = await with_old_reviews(services, [incident])
    report = await postmortems.postmortem(services, session, incident, await with_draft(services, incident))
    return await _reply(services, "postmortem", caller, format, report)


@router.get("/posture/{session_id}")
async def posture(services: ServicesDep, caller: Reader, session_id: SessionId, format: Format = "json") -> Response:
    """A session on seven checks, each observed, declared or unknown."""
    session = await services.session(caller, session_id)
    return await _reply(services, "posture", caller, format, await postures.posture(services, caller, session))


@router.get("/sample")
async def sample(
    services: ServicesDep,
    caller: Reader,
    week: Annotated[str | None, Query(description="An ISO week such as 2026-W51, or a day in it.")] = None,
    seed: Annotated[str | None, Query(pattern=_SEED)] = None,
    size: Annotated[int, Query(ge=1, le=_LARGEST)] = _SIZE,
    format: Format = "json",
) -> Response:
    """A week's seeded sample of sessions, and who signed it off."""
    draw = await samples.Draw.make(services, caller, week, seed, size)
    return await _reply(services, "sample", caller, format, await samples.sample(services, caller, draw))


@router.post("/sample/sign-off", status_code=201)
async def sign_off(services: ServicesDep, caller: Reader, body: SignOff) -> dict[str, Any]:
    """File the caller's sign-off in each sampled session's log. 409 if the draw no longer gives that sample."""
    draw = await samples.Draw.make(services, caller, body.week, body.seed, body.size)
    return await samples.sign_off(services, caller, draw, body.sample, body.concerns)


@router.get("/controls")
async def controls(
    services: ServicesDep, caller: Reader, since: str | None = None, until: str | None = None, format: Format = "json"
) -> Response:
    """A period's evidence for SOC 2 and ISO 27001, with its gaps. By default, the last 30 days."""
    evidence = await control_evidence.controls(services, caller, parse_period(since, until))
    return await _reply(services, "controls", caller, format, evidence)


async def _reply(services: Services, name: str, caller: Caller, format: Format, body: dict[str, Any]) -> Response:
    made = {"generated": format_time(now_us()), "generated_for": caller.actor}
    report = {"report": name, **made, "scope": {"tenant": caller.tenant, "regions": caller.regions}, **body}
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    if format == "json":
        return Response(orjson.dumps(report), headers=headers, media_type="application/json")
    headers["Content-Security-Policy"] = f"{pages.CONTENT_POLICY}; frame-ancestors 'none'"
    pauses = [pause for pause in services.controls.pauses.values() if concerns(caller, pause)]
    page = await asyncio.to_thread(pages.page, report, services.runtime.settings.url, pauses)
    return Response(page, headers=headers, media_type="text/html")
