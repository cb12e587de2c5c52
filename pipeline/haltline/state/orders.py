"""Passing a person's order to the responder."""

import uuid

from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.model.verdicts import Verdict
from haltline.respond.runbooks.orders import Order, OrderName
from haltline.runtime.context import REQUEST_SECONDS, Runtime


async def send_order(
    runtime: Runtime,
    session: Session,
    order: OrderName,
    *,
    by: str,
    reason: str = "",
    force: bool = False,
    order_id: str | None = None,
) -> str:
    """Return the order's id once Kafka has it. Orders with one id are obeyed once. Raises `UnavailableError`."""
    detail = Order(order=order, by=by, reason=runtime.redactor.text(reason), force=force).model_dump()
    verdict = Verdict(id=order_id or uuid.uuid4().hex, kind="order", session=session, received=now_us(), detail=detail)
    await runtime.send_verdict(verdict, timeout=REQUEST_SECONDS)
    return verdict.id
