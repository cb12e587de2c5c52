"""The document that an incident ends with. It is signed with the key that signs the record."""

from typing import Any

from haltline.model.incidents import Incident


def receipt(incident: Incident) -> dict[str, Any]:
    """What to sign. One revision of an incident always gives the same document."""
    fields = incident.view()

    def pick(*names: str) -> dict[str, Any]:
        return {name: fields[name] for name in names}

    return {
        "type": "receipt",
        "incident_id": incident.id,
        **pick("session_id", "uid", "correlation_id", "tenant", "region", "environment", "agent", "approved_by"),
        "trigger": pick("rule", "title", "reason", "finding_id", "event_id", "evidence", "triggered_at"),
        **pick("state", "session_state", "summary", "shadow", "runbook", "steps", "tasks", "decisions"),
        **pick("opened_at", "stopped_at", "closed_at", "stop_ms", "reopened", "revision"),
    }
