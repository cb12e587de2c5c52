"""What must be measured before redaction changes an event."""

from collections.abc import Iterator
from typing import Any

from haltline.detect.analysis import UNKNOWN, analyse, carries_canary, read_host, source_of
from haltline.model.events import Event
from haltline.model.sessions import Session
from haltline.regex import regex

_LABEL = regex(r"(?<![\w-])[\w-]{20,}+(?=\.[\w-]+\.\w)")
_LABEL_END = regex(r"\.(?<=[\w-]{20}\.)[\w-]++\.\w")  # far quicker to search for, since it starts with a literal
_NOT_SENT = frozenset({"id", "session_id", "type", "time", "call_id", "process", "user", "sensor", "cwd", "answers"})
_NOT_LEAKS = regex(r"(?i)(?:connection_?(?:string|ur[li])|dsn|cursor|(?:page|next|continuation)_?token)$")
"""The arguments in which a tool is given its own login, or what its service handed out."""
_PLACEHOLDER = regex(rb"(?i)example|x{8}|your[_-]|placeholder")
_MIXED = regex(rb"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)")
_LONG_WORD = regex(rb"[\w+/=!@#%^*-]{16,}+")
_RANDOM = regex(_MIXED.pattern + _LONG_WORD.pattern)
_LABELLED = ("secret", "password")


def before_redaction(event: Event, session: Session) -> dict[str, Any]:
    """Lengths of names and URLs, and whether a canary leaves. The result never holds a secret."""
    kind = event["type"]
    if kind == "tool":
        return _of_tool(event, session)
    if kind not in ("network", "dns", "command"):
        return {}
    facts: dict[str, Any] = {}
    if kind == "command":
        text = event.get("command") or " ".join(event.get("argv", ()))
        if _LABEL_END.search(text) and (labels := _LABEL.findall(text)):
            facts["longest_label"] = max(map(len, labels))
        if session.canaries and carries_canary([text], session.canaries) and _sends_canary(event, session):
            facts["canary"] = True
        return facts
    name = event.get("query" if kind == "dns" else "host")
    if name and (longest := max(map(len, name.split(".")))) >= 20:
        facts["longest_label"] = longest
    if kind == "network" and "url" in event:
        facts["url_length"] = len(event["url"])
    if session.canaries and carries_canary(_texts(event), session.canaries):
        facts["canary"] = True
    return facts


def _of_tool(event: Event, session: Session) -> dict[str, Any]:
    """A value that is only labelled as a secret must also look random, since code and prose are full of such labels."""
    from haltline.record.redaction.spans import secret_spans  # slow to load, and `haltline run` seldom needs it

    facts: dict[str, Any] = {}
    if session.canaries and carries_canary(_texts(event), session.canaries):
        facts["canary"] = True
    arguments = {name: value for name, value in event.get("arguments", {}).items() if not _NOT_LEAKS.search(name[-40:])}
    for text in _texts({"arguments": arguments, "sql": event.get("sql")}):
        data = text.encode(errors="replace")
        labelled = any(map(_MIXED.match, _LONG_WORD.findall(data)))
        for start, end, kind in secret_spans(data, labelled=labelled) if len(data) >= 16 else ():
            value = data[start:end][:200]
            if kind in _LABELLED and (text.startswith("http") or not _RANDOM.fullmatch(value)):  # a signed link
                continue
            if not _PLACEHOLDER.search(value):
                return facts | {"secret": kind}
    return facts


def _sends_canary(event: Event, session: Session) -> bool:
    """A command may name a canary without sending it, as a search for it does."""
    sent = [
        effect.payload
        for effect in analyse(source_of(event), event.get("cwd") or UNKNOWN, session.home or UNKNOWN).effects
        if effect.kind == "connect" and UNKNOWN not in effect.host and not read_host(effect.host).loopback
    ]
    return carries_canary(sent, session.canaries)


def _texts(event: Event) -> Iterator[str]:
    """Every text that may have gone over the wire, in a sensor's own fields (headers, a body) too."""
    waiting = [value for key, value in event.items() if key not in _NOT_SENT]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            waiting += [*value, *value.values()]
        elif isinstance(value, list):
            waiting += value
