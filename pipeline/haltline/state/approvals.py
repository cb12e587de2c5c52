"""Approvals as people see and decide them. The engine owns them; this table only mirrors it."""

import shlex
from typing import Literal

from haltline.model.approvals import Approval
from haltline.model.log import Entry
from haltline.model.notices import About, ApprovalNews, Notice
from haltline.model.refusals import ConflictError, ForbiddenError, NotFoundError
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.runtime.context import REQUEST_SECONDS, Runtime
from haltline.state.registry import Registry
from haltline.state.replies import Replies
from haltline.state.table import Table


def shown(approval: Approval) -> str:
    """What is being approved, in a line."""
    action = approval.action
    if "command" in action:
        return str(action["command"])
    if isinstance(action.get("argv"), list):
        return shlex.join(map(str, action["argv"]))
    return " ".join(str(value) for value in action.values())


async def publish_approval(runtime: Runtime, session: Session, approval: Approval) -> None:
    await runtime.put("approvals", session.region, f"{session.uid}/{approval.id}", approval.model_dump_json().encode())
    news = ApprovalNews(
        id=approval.id,
        decision=approval.decision,
        shown=shown(approval),
        reason=approval.reason,
        by=approval.decided_by or "",
    )
    mark = f"{approval.id}/{approval.decision}"
    notice = Notice(id=mark, kind="approval", time=now_us(), session=About.of(session), approval=news)
    await runtime.send_notice(notice)


class Approvals(Table):
    kind = "approvals"

    def __init__(self, runtime: Runtime, registry: Registry, replies: Replies) -> None:
        super().__init__(runtime)
        self._registry, self._replies = registry, replies
        self._approvals: dict[str, Approval] = {}

    def all(self) -> list[tuple[Session, Approval]]:
        now, sessions = now_us(), self._registry.sessions
        known = (approval for approval in self._approvals.values() if approval.session_uid in sessions)
        return [(sessions[approval.session_uid], approval.at(now)) for approval in known]

    async def get(self, approval_id: str) -> tuple[Session, Approval]:
        if approval_id not in self._approvals:
            await self._runtime.tables.sync("approvals", "sessions")
        approval = self._approvals.get(approval_id)
        if approval is None or approval.session_uid not in self._registry.sessions:
            raise NotFoundError("no such approval")
        return self._registry.sessions[approval.session_uid], approval.at(now_us())

    async def decide(
        self, approval_id: str, decision: Literal["allow", "deny"], by: str, note: str | None = None
    ) -> Approval:
        """Return once the engine has the decision. The first one stands."""
        session, approval = await self.get(approval_id)
        own = by.casefold() == session.approved_by.casefold()
        if own and decision == "allow" and not self._runtime.config.policy.approvals.allow_own:
            raise ForbiddenError("the policy does not let a person approve the commands of their own session")
        if approval.decision == "pending":
            event = approval.model_copy(update={"decision": decision, "decided_by": by}).event()
            event |= {"note": self._runtime.redactor.text(note)} if note else {}
            await self._replies.ask(session.region, [Entry.own(session, event, by=by)], REQUEST_SECONDS)
            await self.sync()
            _, approval = await self.get(approval_id)
        if approval.decision != decision:
            raise ConflictError(f"this approval was already decided: {approval.decision}")
        return approval

    def apply(self, key: str, value: bytes | None) -> None:
        approval_id = key.partition("/")[2]
        if value is None:
            self._approvals.pop(approval_id, None)
            return
        approval = Approval.model_validate_json(value)
        if approval.decision != "pending" or approval_id not in self._approvals:  # a restart repeats the question
            self._approvals[approval_id] = approval
