"""`Visit` is one console request by a person who is signed in. The API's own check decides what their token may do."""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeVar

import orjson
from fastapi import Depends, HTTPException, Query, Request, Response

from haltline.model.access import PERSONAL_ROLES, Caller
from haltline.model.approvals import Approval
from haltline.model.errors import ConflictError, UnavailableError
from haltline.model.incidents import Incident, Pause
from haltline.model.sessions import Session
from haltline.record.queries.records import Records
from haltline.record.store.scope import Scope
from haltline.state.incidents import concerns
from haltline.state.listings import Filter, Listing
from haltline.urls import segment
from haltline_api.console.cookies import Cookies, read_fields, read_form
from haltline_api.console.display import url
from haltline_api.console.rendering import Interruption, redirect, render
from haltline_api.console.sign_in import READERS, sign_in_page
from haltline_api.http.deps import authorise, bearer_token
from haltline_api.http.routes.approvals import DECIDERS
from haltline_api.http.routes.records import ABOUT_OTHERS
from haltline_api.http.services import Services

T = TypeVar("T")

_STORE_SECONDS = 10
_LONGEST_URL = 4000  # proxies commonly refuse a request line past 8 KB


@dataclass
class Visit:
    request: Request
    services: Services
    caller: Caller
    csrf: str
    form: dict[str, str] = field(default_factory=dict)
    store_error: str = ""
    key: str = field(default_factory=lambda: secrets.token_hex(8))
    """Every form sends it back, so that one that is sent twice counts once."""
    poll: str = ""
    """Where the page gets its updates, if not from its own address."""
    _digest: str = ""
    _pinned: dict[str, Records] = field(default_factory=dict)

    @property
    def stamp(self) -> str:
        """Changes when the page would. A page that has one keeps itself up to date."""
        return self._digest and self._digest + "-incomplete" * bool(self.store_error)

    @property
    def may_act(self) -> bool:
        return self.caller.role in ("admin", "responder")

    @property
    def may_decide(self) -> bool:
        return self.caller.role in ("admin", *DECIDERS)

    @property
    def is_personal(self) -> bool:
        """Whether this is a developer, who sees their own sessions and nothing of the system."""
        return self.caller.role in PERSONAL_ROLES

    @property
    def scope(self) -> Scope:
        return Scope.of(self.caller)

    @property
    def pauses(self) -> list[Pause]:
        pauses = () if self.is_personal else self.services.controls.pauses.values()
        return [pause for pause in pauses if concerns(self.caller, pause)]

    @property
    def is_all_paused(self) -> bool:
        return any(pause.covers(self.caller) for pause in self.pauses)

    @property
    def kafka_is_away(self) -> bool:
        return not self.services.health.alive()

    def page(self, template: str, status: int = 200, /, **context: Any) -> Response:
        """One that is not `live` still keeps its notices up to date, and its session's state if it shows one."""
        if not self._digest:
            story = context.get("story")
            self.poll = url(f"{story.path}/standing" if story else "/standing", tenant=self.caller.tenant)
            self._digest = self._digest_of()
        return render(template, status, visit=self, **context)

    def question(self, path: str, *names: str) -> dict[str, str]:
        """The fields of a form that changes nothing. One that fits in a URL is sent there, to be linked to."""
        given = {**self.request.query_params, **self.form}
        form = {name: given.get(name, "").replace("\r\n", "\n") for name in names}
        if self.request.method == "POST" and len(url(path, **form)) <= _LONGEST_URL:
            raise Interruption(redirect(path, **form))
        return form

    def live(self, *facts: object) -> None:
        """Name the facts that the page depends on. If the browser already has them, reply 204 and record no access."""
        self._digest = self._digest_of(*facts)
        if self.request.headers.get("x-stamp") == self.stamp:
            del self.request.state.caller
            raise Interruption(Response(status_code=204))

    def _digest_of(self, *facts: object) -> str:
        everywhere = (len(self.open_incidents()), len(self.waiting_approvals()), self.pauses, self.kafka_is_away)
        return hashlib.sha256(repr((facts, everywhere)).encode()).hexdigest()[:16]

    async def stored(self, reading: Awaitable[T]) -> T | None:
        """`None` while the store is down. A page must then still say what is stopped, and still offer to kill."""
        try:
            async with asyncio.timeout(0 if self.store_error else _STORE_SECONDS):
                return await reading
        except (UnavailableError, TimeoutError) as error:
            self.store_error = self.store_error or str(error) or "the store is slow to answer"
            return None

    async def session(self, name: str) -> Session:
        """By its id, or by its uid where the id cannot tell."""
        if (session := (await self.services.catalog.with_uids([name])).get(name)) and self.caller.sees(session):
            return session
        try:
            return await self.services.session(self.caller, name)
        except ConflictError:
            raise Interruption(redirect("/search", kind="session", q=name)) from None

    def path(self, session: Session) -> str:
        catalog = self.services.catalog
        is_a_uid = session.id in catalog.registry.sessions or catalog.index.region_of(session.id)
        plain = session.id not in (".", "..") and not is_a_uid and catalog.has_own_id(session)
        return f"/sessions/{segment(session.id) if plain else session.uid}"

    def caller_for(self, session: Session) -> Caller:
        """The caller, narrowed so that the API's routes take the session's id to mean this session."""
        return replace(self.caller, tenant=session.tenant)

    def rows(self, session: Session) -> Records:
        if pinned := self._pinned.get(session.uid):
            return pinned
        rows = self.services.store.records_of(session)
        return rows.where(f"type != '{ABOUT_OTHERS}'") if self.is_personal else rows

    async def pin(self, session: Session) -> int:
        """From now on, `rows` is the session as stored at this moment. Return its last `seq`."""
        self._pinned[session.uid], last = await self.rows(session).so_far()
        return last

    def listing(self, wanted: Filter | None = None) -> Listing:
        return Listing(self.services.catalog, self.caller, wanted)

    async def listed(self, read: Callable[[Listing], Awaitable[T]], wanted: Filter | None = None) -> T:
        """While the store is down, only the live sessions are read."""
        listing = self.listing(wanted)
        found = None if self.store_error else await self.stored(read(listing))
        return await read(listing.only_live()) if found is None else found

    def open_incidents(self) -> list[tuple[Session, Incident]]:
        """Newest first."""
        known, incidents = self.services.registry.sessions, self.services.incidents.incidents
        pairs = [(known[uid], each) for uid, each in incidents.items() if uid in known and each.is_open]
        return sorted((pair for pair in pairs if self.caller.sees(pair[0])), key=lambda pair: -pair[1].opened_at)

    def waiting_approvals(self) -> list[tuple[Session, Approval]]:
        """Oldest first."""
        waiting = [
            (session, approval)
            for session, approval in self.services.approvals.recent()
            if approval.decision == "pending" and not approval.prompted and self.caller.sees(session)
            if not self.services.approvals.barred(session)
        ]
        return sorted(waiting, key=lambda pair: pair[1].asked)


def _visit_by(*roles: str, changes_nothing: bool = False) -> Any:
    async def visit(request: Request) -> Visit:
        cookies = Cookies.of(request)
        member = cookies.member.read(request)
        if member and not request.app.state.services.used_ids.has(member["id"]):
            token, csrf = member["token"], cookies.csrf(member)
        else:  # a script may read with its token. It has no `csrf`, so it acts through the API or not at all.
            token, csrf = bearer_token(request), ""
        if not token:
            raise Interruption(_to_sign_in(request))
        request.state.recorded_body = b""
        try:
            caller = await authorise(request, token, roles, request.query_params.get("tenant"))
        except HTTPException as error:
            raise Interruption(_to_sign_in(request)) if error.status_code == 401 else error from None
        found = request.state.visit = Visit(request, request.app.state.services, caller, csrf)
        if request.method == "POST":
            found.form = await (read_fields(request) if changes_nothing else read_form(request, csrf))
            request.state.recorded_body = orjson.dumps(found.services.runtime.redactor.event(found.form))
        return found

    return Depends(visit)


def _to_sign_in(request: Request) -> Response:
    if "x-stamp" in request.headers:
        return Response(status_code=401)
    if request.method != "GET" or request.url.path == "/":
        return sign_in_page(request, status=200 if request.method == "GET" else 401)
    query = request.scope["query_string"]
    return redirect("/sign-in", next=(request.scope["raw_path"] + b"?" * bool(query) + query).decode(errors="replace"))


Skip = Annotated[int, Query(ge=0, le=100_000)]
"""How many rows of a list come before this page. They are all read, hence the limit."""
Reading = Annotated[Visit, _visit_by(*READERS)]
Asking = Annotated[Visit, _visit_by(*READERS, changes_nothing=True)]
Viewing = Annotated[Visit, _visit_by(*READERS, *PERSONAL_ROLES)]
"""For a page that shows nothing but the sessions that `Caller.sees`."""
Searching = Annotated[Visit, _visit_by(*READERS, *PERSONAL_ROLES, changes_nothing=True)]
Deciding = Annotated[Visit, _visit_by(*DECIDERS)]
Acting = Annotated[Visit, _visit_by("responder")]
