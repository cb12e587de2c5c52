"""Registering, finding and ending sessions."""

from typing import Annotated, Any

from fastapi import Query

from haltline.ingest.attribution import check_sensor_keys
from haltline.ingest.intake import redact_registration
from haltline.model.access import Caller
from haltline.model.errors import ForbiddenError, InvalidError, UnavailableError, did_you_mean
from haltline.model.events import MAX_EVENT_BYTES
from haltline.model.log import Entry
from haltline.model.sessions import Registration, Session, SessionState
from haltline.record.queries.indicators import KINDS
from haltline.record.redaction.redactor import is_a_token
from haltline.reports.impact import read_impact
from haltline.respond.targets import check_targets, seal
from haltline.runtime.context import REQUEST_SECONDS
from haltline.state.orders import ordering
from haltline.state.registrar import new_session
from haltline.state.search import SessionQuery
from haltline.urls import segment
from haltline_api.http.ci_jobs import CiJob
from haltline_api.http.deps import Live, Paging, ServicesDep, SessionId, Viewer, allow
from haltline_api.http.documents import document_router
from haltline_api.http.routes.search import find_sessions, session_view
from haltline_api.http.services import Services

router = document_router(prefix="/v1/sessions", tags=["sessions"])


@router.post("", status_code=201)
async def register(
    services: ServicesDep,
    caller: Annotated[Caller, allow("orchestrator", "device", "ci")],
    registration: Registration,
    runner: Annotated[bool, Query(description="Also give a token for a sensor outside the sandbox.")] = False,
) -> dict[str, Any]:
    """Register a session. Its token adds events to it, asks the gate and reads its own approvals, nothing else."""
    session = _complete(services, caller, registration)
    warnings = [*check_targets(session), *_warnings(session)]
    session = seal(session, services.runtime.settings)
    if lock := services.controls.lock_for(session):
        raise ForbiddenError(f"a standing lock refuses this session: {lock.reason}")
    if isinstance(caller, CiJob):
        await caller.spend(services.used_ids)
    tokens = await services.registrar.register(session, ["session", "runner"] if runner else ["session"], caller.name)
    if caller.role == "device":
        services.runtime.spawn(services.machines.note_session(caller, session))
    environment = services.runtime.config.policy.environment(session.environment)
    return {
        "id": session.id,
        "correlation_id": session.correlation_id,
        "token": tokens["session"],
        **({"sensor_token": tokens["runner"]} if runner else {}),
        "mode": environment.mode,
        "when_offline": environment.when_offline,
        "sealing_key": services.sealing_key,
        "warnings": warnings,
    }


@router.get("")
async def search(
    services: ServicesDep,
    caller: Viewer,
    page: Paging,
    q: Annotated[str, Query(description="Any text. A session must hold one of the indicators in it.")] = "",
    kind: Annotated[str, Query(description=f"What the values in `q` are: {', '.join(KINDS)}.")] = "any",
    approved_by: Annotated[str | None, Query(description="A whole mail address, or a part of one.")] = None,
    agent: str | None = None,
    region: str | None = None,
    environment: str | None = None,
    correlation_id: str | None = None,
    state: SessionState | None = None,
    since: Annotated[str | None, Query(description="Started from this date, time or age (7d).")] = None,
    until: Annotated[str | None, Query(description="Started before this time or age, or by this date.")] = None,
    command: Annotated[str | None, Query(description="Ran a command that holds this text.")] = None,
    path: str | None = None,
    host: Annotated[str | None, Query(description="Names, addresses or ranges, in any text.")] = None,
    secret: Annotated[str | None, Query(description="The fingerprint of a redacted secret.")] = None,
    package: Annotated[str | None, Query(description="Installed NAME or NAME@VERSION, or one of several.")] = None,
    live: Live = False,
) -> dict[str, Any]:
    """Sessions that match every filter, newest first."""
    query = SessionQuery(
        q=q, kind=kind, approved_by=approved_by, agent=agent, region=region, environment=environment,
        correlation_id=correlation_id, state=state, since=since, until=until, command=command, path=path, host=host,
        secret=secret, package=package, live=live,
    )  # fmt: skip
    return await find_sessions(services, caller, page, query)


@router.get("/{session_id}")
async def get_session(services: ServicesDep, caller: Viewer, session_id: SessionId) -> dict[str, Any]:
    return session_view(services, await services.session(caller, session_id))


@router.get("/{session_id}/impact")
async def impact(services: ServicesDep, caller: Viewer, session_id: SessionId) -> dict[str, Any]:
    """What the session destroyed and sent. What several sensors report counts once."""
    session = await services.session(caller, session_id)
    return (await read_impact(services.store.records_of(session), session, services.runtime.config)).view()


@router.post("/{session_id}/end")
async def end_session(
    services: ServicesDep,
    caller: Annotated[Caller, allow("orchestrator", "responder", "device", "runner")],
    session_id: SessionId,
) -> dict[str, Any]:
    """End a session and revoke its credentials. The sandbox is left alone."""
    session = await services.session(caller, session_id)
    entry = Entry.own(session, {"type": "session.end", "id": "end"}, by=caller.name)
    async with ordering(services.runtime, "the order to end", f"/v1/sessions/{segment(session.id)}", "sessions"):
        await services.runtime.log.append(session.region, [entry], timeout=REQUEST_SECONDS)
    state = services.state(session)
    return {"id": session.id, "state": "ended" if state == "active" else state}


def _complete(services: Services, caller: Caller, registration: Registration) -> Session:
    """Fill in the defaults, and refuse what the caller or the policy does not allow."""
    _check_size(registration)  # before redaction too, which is slow on megabytes
    fields = registration.model_dump(exclude_unset=True)
    fields.setdefault("tenant", caller.tenant or "default")
    fields.setdefault("region", services.home_region(caller))
    if caller.environment and fields.setdefault("environment", caller.environment) != caller.environment:
        raise ForbiddenError(f'this token registers sessions only in the environment "{caller.environment}"')
    if caller.role in ("device", "ci"):
        is_orchestrated = registration.sandbox and registration.sandbox.orchestrator not in ("run", "hooks")
        if is_orchestrated or registration.credentials or registration.sensors:
            raise ForbiddenError(f"a {caller.role} token may not name a sandbox, credentials or sensors")
        if registration.role or registration.allowed_hosts:
            raise ForbiddenError(f"a {caller.role} token may not choose a role or allowed hosts")
        fields["approved_by"] = caller.person
    if isinstance(caller, CiJob):
        labels = (
            registration.labels if isinstance(registration.labels, dict) else dict.fromkeys(registration.labels, True)
        )
        fields |= {"role": caller.policy_role, "labels": {**labels, **caller.labels}, "unattended": True}
    session = new_session(services.runtime.topics, **redact_registration(fields, services.runtime.redactor))
    regions = services.runtime.config.policy.regions
    if session.region not in regions:
        hint = did_you_mean(session.region, regions)
        raise InvalidError(f'region: unknown region "{session.region}"; the policy has {", ".join(regions)}{hint}')
    if not caller.covers(session.tenant, session.region):
        raise ForbiddenError("this token may not register sessions for that tenant or region")
    services.runtime.config.policy.check_environment(session.environment)
    if session.region not in services.runtime.regions:
        raise UnavailableError(f'region "{session.region}" is still being set up')
    _check_size(session)
    _check_names(session)
    targets = [target for target in (session.sandbox, *session.credentials) if target]
    names = [session.id, *(name for target in targets for name in (target.ref, *target.options.values()))]
    if any(map(is_a_token, names)):
        raise InvalidError("an id, ref or option looks like a secret, and would be kept in the record; use `secret`")
    check_sensor_keys(session.sensors)
    return session


def _check_size(registration: Registration) -> None:
    if len(registration.model_dump_json()) > MAX_EVENT_BYTES // 4:
        raise InvalidError("a registration may hold at most 256 KiB")


def _check_names(session: Session) -> None:
    """A session must be within reach of every client."""
    if session.id in (".", ".."):
        raise InvalidError('id: must not be "." or "..", which clients drop from a URL')
    for field in ("id", "tenant", "approved_by"):
        if "\0" in getattr(session, field):
            raise InvalidError(f"{field}: must not hold a NUL character, which no command line can pass")


def _warnings(session: Session) -> list[str]:
    warnings = []
    workspace = session.workspace and session.workspace.rstrip("/")
    if workspace is not None and workspace in ("", "~", (session.home or "").rstrip("/")):
        warnings.append("the workspace is the home folder or /, so it protects nothing: every file counts as outside")
    if session.sandbox is None:
        warnings.append("no sandbox is named, so a kill can close the gate but cannot stop processes")
    return warnings
