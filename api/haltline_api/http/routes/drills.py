"""Judging, signing and filing drills. `haltline drill` runs them, from outside, so that it sees the API fail too."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

import orjson
from prometheus_client import Gauge

from haltline.model.access import Caller
from haltline.model.drills import DrillCheck, DrillReport, DrillResult, is_drill
from haltline.model.errors import ConflictError, NotFoundError, UnavailableError
from haltline.model.log import Entry
from haltline.model.notices import Notice
from haltline.model.sessions import About, Session
from haltline.model.times import now_us, parse_range, parse_time
from haltline.record.store.scope import Scope
from haltline.respond.notify.direct import page_directly
from haltline.respond.runbooks.drills import Pins, check_response, contained_ms
from haltline.runtime.context import REQUEST_SECONDS
from haltline_api.http.deps import Paging, Reader, ServicesDep, allow
from haltline_api.http.documents import document_router
from haltline_api.http.services import Services

router = document_router(prefix="/v1/drills", tags=["drills"])

_LAST = Gauge("haltline_last_drill_timestamp_seconds", "When this API last filed a drill.", ["result"])
_POLL_SECONDS = 0.1
_RECORD_SECONDS = 15

_pins: dict[str, Pins] = {}


async def background(services: Services) -> None:
    """Keep what each drill's targets said of themselves before the leak."""

    def keep(uid: str, state: bytes | None) -> None:
        if state is None:
            _pins.pop(uid, None)
        elif (session := services.registry.sessions.get(uid)) and is_drill(session):
            _pins[uid] = orjson.loads(state).get("pins", {})

    await services.runtime.tables.subscribe("incidents", keep, from_end=True)


@router.get("")
async def list_drills(
    services: ServicesDep, caller: Reader, page: Paging, since: str | None = None, until: str | None = None
) -> dict[str, Any]:
    """Signed results, newest first."""
    results = await services.store.drills(Scope(caller.tenant, caller.regions), *parse_range(since, until))
    return page.of(results, lambda result: (parse_time(result["started"]), result["uid"]), dict)


@router.post("")
async def file_drill(
    services: ServicesDep, caller: Annotated[Caller, allow("orchestrator")], report: DrillReport
) -> Any:
    """Wait for a drill's containment, judge it, and file the signed result. A drill has one: the first."""
    session = await _session(services, caller, report)
    with suppress(UnavailableError):
        if earlier := (await services.store.page(session, types=["drill"]))[0]:
            return {"result": orjson.loads(earlier[0].stored)["event"]["result"], "paged": []}
    result = await _judge(services, session, report, caller)
    signed = services.store.keys.sign(result.model_dump(mode="json"))
    entry = Entry.own(session, {"type": "drill", "id": "drill", "result": signed}, by=caller.name)
    entry.time_us = result.started
    await services.runtime.log.append(session.region, [entry], timeout=REQUEST_SECONDS)
    _LAST.labels("passed" if result.passed else "failed").set_to_current_time()
    return {
        "result": signed,
        "paged": await _page(services, session, result) if report.page and not result.passed else [],
    }


async def _session(services: Services, caller: Caller, report: DrillReport) -> Session:
    """A drill that failed before it could register still needs a log to be filed in."""
    session = await services.find(caller, report.session_id)
    unregistered = bool(report.failure) and report.session_id.startswith("drill-")
    if session is None and not unregistered:
        raise NotFoundError(f'no session "{report.session_id}"')
    if session and not (is_drill(session) if session.registered else unregistered):
        raise ConflictError(f'session "{report.session_id}" is not a drill')
    return session or await services.unregistered(caller, report.session_id)


async def _judge(services: Services, session: Session, report: DrillReport, caller: Caller) -> DrillResult:
    failure = services.runtime.redactor.text(report.failure)
    checks = [DrillCheck(name="tripped", passed=not failure, detail=failure or "a planted secret was leaked")]
    if not failure:
        await services.incidents.until(
            lambda: (found := services.catalog.standing(session).incident) and found.state != "containing",
            report.within_seconds,
        )
    incident = services.catalog.standing(session).incident
    if not failure:
        checks += check_response(session, incident, _pins.get(session.uid, {}), report.within_seconds)
        checks += [await _recorded(services, session)] if incident else []
    if failed := [check.detail.rstrip(".") for check in checks if not check.passed]:
        away = _away(services)
        summary = f"The drill failed: {failed[0]}." + f" Not ready: {', '.join(away)}." * bool(away)
    else:
        summary = f"The drill passed: contained in {contained_ms(incident):,.0f} ms."
    bundle = services.runtime.config.bundle
    return DrillResult(
        **session.model_dump(include={"uid", "tenant", "region", "environment"}),
        session_id=session.id,
        orchestrator=session.sandbox.orchestrator if session.sandbox else None,
        by=caller.actor,
        started=session.started if session.registered else min(report.started, session.started),
        filed=now_us(),
        passed=not failed,
        summary=summary,
        checks=checks,
        within_seconds=report.within_seconds,
        incident_id=incident.id if incident else None,
        stop_ms=incident.stop_ms if incident else None,
        contained_ms=contained_ms(incident),
        steps=incident.steps if incident else [],
        rules_version=bundle.rules_version,
        policy_version=bundle.policy_version,
    )


async def _recorded(services: Services, session: Session) -> DrillCheck:
    """The kill path works without the store, so a drill that ignored it would miss a record that has stopped."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_RECORD_SECONDS):
            while True:
                with suppress(UnavailableError):
                    if (await services.store.page(session, limit=1, types=["incident"]))[0]:
                        return DrillCheck(name="recorded", passed=True, detail="the incident is in the record")
                await asyncio.sleep(_POLL_SECONDS)
    return DrillCheck(
        name="recorded", passed=False, detail=f"the incident was not in the record after {_RECORD_SECONDS} s"
    )


def _away(services: Services) -> list[str]:
    working = {beat.role for beat in services.health.alive() if beat.ready}
    return [role for role in ("engine", "responder", "recorder") if role not in working]


async def _page(services: Services, session: Session, result: DrillResult) -> list[str]:
    """The responder delivers pages. If it is down, or did not answer the drill, this process tries as well."""
    notice = Notice(id="drill", kind="page", time=result.filed, session=About.of(session), text=result.summary)
    doubtful = "responder" in _away(services) or result.incident_id is None
    if doubtful and (reached := await page_directly(notice, services.runtime.settings.url)):
        return reached
    await services.runtime.send_notice(notice, timeout=REQUEST_SECONDS)
    return [] if "responder" in _away(services) else ["responder"]
