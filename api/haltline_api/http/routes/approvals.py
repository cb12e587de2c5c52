"""The questions that the gate has put to people."""

from typing import Annotated, Any, Literal

from haltline.model.access import PERSONAL_ROLES, Caller
from haltline.model.approvals import Approval, describe_action
from haltline.model.base import Strict
from haltline.model.errors import NotFoundError
from haltline.model.sessions import Session
from haltline.state.approvals import outcome
from haltline.state.listings import Filter, Listing
from haltline_api.http.deps import ASKERS, Paging, ServicesDep, Viewer, allow
from haltline_api.http.documents import document_router
from haltline_api.http.routes.incidents import Reason
from haltline_api.http.services import Services

router = document_router(prefix="/v1/approvals", tags=["approvals"])

DECIDERS = ("responder", "developer")


class ApprovalDecision(Strict):
    decision: Literal["allow", "deny"]
    reason: Reason | None = None


@router.get("")
async def list_approvals(
    services: ServicesDep,
    caller: Viewer,
    page: Paging,
    session_id: str | None = None,
    decision: Literal["pending", "allow", "deny"] | None = None,
) -> dict[str, Any]:

    def wanted(session: Session) -> list[Approval]:
        return [
            each
            for each in services.approvals.of(session)
            if decision in (None, _decision(services, caller, session, each))
            if not (each.prompted and decision == "pending")  # nobody here can decide it
        ]

    listing = Listing(services.catalog, caller, Filter(equal={"id": session_id}, live=decision == "pending"))
    rows = await listing.approvals(wanted, page.limit + 1, page.before)
    return page.of(rows, lambda row: (row[1].asked, row[1].id), lambda row: _view(services, caller, *row))


@router.get("/{approval_id}")
async def get_approval(
    services: ServicesDep,
    caller: Annotated[Caller, allow("analyst", "responder", *PERSONAL_ROLES, *ASKERS)],
    approval_id: str,
) -> dict[str, Any]:
    return _view(services, caller, *await find_approval(services, caller, approval_id))


@router.post("/{approval_id}")
async def decide(
    services: ServicesDep, caller: Annotated[Caller, allow(*DECIDERS)], approval_id: str, body: ApprovalDecision
) -> dict[str, Any]:
    """Allow the exact action that was shown, once, or deny it. The first decision stands."""
    session, _ = await find_approval(services, caller, approval_id)
    approval = await services.approvals.decide(approval_id, body.decision, caller.actor, body.reason)
    return _view(services, caller, session, approval)


async def find_approval(services: Services, caller: Caller, approval_id: str) -> tuple[Session, Approval]:
    session, approval = await services.approvals.get(approval_id)
    if not caller.sees(session):
        raise NotFoundError("no such approval")
    return session, approval


def _decision(services: Services, caller: Caller, session: Session, approval: Approval) -> str:
    """People see what a person decided. The agent that waits is told whether it may go ahead now."""
    if approval.prompted:  # its answer is no word from the gate
        return "deny" if approval.decision == "expired" or caller.role in ASKERS else approval.decision
    is_overtaken = approval.decision == "pending" or caller.role in ASKERS
    refused = approval.decision == "expired" or (is_overtaken and services.approvals.barred(session))
    return "deny" if refused else approval.decision


def _view(services: Services, caller: Caller, session: Session, approval: Approval) -> dict[str, Any]:
    decision = _decision(services, caller, session, approval)
    return approval.model_dump(mode="json", exclude={"session_uid", "subject", "lapses"}) | {
        "decision": decision,
        "decided_by": approval.decided_by if decision == approval.decision else None,
        "outcome": outcome(approval, services.approvals.barred(session)),
        "expired": approval.decision == "expired",
        "shown": describe_action(approval),
        "approved_by": session.approved_by,
        "tenant": session.tenant,
    }
