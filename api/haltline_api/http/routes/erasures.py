"""Legal holds, and erasure."""

from typing import Annotated, Any

from pydantic import Field

from haltline.model.base import Strict
from haltline.model.errors import InvalidError
from haltline.model.events import Text
from haltline.model.refusals import ConflictError, ForbiddenError, NotFoundError
from haltline.model.sessions import Session
from haltline.model.times import parse_time
from haltline.record.evidence.signing import Document, SignatureError
from haltline.state.erasure import COPIES_THAT_REMAIN, apply_erasure, describe, erase, place_hold, release_hold
from haltline_api.http.deps import Actor, Admin, HubDep, Paging, Reader, SessionId
from haltline_api.http.documents import document_router
from haltline_api.http.services import Hub

router = document_router(prefix="/v1", tags=["retention"])


class Hold(Strict):
    reason: Annotated[str, Field(max_length=2000)] = ""


class ApproverErasure(Strict):
    approved_by: Text
    dry_run: bool = False


class ErasureProofs(Strict):
    proofs: Annotated[list[Document], Field(max_length=1000)]


@router.put("/sessions/{session_id}/legal-hold")
async def hold(hub: HubDep, caller: Actor, session_id: SessionId, body: Hold | None = None) -> dict[str, Any]:
    """Keep a session past its retention, and refuse its erasure."""
    session = await hub.session(caller, session_id)
    await place_hold(hub.node, hub.store, session, caller.name, hub.node.redactor.text(body.reason if body else ""))
    return {"id": session.id, "legal_hold": True}


@router.delete("/sessions/{session_id}/legal-hold")
async def release(hub: HubDep, caller: Actor, session_id: SessionId) -> dict[str, Any]:
    """Release a hold. Records past their retention expire at once."""
    session = await hub.session(caller, session_id)
    await release_hold(hub.node, hub.store, session, caller.name)
    return {"id": session.id, "legal_hold": False}


@router.get("/legal-holds")
async def list_holds(hub: HubDep, caller: Reader, page: Paging) -> dict[str, Any]:
    sessions = hub.registry.sessions
    holds = (
        {"id": sessions[uid].id if uid in sessions else None, "uid": uid, **held}
        for uid, held in hub.store.ledger.holds.items()
        if caller.covers(held["tenant"], held["region"])
    )
    return page.of(holds, lambda held: (parse_time(held["since"]), str(held["uid"])), dict)


@router.delete("/sessions/{session_id}")
async def erase_session(hub: HubDep, caller: Admin, session_id: SessionId, dry_run: bool = False) -> dict[str, Any]:
    """Erase a session: 409 while it is held. A running one loses its token, and nothing watches it any more."""
    return _report(dry_run, [await _erase(hub, await hub.session(caller, session_id), caller.name, dry_run)], [])


@router.post("/erasures")
async def erase_approver(hub: HubDep, caller: Admin, request: ApproverErasure) -> dict[str, Any]:
    """Erase every session that one person approved, except those that are held or being contained."""
    await hub.node.tail.sync("sessions")
    person = request.approved_by.strip().casefold()
    erased, kept = [], []
    for session in list(hub.registry.sessions.values()):
        if caller.sees(session) and session.approved_by.strip().casefold() == person:
            try:
                erased.append(await _erase(hub, session, caller.name, request.dry_run))
            except ConflictError as error:
                kept.append(describe(session) | {"reason": str(error)})
    return _report(request.dry_run, erased, kept)


@router.get("/erasures")
async def list_erasures(hub: HubDep, caller: Reader, page: Paging) -> dict[str, Any]:
    """Each erasure's signed `proof`, and when the session was seen to be `purged` from the store's disk."""
    ledger = hub.store.ledger
    await ledger.sync()
    proofs = (proof for proof in ledger.erasures.values() if caller.covers(proof["tenant"], proof["region"]))
    return page.of(
        proofs,
        lambda proof: (parse_time(proof["signed"]), proof["uid"]),
        lambda proof: {"proof": proof, "purged": ledger.purged.get(proof["uid"])},
    )


@router.put("/erasures")
async def apply_again(hub: HubDep, caller: Admin, listed: ErasureProofs) -> dict[str, Any]:
    """Apply erasures again from their proofs, as after restoring a backup that is older than they are."""
    for proof in listed.proofs:
        _check_proof(hub, proof)
        if not caller.covers(proof["tenant"], proof["region"]):
            raise ForbiddenError("a proof is about a tenant or region outside the token's scope")
    await hub.node.tail.sync("sessions")
    outcome: dict[str, list[str]] = {"applied": [], "held": []}
    for proof in listed.proofs:
        applied = await apply_erasure(hub.node, hub.store, proof, hub.registry.sessions.get(proof["uid"]))
        outcome["applied" if applied else "held"].append(proof["uid"])
    return outcome


async def _erase(hub: Hub, session: Session, by: str, dry_run: bool) -> dict[str, Any]:
    if (state := hub.state(session)) == "containing":
        raise ConflictError(f'session "{session.id}" is being contained, and erasing it now would abandon that')
    return await erase(hub.node, hub.store, session, by, dry_run=dry_run) | {"state": state}


def _check_proof(hub: Hub, proof: Document) -> None:
    try:
        hub.store.keys.public().verify(proof)
    except SignatureError as error:
        raise InvalidError(f"the proof about {str(proof.get('uid'))[:64]} cannot be trusted: {error}") from None
    if proof.get("type") != "erasure":
        raise InvalidError("expected proofs of erasure")
    if proof["region"] not in hub.node.regions:
        raise NotFoundError(f'no region "{proof["region"]}"')


def _report(dry_run: bool, erased: list[dict[str, Any]], kept: list[dict[str, str]]) -> dict[str, Any]:
    return {"dry_run": dry_run, "erased": erased, "kept": kept, "copies_that_remain": COPIES_THAT_REMAIN}
