"""A signed webhook for a pager, whose body a template may shape."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2
import orjson
import structlog
from cachetools import FIFOCache
from jinja2.sandbox import SandboxedEnvironment

from haltline.model.errors import InvalidError
from haltline.model.notices import About, IncidentNews, Notice
from haltline.respond.drivers.outbound import Endpoint, Reply, signature
from haltline.respond.notify.output import Output, count, deliver, document
from haltline.respond.notify.settings import PagerSettings

log = structlog.get_logger()

_REMEMBERED_INCIDENTS = 10_000
_SAMPLE = Notice(
    id="sample",
    kind="page",
    time=0,
    session=About(uid="-", id="-", correlation_id="-", tenant="-", region="-", environment="-", approved_by="-"),
    incident=IncidentNews(id="-", rule="-", state="failed"),
)


class Pager(Output):
    name = "pager"

    def __init__(self, url: str, settings: PagerSettings, console: str) -> None:
        self._settings = settings
        self._console = console
        self._template = _load_template(settings.pager_template) if settings.pager_template else None
        self._states: FIFOCache[str, str] = FIFOCache(_REMEMBERED_INCIDENTS)
        self._endpoint = Endpoint("the pager", url, timeout=15)

    async def accept(self, notices: Sequence[Notice]) -> None:
        for notice in notices:
            if notice.kind == "forget" or notice.action not in self._settings.pager_actions:
                continue
            incident = notice.incident if notice.kind == "incident" else None
            if incident and self._states.get(incident.id) == incident.state:
                continue  # nobody wants to be woken for each step
            send = partial(self._send, notice, self._body(notice))
            count(self.name, await deliver(self.name, send, lambda reply: reply.status in (400, 413, 422)), [notice])
            if incident:
                self._states[incident.id] = incident.state

    async def close(self) -> None:
        await self._endpoint.aclose()

    def _body(self, notice: Notice) -> bytes:
        fields = document(notice, self._console)
        if self._template:
            try:
                return _render(self._template, fields)
            except InvalidError as error:
                log.error("the pager's template failed, so the plain notice is sent", cause=str(error))
        return orjson.dumps(fields)

    async def _send(self, notice: Notice, body: bytes) -> Reply:
        message_id = (
            "msg_" + hashlib.sha256(f"{notice.session.uid}/{notice.kind}/{notice.id}".encode()).hexdigest()[:32]
        )
        secret, authorization = self._settings.pager_secret, self._settings.pager_authorization
        headers = signature(secret, message_id, body) if secret else {"webhook-id": message_id}
        if authorization:
            headers["Authorization"] = authorization.get_secret_value().strip()
        return await self._endpoint.send("POST", body=body, headers=headers)


def _load_template(path: Path) -> jinja2.Template:
    """Every `{{ value }}` is written as JSON, so that no text of an agent's can change the body's shape."""
    environment = SandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_as_json)
    try:
        template = environment.from_string(path.read_text(encoding="utf-8-sig"))
        _render(template, document(_SAMPLE, ""))
    except jinja2.TemplateSyntaxError as error:
        raise InvalidError(f"HALTLINE_PAGER_TEMPLATE: {path}:{error.lineno}: {error.message}") from None
    except (OSError, UnicodeError, InvalidError) as error:
        raise InvalidError(f"HALTLINE_PAGER_TEMPLATE: {path}: {error}") from None
    return template


def _as_json(value: object) -> str:
    return str(value) if isinstance(value, jinja2.Undefined) else orjson.dumps(value).decode()  # str() raises


def _render(template: jinja2.Template, fields: dict[str, object]) -> bytes:
    try:
        body = template.render(fields).encode()
        orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise InvalidError(f"it does not give JSON ({error}); put no quotes around {{{{ }}}}") from None
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise InvalidError(str(error)) from None
    return body
