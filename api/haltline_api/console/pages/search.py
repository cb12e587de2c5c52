"""Finding sessions by what they are and by what they did."""

from collections.abc import Iterator
from typing import Annotated, get_args

from fastapi import Query, Response

from haltline.model.errors import InvalidError, UnavailableError
from haltline.model.sessions import Session, SessionState
from haltline.model.times import parse_time_or_age
from haltline.record.queries.lookup import Wanted
from haltline_api.console.indicators import KINDS, read_list
from haltline_api.console.rendering import pages
from haltline_api.console.visits import Reading, Visit

router = pages()

_PER_PAGE = 100
_FILTERS = ("approver", "agent", "region", "state", "since", "until")

Hits = dict[str, dict[Wanted, int | None]]
"""For each session's uid, the values that it holds, each with the `seq` of its first record if it is in one."""


@router.get("/search")
async def search(visit: Reading, q: str = "", kind: str = "any", skip: Annotated[int, Query(ge=0)] = 0) -> Response:
    filters = {name: visit.request.query_params.get(name, "").strip() for name in _FILTERS}
    form = {"q": q, "kind": kind, **filters}
    context = {"form": form, "kinds": KINDS, "states": get_args(SessionState)}
    try:
        sessions, values = _filtered(visit, filters), read_list(q, kind)
        hits = await _hits(visit, sessions, list(dict.fromkeys(way for ways in values.values() for way in ways)))
    except InvalidError as error:
        return visit.page("search", 422, **context, problem=str(error))
    found = sorted((each for each in sessions if each.uid in hits or not values), key=lambda each: -each.started)
    seen = {way for each in found for way in hits.get(each.uid, ())}
    return visit.page(
        "search",
        **context,
        total=len(found),
        found=[(each, hits.get(each.uid, {})) for each in found[skip : skip + _PER_PAGE]],
        values=len(values),
        unseen=[value for value, ways in values.items() if seen.isdisjoint(ways)],
        older=skip + _PER_PAGE if skip + _PER_PAGE < len(found) else None,
    )


def _filtered(visit: Visit, filters: dict[str, str]) -> list[Session]:
    first, last = (
        parse_time_or_age("since", filters["since"] or "0"),
        parse_time_or_age("until", filters["until"] or "9999-01-01"),
    )
    sessions = [session for session in visit.sessions() if first <= session.started < last]
    for name in ("approver", "agent", "region"):
        if filters[name]:
            sessions = [each for each in sessions if (name, filters[name].casefold()) in _names(each)]
    return (
        [each for each in sessions if visit.services.state(each) == filters["state"]] if filters["state"] else sessions
    )


async def _hits(visit: Visit, sessions: list[Session], wanted: list[Wanted]) -> Hits:
    hits: Hits = {}
    if not wanted:
        return hits
    by_name = {(each.kind, each.value.casefold()): each for each in wanted}
    for session in sessions:
        for name in _names(session):
            if name in by_name:
                hits.setdefault(session.uid, {})[by_name[name]] = None
    try:
        for uid, sightings in (await visit.services.store.sightings(visit.scope, wanted)).items():
            hits.setdefault(uid, {}).update(sightings)
    except UnavailableError as error:  # a session must still be found by its name, so that it can be killed
        visit.store_error = str(error)
    return hits


def _names(session: Session) -> Iterator[tuple[str, str]]:
    yield "approver", session.approved_by.casefold()
    yield "agent", (session.agent or "").casefold()
    yield "region", session.region.casefold()
    yield "session", session.id.casefold()
    yield "session", session.correlation_id.casefold()
