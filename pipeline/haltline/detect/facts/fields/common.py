"""What a field is, and the fields of every log source."""

from typing import Literal, NamedTuple


class Field(NamedTuple):
    type: Literal["text", "number", "boolean"]
    """A text field may hold a list, which matches when any of its items does."""
    doc: str


def text(doc: str) -> Field:
    return Field("text", doc)


def number(doc: str) -> Field:
    return Field("number", doc)


def flag(doc: str) -> Field:
    return Field("boolean", doc)


_SENT = {
    "type": text("The event's type."),
    "id": text("The event's id, as sent."),
    "session_id": text("The session's id."),
    "time": text("The event's time, in RFC 3339."),
    "outcome": text("`done`, `blocked` or `pending`."),
    "call_id": text("The agent's tool call."),
    "pid": number("The process id."),
    "ppid": number("The parent's process id."),
    "process": text("The executable, as sent."),
    "user": text("The user, as sent."),
    "sensor": text("The sensor's name."),
    "sensor_seq": number("The sensor's own count."),
}
COMMON = _SENT | {
    "Image": text("The executable's path."),
    "CommandLine": text("The start of the command that caused it."),
    "ParentImage": text("The parent's executable."),
    "User": text("The user."),
    "ProcessId": number("The process id."),
    "program": text("The executable's name, without folder or version."),
    "actor": text("Who did it, in words: `node, started by npm install,`."),
    "tree": text("The id of the command at the root of the process tree. Absent outside any tree."),
    "allowed": flag("A person or the session's role allowed the command, and it names this path or host."),
}
