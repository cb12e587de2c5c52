"""A drill: a staging session that leaks a fake secret on purpose, to show that the switch still works."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from haltline.model.base import Strict
from haltline.model.incidents import Step
from haltline.model.sessions import Label, Session
from haltline.model.times import Instant

AGENT = "haltline-drill"
"""The `agent` of a drill's session."""
LONGEST_SECONDS = 600


def is_drill(session: Session) -> bool:
    return session.agent == AGENT


class DrillReport(Strict):
    """What whoever ran a drill says of it. That can fail a drill; only the system's own records can pass one."""

    session_id: Label
    started: Instant
    within_seconds: Annotated[float, Field(gt=0, le=LONGEST_SECONDS)] = 30
    failure: Annotated[str, Field(max_length=2000)] = ""
    page: bool = False


class DrillCheck(BaseModel):
    name: Literal["tripped", "detected", "stopped", "rotated", "in_time", "recorded"]
    passed: bool
    detail: str


class DrillResult(BaseModel):
    """What is signed and filed."""

    type: Literal["drill"] = "drill"
    session_id: str
    uid: str
    tenant: str
    region: str
    environment: str
    orchestrator: str | None
    by: str
    started: Instant
    filed: Instant
    passed: bool
    summary: str
    checks: list[DrillCheck]
    within_seconds: float
    incident_id: str | None
    stop_ms: float | None
    """From the leak's receipt to the confirmed stop."""
    contained_ms: float | None
    """To the last step's confirmation."""
    steps: list[Step]
    rules_version: str
    policy_version: str
