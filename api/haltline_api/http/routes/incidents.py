"""Incidents, what people decide about them and add to them, and their receipts."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import Path, Query, Response
from pydantic import Field, StringConstraints

from haltline.model.access import Caller
from haltline.model.base import Strict
from haltline.model.casework import Change, ReviewVerdict
from haltline.model.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from haltline.model.incidents import Choice, Incident, IncidentState
from haltline.model.sessions import Session
from haltline.record.evidence.signing import Keyring
from haltline.respond.runbooks import casework
from haltline.respond.runbooks.choices import choices
from haltline.respond.runbooks.definitions import runbooks_of
from haltline.respond.runbooks.orders import Order, objection
from haltline.respond.runbooks.status import receipt
from haltline.state import case_records
from haltline.state.exception_drafts import with_draft, without_draft
from haltline.state.listings import Filter, Listing
from haltline.wording import shorten
from haltline_api.http import ordering
from haltline_api.http.deps import Actor, Live, Paging, Reader, ServicesDep, Viewer
from haltline_api.http.documents import document_router
from haltline_api.http.routes import records
from haltline_api.http.services import Services

router = document_router(prefix="/v1/incidents", tags=["incidents"])

Reason = Annotated[str, Field(max_length=4000)]
Number = Annotated[int, Path(ge=1, lt=2**31)]
IncidentOrder = Literal["approve", "dismiss", "retry", "close"]

_LONGEST_LINE = 300
_OLD_REVIEWS_SECONDS = 3
_Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=_LONGEST_LINE)]


class _Repeatable(Strict):
    key: Annotated[str, Field(max_length=200)] | None = None
    """A request that is sent again with the same key is carried out once."""

    def order_id(self, caller: Caller, what: object) -> str:
        return ordering.order_id_for(self.key, caller.actor, what, self.model_dump())


class OrderRequest(_Repeatable):
    reason: Reason = ""
    force: bool = False
    """For a retry: act on the sandbox's name even though a later session registered it."""
    etag: str | None = None
    """That of one of the incident's `choices`. The order is refused if it would now do something else."""


class NoteRequest(_Repeatable):
    text: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]


class ReviewRequest(_Repeatable):
    verdict: ReviewVerdict
    cause: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    """Its number. It may be left out if there is only one."""
    note: Annotated[str, StringConstraints(strip_whitespace=True, max_length=10_000)] = ""


class OwnerRequest(_Repeatable):
    owner: _Line | None = None


class TaskRequest(_Repeatable):
    text: _Line


class TickRequest(_Repeatable):
    done: bool


@router.get("")
async def list_incidents(
    services: ServicesDep,
    caller: Viewer,
    page: Paging,
    session_id: str | None = None,
    state: IncidentState | None = None,
    rule: str | None = None,
    is_open: Annotated[bool | None, Query(alias="open", description="Whether a person has work left.")] = None,
    live: Live = False,
) -> dict[str, Any]:
    """Incidents, newest first. A session has at most one."""
    listing = Listing(services.catalog, caller, Filter(equal={"id": session_id}, live=live))
    pairs = await listing.incidents(page.limit + 1, page.before, states=state and [state], rule=rule, is_open=is_open)
    rows = await with_reviews(services, pairs)
    drafted = {incident.id: await with_draft(services, incident) for _, incident in rows} if session_id else {}

    def view(row: tuple[Session, Incident]) -> dict[str, Any]:
        return (drafted.get(row[1].id) or without_draft(row[1])) | _offered(services, *row)

    return page.of(rows, lambda row: (row[1].opened_at, row[1].id), view)


@router.get("/{incident_id}")
async def get_incident(services: ServicesDep, caller: Viewer, incident_id: str) -> dict[str, Any]:
    [(session, incident)] = await with_reviews(services, [await find_incident(services, caller, incident_id)])
    return await with_draft(services, incident) | _offered(services, session, incident)


@router.get("/{incident_id}/receipt")
async def get_receipt(services: ServicesDep, caller: Viewer, incident_id: str) -> dict[str, Any]:
    """The signed account of an incident that has ended. `haltline verify` checks it against `GET /v1/key`."""
    _, incident = await find_incident(services, caller, incident_id)
    if incident.closed_at is None:
        raise ConflictError(f"the incident has not ended: {incident.summary}")
    if incident.uid in services.incidents.unrecorded:
        raise UnavailableError("Kafka is away, so the incident is not on record yet")
    return Keyring.open(services.runtime.settings).sign(receipt(incident))


@router.get("/{incident_id}/notes")
async def list_notes(services: ServicesDep, caller: Viewer, incident_id: str, page: Paging) -> Response:
    """Its `note` records, oldest first."""
    session, _ = await find_incident(services, caller, incident_id)
    return await records.list_events(services, replace(caller, tenant=session.tenant), session.id, page, ["note"])


@router.post("/{incident_id}/notes")
async def add_note(services: ServicesDep, caller: Reader, incident_id: str, body: NoteRequest) -> dict[str, Any]:
    """Add a note to the session's log. It cannot be edited."""
    session, incident = await find_incident(services, caller, incident_id)
    key = secrets.token_hex() if body.key is None else body.key
    return await case_records.add_note(services, session, incident, caller.actor, body.text, key)


@router.post("/{incident_id}/reviews")
async def review(
    services: ServicesDep, caller: Reader, response: Response, incident_id: str, body: ReviewRequest
) -> dict[str, Any]:
    """Judge one cause a true or false positive. This resumes nothing. A false positive gets a drafted exception."""
    _, incident = await find_incident(services, caller, incident_id)
    cause = 1 if body.cause is None and len(incident.causes) == 1 else body.cause
    reason = shorten(services.runtime.redactor.text(body.note), _LONGEST_LINE) or None
    change = Change(type="review", cause=cause, verdict=body.verdict, text=reason)
    if body.note and not casework.problem_with(change, incident):
        await add_note(services, caller, incident_id, NoteRequest(text=body.note, key=body.key))
    return await _change(services, caller, response, incident_id, change, body)


@router.put("/{incident_id}/owner")
async def assign(
    services: ServicesDep, caller: Reader, response: Response, incident_id: str, body: OwnerRequest
) -> dict[str, Any]:
    """Name who works on the incident, or nobody."""
    change = Change(type="assignment", owner=body.owner and services.runtime.redactor.text(body.owner))
    return await _change(services, caller, response, incident_id, change, body)


@router.post("/{incident_id}/tasks")
async def add_task(
    services: ServicesDep, caller: Reader, response: Response, incident_id: str, body: TaskRequest
) -> dict[str, Any]:
    """The incident is open while any task is."""
    change = Change(type="task", text=services.runtime.redactor.text(body.text))
    return await _change(services, caller, response, incident_id, change, body)


@router.put("/{incident_id}/tasks/{number}")
async def tick(
    services: ServicesDep, caller: Reader, response: Response, incident_id: str, number: Number, body: TickRequest
) -> dict[str, Any]:
    """Tick off a task of the `checklist`, or open it again."""
    change = Change(type="task", task=number, done=body.done)
    return await _change(services, caller, response, incident_id, change, body)


@router.post("/{incident_id}/{order}")
async def decide(
    services: ServicesDep,
    caller: Actor,
    response: Response,
    incident_id: str,
    order: IncidentOrder,
    body: OrderRequest | None = None,
) -> dict[str, Any]:
    """Give one of the orders in the incident's `choices`. 202 if the responder has yet to act."""
    body = body or OrderRequest()
    session, incident = await _latest(services, caller, incident_id, order)
    if incident.has_obeyed(order_id := body.order_id(caller, order)):
        return await get_incident(services, caller, incident_id)
    if reason := objection(order, incident):
        raise ConflictError(reason)
    if body.etag and all(choice.etag != body.etag for choice in choices_for(services, session, incident)):
        raise ConflictError("the incident has changed since this order was offered, so look at it again")
    given = Order(order=order, by=caller.actor, reason=body.reason, force=body.force)
    return await _give(services, caller, response, (session, incident), given, order_id)


async def find_incident(services: Services, caller: Caller, incident_id: str) -> tuple[Session, Incident]:
    """An erased session's incident is hidden at once, even while the responder is down."""
    session = await services.catalog.by_incident(incident_id)
    incident = services.catalog.standing(session).incident if session and caller.sees(session) else None
    if session is None or incident is None:
        raise NotFoundError(f'no incident "{incident_id}"')
    return session, incident


def choices_for(services: Services, session: Session, incident: Incident | None) -> list[Choice]:
    ended = services.catalog.standing(session).ended is not None
    return choices(session, incident, runbooks_of(services.runtime.config.bundle), ended=ended)


async def with_reviews(services: Services, pairs: list[tuple[Session, Incident]]) -> list[tuple[Session, Incident]]:
    """An incident's state must be readable while the store is down, so judgements that only the store has may lack."""
    with suppress(UnavailableError, TimeoutError):
        async with asyncio.timeout(_OLD_REVIEWS_SECONDS):
            incidents = await case_records.with_old_reviews(services, [incident for _, incident in pairs])
        return [(session, incident) for (session, _), incident in zip(pairs, incidents, strict=True)]
    return pairs


def _offered(services: Services, session: Session, incident: Incident) -> dict[str, Any]:
    return {"choices": [choice.model_dump() for choice in choices_for(services, session, incident)]}


async def _latest(services: Services, caller: Caller, incident_id: str, order: str) -> tuple[Session, Incident]:
    await ordering.require_kafka_for(services, order)
    await services.incidents.sync()
    return await find_incident(services, caller, incident_id)


async def _change(
    services: Services, caller: Caller, response: Response, incident_id: str, change: Change, body: _Repeatable
) -> dict[str, Any]:
    session, incident = await _latest(services, caller, incident_id, "update")
    by, order_id = caller.actor, body.order_id(caller, change.model_dump(mode="json"))
    if problem := casework.problem_with(change, incident):
        raise InvalidError(problem)
    if casework.is_needless(change, incident, by):
        return await get_incident(services, caller, incident_id)
    order = Order(order="update", by=by, change=change)
    return await _give(services, caller, response, (session, incident), order, order_id)


async def _give(
    services: Services, caller: Caller, response: Response, about: tuple[Session, Incident], order: Order, order_id: str
) -> dict[str, Any]:
    """An order that is only queued is named under `queued`."""
    session, incident = about
    if await ordering.decide(services, session, order, order_id):
        return await get_incident(services, caller, incident.id)
    response.status_code = 202
    return await get_incident(services, caller, incident.id) | {"queued": order_id}
