"""A signed webhook for a pager, whose body a template may shape."""

import asyncio
import hashlib
from collections import ChainMap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import orjson
import structlog
from cachetools import FIFOCache
from jinja2.sandbox import SandboxedEnvironment

from haltline.model.errors import InvalidError
from haltline.model.notices import IncidentNews, Notice
from haltline.model.sessions import About
from haltline.respond.drivers.outbound import Endpoint, Reply, signature
from haltline.respond.notify.output import Output, count_delivery, deliver, document
from haltline.respond.notify.settings import PagerSettings
from haltline.respond.notify.triage import Storm, Storms, Turns, by_outcome, headline, listing, priority, storm_of

log = structlog.get_logger()

DIGEST_GAP_SECONDS = 2.0
"""After a digest, so that the next one covers all that came meanwhile."""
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
    batch = 2000  # only what is in one batch can be put in order

    def __init__(self, url: str, settings: PagerSettings, console: str) -> None:
        self._settings = settings
        self._console = console
        self._template = load_template(settings.pager_template) if settings.pager_template else None
        self._states: FIFOCache[str, str] = FIFOCache(_REMEMBERED_INCIDENTS)
        self._storms, self._turns = Storms(), Turns()
        self._endpoint = Endpoint("the pager", url, timeout=15)

    async def accept(self, notices: Sequence[Notice]) -> None:
        """Failures go first, then questions, and tenants take turns. A session's own notices keep their order."""
        news = self._news(notices)
        for notice in news:
            self._storms.count(storm_of(notice), notice)
        groups: dict[Storm | str, list[Notice]] = {}
        for notice in news:
            storm = storm_of(notice)
            groups.setdefault(storm if storm in self._storms else notice.session.uid, []).append(notice)
        ranks = {key: (min(map(priority, group)), group[0].session.tenant) for key, group in groups.items()}
        while ranks:
            key = min(ranks, key=lambda each: self._turns.rank(*ranks[each]))
            self._turns.take(ranks.pop(key)[1])
            if isinstance(key, str):
                for notice in groups[key]:
                    await self._deliver([notice], document(notice, self._console))
            else:
                await self._deliver(groups[key], self._digest(key, groups[key]))
        changes = (notice.incident for notice in news if notice.kind == "incident")
        self._states.update({incident.id: _stage(incident) for incident in changes if incident})
        if not all(isinstance(key, str) for key in groups):
            await asyncio.sleep(DIGEST_GAP_SECONDS)

    def _news(self, notices: Sequence[Notice]) -> list[Notice]:
        news, states = [], ChainMap[str, str]({}, self._states)
        for notice in notices:
            if notice.is_silent or notice.quiet or notice.action not in self._settings.pager_actions:
                continue
            if notice.kind == "incident" and (incident := notice.incident):
                if states.get(incident.id) == _stage(incident):
                    continue  # nobody wants to be woken for each step
                states[incident.id] = _stage(incident)
            news.append(notice)
        return news

    def _digest(self, storm: Storm, notices: list[Notice]) -> dict[str, Any]:
        """It has the fields of its last notice, so that any template fits it, and one `key` for the whole storm."""
        outcomes = by_outcome(notices)
        sessions = [name for ids in outcomes.values() for name in ids]
        counts = "; ".join(f"{len(ids)} {outcome}" for outcome, ids in list(outcomes.items())[:5])
        text = f"{headline(storm, len(sessions))}: {counts}"
        key = "storm-" + hashlib.sha256(orjson.dumps(storm)).hexdigest()[:16]
        ours = {"summary": text, "text": text, "url": listing(storm, self._console), "key": key, "sessions": sessions}
        return document(notices[-1], self._console) | ours

    async def _deliver(self, notices: list[Notice], fields: dict[str, Any]) -> None:
        send = partial(self._send, notices[-1], self._body(fields))
        reply = await deliver(self.name, send, lambda reply: reply.status in (400, 413, 422))
        count_delivery(self.name, reply, notices)

    async def close(self) -> None:
        await self._endpoint.aclose()

    def _body(self, fields: dict[str, Any]) -> bytes:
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


def _stage(incident: IncidentNews) -> str:
    return "handled" if incident.handled else incident.state


def load_template(path: Path) -> jinja2.Template:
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
