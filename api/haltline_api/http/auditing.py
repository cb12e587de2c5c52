"""Records each request of a person or an operator's token, before its reply leaves."""

from typing import Any
from urllib.parse import unquote, unquote_plus

import orjson
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from haltline.model.access import Caller
from haltline.record.redaction.redactor import Redactor
from haltline.record.store import scope as stored
from haltline_api.http.services import Services

# What these routes accept is in the sessions' own logs, under the sender's name, or is only a sign of life.
_LOGGED_ELSEWHERE = ("/v1/events", "/v1/ingest/", "/v1/gate", "/v1/hooks/", "/v1/status", "/v1/machines/report")
_LONGEST = 8192


class RecordAccess:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"].startswith(_LOGGED_ELSEWHERE):
            await self._app(scope, receive, send)
            return
        state = scope.setdefault("state", {})
        body = bytearray()

        async def watched() -> Message:
            message = await receive()
            body.extend(message.get("body", b"")[: 2 * _LONGEST - len(body)])
            return message

        async def recorded(message: Message) -> None:
            caller: Caller | None = state.get("caller")
            if message["type"] == "http.response.start" and caller and not caller.session_uid:
                await _record(scope, caller, state.get("recorded_body", bytes(body)), message["status"])
            await send(message)

        await self._app(scope, watched, recorded)


def access_event(scope: Scope, caller: Caller, status: int) -> dict[str, Any]:
    """A request as the access record keeps it, without its query and its body."""
    return {
        "type": "access",
        "actor": caller.actor,
        "role": caller.role,
        "scope": caller.tenant,
        "request": f"{scope['method']} {unquote(scope['path'])}"[:_LONGEST],
        "status": status,
        "client": (scope.get("client") or [None])[0],
    }


async def _record(scope: Scope, caller: Caller, body: bytes, status: int) -> None:
    services: Services = scope["app"].state.services
    if (scope["method"], scope["path"]) == ("POST", "/v1/sessions"):
        if status == 201:
            return
        body = b""  # it may hold credentials
    event = access_event(scope, caller, status)
    # Redacted before they are cut, so that the cut cannot leave half a secret unrecognised.
    if parameters := scope["query_string"][: 2 * _LONGEST].decode(errors="replace"):
        event["parameters"] = services.runtime.redactor.text(unquote_plus(parameters))[:_LONGEST]
    if body:
        event["body"] = _redacted(services.runtime.redactor, body[: 2 * _LONGEST])[:_LONGEST]
    name, catalog = unquote(scope.get("path_params", {}).get("session_id", "")), services.catalog
    regions = [session.region for session in catalog.registry.named(name) if caller.sees(session)]
    regions += catalog.archived_in(name, stored.Scope(caller.tenant, caller.regions))
    region = next(iter(regions), services.home_region(caller))
    await services.access_log.record(region, event)


def _redacted(redactor: Redactor, body: bytes) -> str:
    """JSON is read first, because its escapes hide what marks a secret."""
    try:
        return orjson.dumps(redactor.event({"body": orjson.loads(body)})["body"]).decode()
    except (orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
        return redactor.text(body.decode(errors="replace"))
