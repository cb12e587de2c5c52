"""Which rules a session's log sources cannot support, so that their silence is not taken for safety."""

from collections.abc import Iterable
from typing import Any

from haltline.detect.rules import Rule
from haltline.model.events import Event

ABILITIES = {
    "commands": "commands",
    "files": "what processes do to files",
    "creation": "which files are new, so counts of destroyed files alert and do not kill",
    "connections": "the connections that processes make",
    "bytes": "how much is sent",
    "senders": "which process made a connection",
    "lookups": "DNS lookups",
}

_NEEDED_BY = {
    "process_creation": "commands",
    "command_effect": "commands",
    "file_access": "files",
    "file_event": "files",
    "network_connection": "connections",
    "proxy": "connections",
    "dns": "lookups",
}
_SIZES = {"upload", "upload_bytes", "bytes_out", "cs-bytes"}
_OF_THE_SENDER = {"tree", "secrets_taken", "stores_taken", "remote_shell", "program", "Image"}


def abilities_shown(event: Event) -> set[str]:
    """What an event proves that its source reports."""
    kind = event["type"]
    if kind == "command":
        return {"commands"}
    if "tool" in event and "source" in event:  # an agent's own file and fetch tools, not the programs that it runs
        return set()
    if kind == "file":
        return {"files"} if event.get("ambiguous_op") else {"files", "creation"}
    if kind == "network":
        return {"connections", *(["bytes"] if "bytes_out" in event else []), *(["senders"] if "pid" in event else [])}
    return {"lookups"} if kind == "dns" else set()


def unsupported(rules: Iterable[Rule], abilities: set[str]) -> list[dict[str, Any]]:
    return [
        {"rule": rule.id, "name": rule.name, "title": rule.title, "action": rule.action, "needs": sorted(missing)}
        for rule in rules
        if rule.action and (missing := _missing(rule, abilities, set()))
    ]


def _missing(rule: Rule, abilities: set[str], used_above: set[str]) -> set[str]:
    used = used_above | set(rule.extension.alert_if)
    if correlation := rule.correlation:
        parts = [
            _missing(part, abilities, used | {field for field, _ in group} | {value or ""})
            for part, group, value in zip(
                correlation.parts, correlation.group_by, correlation.value_fields, strict=True
            )
        ]
        return set().union(*parts) if correlation.type.startswith("temporal") else min(parts, key=len)
    used |= set(rule.condition.fields if rule.condition else ())
    return min((_needs(category, used) - abilities for category in rule.schema.categories), key=len)


def _needs(category: str, fields: set[str]) -> set[str]:
    needs = {_NEEDED_BY[category]} if category in _NEEDED_BY else set()
    if "connections" in needs:
        needs |= {need for need, named in (("bytes", _SIZES), ("senders", _OF_THE_SENDER)) if named & fields}
    return needs | {"creation"} if "ambiguous_op" in fields and "files" in needs else needs
