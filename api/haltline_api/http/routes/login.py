"""`haltline login`: the device flow, carried out by the server, so that the machine gets only a device token."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request

from haltline.model.access import Caller
from haltline.model.errors import ForbiddenError, UnavailableError
from haltline.model.times import format_time
from haltline.state.orders import ordering, require_kafka
from haltline_api.console.sealing import Seal
from haltline_api.http.deps import ServicesDep, allow, bearer, bearer_token
from haltline_api.http.oidc import ProviderError
from haltline_api.http.services import Services

router = APIRouter(prefix="/v1/login", tags=["tokens"])

_PRUNE_SECONDS = 30
_UNDECIDED = ("authorization_pending", "slow_down")


async def background(services: Services) -> None:
    while True:
        await asyncio.sleep(_PRUNE_SECONDS)
        with suppress(UnavailableError):
            await services.sign_ins.prune()


@router.post("/device")
async def begin(request: Request, services: ServicesDep) -> dict[str, Any]:
    """Begin a login, with no token. The person confirms `user_code` at `verification_uri`."""
    await services.limits.admit_sign_in("login", request)
    flow = await services.oidc.authorize_device()
    return flow | {"device_code": _seal(services).close({"code": flow["device_code"]})}


@router.post("", dependencies=[Depends(bearer)])
async def finish(
    request: Request,
    services: ServicesDep,
    machine: Annotated[str, Query(min_length=1, max_length=255, description="Its host name.")] = "a machine",
) -> dict[str, Any]:
    """With the `device_code` as the bearer token. The reply has `wait` until the person has answered, then `token`."""
    if (flow := _seal(services).open(bearer_token(request))) is None:
        raise HTTPException(401, "a valid device code is needed", {"WWW-Authenticate": "Bearer"})
    await services.limits.admit_sign_in("login", request)
    await require_kafka(services.runtime, "the login")  # the code can be redeemed only once
    try:
        granted = await services.oidc.redeem_device_code(flow["code"])
    except ProviderError as error:
        if error.code in _UNDECIDED:
            return {"wait": error.code}
        raise
    claims = await services.oidc.id_claims("login", granted)
    secret, token = await services.sign_ins.begin("login", services.runtime.redactor.text(machine), granted, claims)
    request.state.caller = token.caller()  # for the access record
    return {"token": secret, "ends": token.expires and format_time(token.expires)}


@router.delete("", status_code=204)
async def log_out(services: ServicesDep, caller: Annotated[Caller, allow("device")]) -> None:
    """Revoke the login whose token this is."""
    token = services.tokens.with_id(caller.token_id)
    if token is None or token.sign_in != "login":
        raise ForbiddenError("this token is not from `haltline login`: an admin revokes it")
    async with ordering(services.runtime, "the revocation", "/v1/tokens", "tokens list"):
        await services.sign_ins.end(token)


def _seal(services: Services) -> Seal:
    """With the provider's own code, the machine could fetch the person's tokens from the provider."""
    return Seal(services.runtime.settings, "device code", 3600)
