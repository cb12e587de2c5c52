"""The usual form of the two busiest requests, answered without FastAPI's layers and its search for a route.

Those cost more than a small request's own work. Any other form goes the long way, to the same functions.
"""

from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.security.utils import get_authorization_scheme_param
from starlette.types import Receive, Scope, Send

from haltline_api.http.deps import ASKERS, SENDERS, authorise
from haltline_api.http.routes.events import add_events, ask_gate

_ROLES = {"/v1/events": SENDERS, "/v1/gate": ASKERS}
_USUAL_PATHS = {path.encode() for path in _ROLES}


class Shortcut:
    def __init__(self, app: FastAPI) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope.get("raw_path") not in _USUAL_PATHS or scope["query_string"]:
            await self._app(scope, receive, send)
            return
        scope["app"] = self._app
        request = Request(scope, receive)
        try:
            response = Response(await self._answer(request), media_type="application/json")
        except Exception as error:
            handlers: dict[Any, Any] = self._app.exception_handlers
            kind = next(kind for kind in type(error).__mro__ if kind in handlers)
            await (await handlers[kind](request, error))(scope, receive, send)
            if kind is Exception:  # for the server to log
                raise
        else:
            await response(scope, receive, send)

    async def _answer(self, request: Request) -> bytes:
        hub, path = self._app.state.hub, request.scope["path"]
        scheme, token = get_authorization_scheme_param(request.headers.get("authorization"))
        caller = await authorise(request, token if scheme.lower() == "bearer" else "", _ROLES[path])
        if path == "/v1/gate":
            return (await ask_gate(request, hub, caller)).model_dump_json().encode()
        return orjson.dumps(await add_events(request, hub, caller))
