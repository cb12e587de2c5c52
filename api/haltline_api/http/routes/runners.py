"""What `haltline run` calls with the token that its command never gets."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Query, Request

from haltline.model.access import Caller
from haltline.model.errors import UnavailableError
from haltline.model.runners import RunnerOrder, RunnerProof
from haltline.model.sessions import Session
from haltline_api.http.deps import ServicesDep, allow
from haltline_api.http.documents import document_router
from haltline_api.http.services import Services

router = document_router(prefix="/v1/runner", tags=["haltline run"])

_SWEEP_SECONDS = 10


async def background(services: Services) -> None:
    """Drop from the table the sessions that were erased or have expired."""
    while True:
        if unknown := services.runners.uids() - services.registry.sessions.keys():
            with suppress(UnavailableError):
                await services.registry.sync()
                for uid in unknown - services.registry.sessions.keys():
                    await services.runners.forget(uid)
        await asyncio.sleep(_SWEEP_SECONDS)


async def _session(services: ServicesDep, caller: Annotated[Caller, allow("runner")]) -> Session:
    return services.own_session(caller)


OwnSession = Annotated[Session, Depends(_session)]


@router.get("")
async def describe(request: Request, services: ServicesDep, _: OwnSession) -> dict[str, list[str]]:
    """The folders that a runner on the server's own machine must hide from its command."""
    near = request.client and request.client.host in ("127.0.0.1", "::1", request.scope["server"][0])
    return {"hide": [str(services.runtime.settings.data_dir.resolve())] if near else []}


@router.get("/orders")
async def next_order(
    session: OwnSession,
    services: ServicesDep,
    after: Annotated[str | None, Query(description="The id of the order that the runner already has.")] = None,
    wait: Annotated[float, Query(ge=0, le=60, description="Seconds to wait for another.")] = 2,
) -> dict[str, RunnerOrder | None]:
    """The order that stands, as soon as it is a new one; or null."""
    with suppress(TimeoutError):
        async with asyncio.timeout(wait):
            while (order := services.runners.order(session.uid)) is None or order.id == after:
                if services.runners.terminated(session.uid):
                    return {"order": None}
                await services.runners.changed()
            return {"order": order}
    return {"order": None}


@router.post("/proof", status_code=204)
async def add_proof(session: OwnSession, services: ServicesDep, proof: RunnerProof) -> None:
    """The state that the runner read back. A tree that is dead stays dead, whatever arrives late."""
    if not services.runners.terminated(session.uid):
        await services.runners.put(session, proof)
