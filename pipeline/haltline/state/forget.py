"""Dropping a session from everything that Kafka holds about it."""

from haltline.model.log import Entry
from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.model.verdicts import Verdict
from haltline.runtime.context import Runtime

FORGET = "forget"


async def forget_session(runtime: Runtime, session: Session, *, timeout: float | None = None) -> None:
    """Have each owner delete its own keys. The registration goes last, so that a caller who fails can try again."""
    await runtime.log.append(session.region, [Entry.own(session, {"type": FORGET, "id": FORGET})], timeout=timeout)
    # Only what addresses the session goes into the queue, which outlives the erasure by its retention.
    kept = {name: getattr(session, name) for name in ("uid", "tenant", "region", "started")}
    blank = Session(id=session.uid, approved_by="-", correlation_id="-", **kept)
    order = Verdict(
        id=f"{session.uid}/{FORGET}", kind="order", session=blank, received=now_us(), detail={"order": FORGET}
    )
    await runtime.send_verdict(order, timeout=timeout)
    await runtime.put("sessions", session.region, session.uid, None, timeout=timeout)
