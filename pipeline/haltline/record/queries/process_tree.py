"""A session's commands, each under the one that started it."""

from dataclasses import dataclass, field

import orjson

from haltline.model.log import Record
from haltline.record.queries.session_rows import SessionRows

COMMANDS_PER_PAGE = 2000


@dataclass
class Branch:
    record: Record
    depth: int
    children: list["Branch"] = field(default_factory=list)


async def read_process_tree(rows: SessionRows, after: int = 0) -> tuple[list[Branch], int | None]:
    """The commands after `seq` `after`, each followed by its descendants, and the `after` of the next page."""
    records, more = await rows.page("type = 'command'", after, COMMANDS_PER_PAGE)
    roots: list[Branch] = []
    by_id: dict[str | None, Branch] = {}
    by_pid: dict[int, Branch] = {}
    for record in records:
        event = orjson.loads(record.stored)["event"]
        parent = by_id.get(record.caused_by) or by_pid.get(event.get("ppid"))
        branch = by_id[record.event_id] = Branch(record, parent.depth + 1 if parent else 0)
        (parent.children if parent else roots).append(branch)
        if "pid" in event:
            by_pid[event["pid"]] = branch
    ordered, waiting = [], roots[::-1]
    while waiting:  # without recursion: the sandbox chooses the depth
        ordered.append(branch := waiting.pop())
        waiting += reversed(branch.children)
    return ordered, records[-1].seq if more and records else None
