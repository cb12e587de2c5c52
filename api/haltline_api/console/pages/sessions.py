"""One session: its timeline, processes, records and coverage, its exports, and its kill switch."""

import asyncio
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from haltline.model.errors import ConflictError, ForbiddenError, NotFoundError
from haltline.model.log import Record
from haltline.model.sessions import Session
from haltline.record.queries.impact import IS_FOLDER
from haltline.record.queries.process_tree import findings_by_command, read_process_tree
from haltline.record.queries.records import EFFECTS, Records
from haltline.record.queries.search import StoredFinding
from haltline.record.queries.timeline import Line, read_caused, read_timeline, without_command
from haltline.record.store.database import literal
from haltline.reports.rows import text
from haltline_api.console import downloads
from haltline_api.console.rendering import pages, redirect
from haltline_api.console.story import evidence_for, fill_in, go_live, outline, queued, view, views
from haltline_api.console.visits import Acting, Viewing, Visit
from haltline_api.http import ordering
from haltline_api.http.deps import SessionId
from haltline_api.http.routes import coverage, evidence, kills

router = pages()

Seq = Annotated[int, Query(ge=0, lt=2**63)]

_LAST = 2**63 - 1
_EXPORT_ROWS = 5000
_FINDINGS, _STARTED = 300, 20
_FINGERPRINT = re.compile(rb"\[REDACTED:[^:\]]{1,40}:([0-9a-f]{12})\]")


@router.get("/sessions/{session_id}")
async def timeline(visit: Viewing, session_id: SessionId, since: Seq = 0, until: Seq = _LAST) -> Response:
    story = outline(visit, await visit.session(session_id))
    await go_live(visit, story)
    reading = read_timeline(visit.rows(story.session), since=since or None, until=until)
    found, _ = await asyncio.gather(visit.stored(reading), fill_in(visit, story))
    return visit.page("timeline", story=story, timeline=found, lines=_news(found.lines) if found else [])


@router.get("/sessions/{session_id}/standing")
async def standing(visit: Viewing, session_id: SessionId) -> Response:
    """The frame of a session's tabs, for a tab that is not itself kept up to date."""
    story = outline(visit, await visit.session(session_id))
    await go_live(visit, story)
    await fill_in(visit, story)
    return visit.page("session", story=story)


@router.get("/sessions/{session_id}/processes")
async def processes(visit: Viewing, session_id: SessionId, after: Seq = 0) -> Response:
    story = outline(visit, await visit.session(session_id))
    await go_live(visit, story)
    (branches, following), _ = await asyncio.gather(
        read_process_tree(visit.rows(story.session), after), fill_in(visit, story)
    )
    tree = [(branch.depth, view(branch.record)) for branch in branches]
    raised = await _raised(visit, story.session)
    return visit.page("processes", story=story, tree=tree, raised=raised, following=following)


@router.get("/sessions/{session_id}/coverage")
async def blind_spots(visit: Viewing, session_id: SessionId) -> Response:
    story = outline(visit, session := await visit.session(session_id))
    found, _ = await asyncio.gather(
        coverage.coverage(visit.services, visit.caller_for(session), session.id), fill_in(visit, story)
    )
    return visit.page("coverage", story=story, coverage=found)


@router.get("/sessions/{session_id}/records")
async def records(
    visit: Viewing,
    session_id: SessionId,
    after: Seq = 0,
    until: Seq = _LAST,
    kind: str = "",
    outcome: str = "",
    cause: str | None = None,
    loose: bool = False,
) -> Response:
    """All of them, or those of one fold of the timeline."""
    story = outline(visit, await visit.session(session_id))
    rows = visit.rows(story.session)
    conditions = [f"seq <= {until}", _of_kind(kind)]
    if outcome:
        conditions.append(f"outcome = {literal(outcome)}")
    if cause is not None or loose:
        conditions.append(without_command(rows) if cause is None else f"caused_by = {literal(cause)}")
    (found, more), _ = await asyncio.gather(rows.page(" AND ".join(conditions), after), fill_in(visit, story))
    query = dict(visit.request.query_params)
    following = query | {"after": found[-1].seq} if more and found else None
    return visit.page("records", story=story, records=views(found), query=query, following=following)


@router.get("/sessions/{session_id}/records/{seq}")
async def record(visit: Viewing, session_id: SessionId, seq: int) -> Response:
    story = outline(visit, await visit.session(session_id))
    rows = visit.rows(story.session)
    found = (await rows.page(f"seq = {seq}"))[0] if 0 < seq < _LAST else []
    if not found:
        raise NotFoundError(f"record {seq} of this session is not stored, or has expired")
    shown = found[0].view()
    cited = [*shown["evidence"], shown["event_id"]] if shown["type"] == "finding" else [shown["caused_by"]]
    related = await evidence_for(rows, [name for name in cited if name])
    causes = [each["seq"] for each in related if each["id"] == shown["caused_by"] and each["type"] == "command"]
    return visit.page(
        "record",
        story=story,
        record=found[0],
        fields=shown,
        event=view(found[0]),
        related=related,
        did=await _did(visit, story.session, found[0]) if found[0].type == "command" else None,
        secrets=sorted({match.decode() for match in _FINGERPRINT.findall(found[0].stored)}),
        line=await _line_of(rows, found[0], causes),
    )


@router.get("/sessions/{session_id}/download")
async def download(
    visit: Viewing, session_id: SessionId, form: Annotated[downloads.Format | Literal["signed"], Query(alias="format")]
) -> Response:
    session = await visit.session(session_id)
    if form == "signed":
        if visit.is_personal:
            raise ForbiddenError("a signed export also tells of other people's sessions, so ask an analyst for it")
        return await evidence.export(visit.services, visit.caller_for(session), session.id)
    rows, _ = await visit.rows(session).so_far()  # also fails now, with a page, if the store is down
    chosen: downloads.Format = form

    async def chunks() -> AsyncIterator[bytes]:
        yield downloads.records_header(chosen)
        after, more = 0, True
        while more:
            found, more = await rows.page("1", after, _EXPORT_ROWS)
            after = found[-1].seq if found else _LAST
            yield await asyncio.to_thread(downloads.records_as, chosen, found)

    return StreamingResponse(chunks(), headers=downloads.file_headers(session.uid, form))


@router.post("/sessions/{session_id}/kill")
async def kill(visit: Acting, session_id: SessionId) -> Response:
    session = await visit.session(session_id)
    if not session.registered:  # its id may also be that of a registered one, which is not the one meant
        raise ConflictError("this session was never registered, so it has no sandbox or credentials to act on")
    reason = kills.Kill(reason=visit.form.get("reason", "")).reason
    order_id = ordering.order_id_for(visit.form.get("key"), visit.caller.actor, session.uid, reason)
    begun = await ordering.kill(visit.services, [session], visit.caller.actor, reason, order_id)
    if begun and (incident := visit.services.catalog.standing(session).incident):
        return redirect(f"/incidents/{incident.id}")
    return redirect(visit.path(session), **queued(order_id))


def _news(lines: list[Line]) -> list[tuple[dict[str, Any] | None, Line]]:
    """Each line with its event, which is `None` where it would only repeat what an earlier line says."""
    said: dict[str, dict[str, Any]] = {}
    shown = []
    for line in lines:
        event = view(line.record) if line.record else None
        if event and event["type"] == "incident":
            earlier, said["incident"] = said.get("incident", {}), event
            event["orders"] = [each for each in event["decisions"] if each not in earlier.get("decisions", ())]
            event = event if event["orders"] or earlier.get("summary") != event["summary"] else None
        elif event and event["type"] == "approval" and event.get("settles") and event["decision"] == "allow":
            event = None
        elif event and event["type"] == "finding":
            first = said.setdefault(event["finding_id"], event)
            first["count"], event = event["count"], event if first is event else None
        shown.append((event, line))
    return shown


async def _raised(visit: Visit, session: Session) -> dict[str, list[StoredFinding]]:
    """Kills are read apart, so that no flood of lesser findings hides one."""
    rows, read = visit.rows(session), partial(visit.services.store.findings, visit.scope, [session], limit=_FINDINGS)
    if not rows.may_hold("finding"):
        return {}
    findings = await read(newest_first=True)
    if len(findings) == _FINDINGS:
        findings += [each for each in await read(wanted={"action": "kill"}) if each not in findings]
    return await findings_by_command(rows, findings)


async def _did(visit: Visit, session: Session, command: Record) -> dict[str, Any]:
    rows = visit.rows(session)
    children = rows.page(
        f"type = 'command' AND caused_by = {literal(command.event_id)} AND event_id != caused_by", limit=_STARTED
    )
    folds, (started, more), raised = await asyncio.gather(read_caused(rows, command), children, _raised(visit, session))
    return {"folds": folds, "started": views(started), "more": more, "findings": raised.get(command.event_id, [])}


async def _line_of(rows: Records, found: Record, causes: list[int]) -> int:
    """The `seq` of the timeline's line that holds a record."""
    if found.type not in EFFECTS:
        return found.seq
    if causes:
        return max([seq for seq in causes if seq < found.seq] or causes)
    earlier = rows.source(f"seq < {found.seq} AND type IN ('command', 'session.start')")
    return int((await rows.db.rows(f"SELECT max(seq) {earlier}"))[0][0])


def _of_kind(kind: str) -> str:
    """`kind` is a fold's, or a type of record."""
    if kind in ("delete", "rmdir"):
        return f"op = 'delete' AND {'NOT ' * (kind == 'delete')}{IS_FOLDER}"
    if kind in ("read", "create", "write", "rename"):
        return f"type = 'file' AND {text('op')} = {literal(kind)}"
    if kind in ("connect", "listen"):
        return f"type = 'network' AND {text('direction')} {'=' if kind == 'listen' else '!='} 'listen'"
    return f"type = {literal('dns' if kind == 'lookup' else kind)}" if kind else "1"
