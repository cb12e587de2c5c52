"""The rule core's results: findings, and the judgement of one entry."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, get_args

from haltline.model.base import Model
from haltline.model.times import Instant

if TYPE_CHECKING:
    from haltline.model.failures import Failure

Action = Literal["alert", "ask", "deny", "kill"]
SEVERITY = {action: rank for rank, action in enumerate(get_args(Action))}

BACKDATED = (
    "The sandbox sent events more than five minutes late, so they count as recent. "
    "By the times that it gave, the rule is not met: this is either a backlog or backdating."
)


class Finding(Model):
    id: str
    """The same on every reprocessing. A finding that recurs keeps its id and comes again with a higher `count`."""
    session_id: str
    rule: str
    title: str
    action: Action
    reason: str
    event_id: str
    evidence: list[str]
    time: Instant
    count: int = 1
    rule_name: str = ""
    """The rule's readable name, where it has one. The policy takes either this or `rule`."""
    triage: str = ""
    level: str = "medium"
    tags: list[str] = []
    shadow: bool = False
    """The environment is in shadow: `action` is what would have been done."""
    backdated: bool = False
    """The times that the sandbox claimed would not meet the rule, so the session is frozen and a person decides."""
    enforced: bool | None = None
    """Whether the call was held or refused before it ran. `None` in a finding that was stored without this field."""
    rules_version: str = ""
    policy_version: str = ""
    exception_hint: dict[str, list[str]] = {}
    """The narrowest policy exception that would have spared this, by the exception's own keys."""

    @property
    def rule_label(self) -> str:
        return self.rule_name or self.rule

    def event(self) -> dict[str, Any]:
        """For the session's log, which keeps each count once."""
        return {
            **self.model_dump(mode="json"),
            "type": "finding",
            "id": f"{self.id}/{self.count}",
            "finding_id": self.id,
        }


@dataclass(slots=True)
class Judgement:
    """The core's answer to one entry."""

    event_id: str
    """The event's own id, or one made from its position if it has none."""
    repeat: bool = False
    """Seen before: neither counted nor to be recorded."""
    caused_by: str | None = None
    findings: list[Finding] = field(default_factory=list)
    """New findings, and earlier ones whose count of repeats is due to be reported."""
    objections: list[Finding] = field(default_factory=list)
    """For a pending event: every finding that stands against it now, suppressed repeats too."""
    after_stop: bool = False
    """It happened after the session's stop was confirmed."""
    notes: list[dict[str, object]] = field(default_factory=list)
    """Events of our own for the session's log, such as a `gap`. Each has a `type` and a deterministic `id`."""
    failures: "tuple[Failure, ...]" = ()
    """What went wrong in judging, for the caller to log. `findings` already has the alert."""
    resolved_host: str = ""
    """The name that the session resolved a connection's address to, where the event gives none."""
    destination_class: str = ""
    """How the rules classed a connection. Under the implied allowlist that depends on its sender and on the past."""
