"""What `haltline run` calls with the token that its command never gets."""

import asyncio
from contextlib import suppress
from typing import Annotated
from weakref import WeakKeyDictionary

from fastapi import Depends, Query, Request

from haltline.model.access import Caller
from haltline.model.errors import UnavailableError
from haltline.model.runners import RunnerOrder, RunnerProof
from haltline.model.sessions import Session
from haltline.runtime.context import Runtime
from haltline.state.runners import Runners
from haltline_api.http.deps import ServicesDep, allow
from haltline_api.http.documents import document_router
from haltline_api.http.services import Services

router = document_router(prefix="/v1/runner", tags=["haltline run"])

_SWEEP_SECONDS = 10
_tables: WeakKeyDictionary[Runtime, Runners] = WeakKeyDictionary()


async def background(services: Services) -> None:
    """Follow the table, and drop from it the sessions that were erased or have expired."""
    runners = _tables[services.runtime] = await Runners.open(services.runtime)
    while True:
        if unknown := runners.uids() - services.registry.sessions.keys():
            with suppress(UnavailableError):
                await services.runtime.tables.sync("sessions")
                for uid in unknown - services.registry.sessions.keys():
                    await runners.forget(uid)
        await asyncio.sleep(_SWEEP_SECONDS)


async def _runners(services: ServicesDep) -> Runners:
    if (runners := _tables.get(services.runtime)) is None:
        raise UnavailableError("the API is starting")
    return runners


async def _session(services: ServicesDep, caller: Annotated[Caller, allow("runner")]) -> Session:
    return services.own_session(caller)


Table = Annotated[Runners, Depends(_runners)]
OwnSession = Annotated[Session, Depends(_session)]


@router.get("")
async def describe(request: Request, services: ServicesDep, _: OwnSession) -> dict[str, list[str]]:
    """The folders that a runner on the server's own machine must hide from its command."""
    near = request.client and request.client.host in ("127.0.0.1", "::1", request.scope["server"][0])
    return {"hide": [str(services.runtime.settings.data_dir.resolve())] if near else []}


@router.get("/orders")
async def next_order(
    session: OwnSession,
    runners: Table,
    after: Annotated[str | None, Query(description="The id of the order that the runner already has.")] = None,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for another.")] = 2,
) -> dict[str, RunnerOrder | None]:
    """The order that stands, as soon as it is a new one; or null."""
    with suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while (order := runners.order(session.uid)) is None or order.id == after:
                if runners.terminated(session.uid):
                    return {"order": None}
                await runners.changed()
            return {"order": order}
    return {"order": None}


@router.post("/proof", status_code=204)
async def add_proof(session: OwnSession, runners: Table, proof: RunnerProof) -> None:
    """The state that the runner read back. A tree that is dead stays dead, whatever arrives late."""
    if not runners.terminated(session.uid):
        await runners.put(session, proof)
