"""A session's commands, each under the one that started it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from haltline.model.findings import SEVERITY
from haltline.model.log import Record
from haltline.record.queries.records import Records
from haltline.record.queries.search import StoredFinding
from haltline.record.store.database import literal

COMMANDS_PER_PAGE = 2000


@dataclass
class Branch:
    record: Record
    depth: int
    children: list["Branch"] = field(default_factory=list)


async def findings_by_command(rows: Records, findings: Sequence[StoredFinding]) -> dict[str, list[StoredFinding]]:
    """By a command's id, gravest first: the findings that it, or something that it did, triggered or is evidence of."""
    cited = [(each, {each.fields["event_id"], *each.fields["evidence"]}) for each in findings]
    if not (ids := set().union(*(some for _, some in cited))):
        return {}
    commands: dict[str, set[str]] = {}
    for event_id, command in await rows.db.rows(
        "SELECT DISTINCT event_id, if(type = 'command', event_id, ifNull(caused_by, '')) "
        + rows.source(f"event_id IN {literal(ids)}")
    ):
        commands.setdefault(event_id, set()).add(command)
    found: dict[str, list[StoredFinding]] = {}
    for finding, some in sorted(cited, key=lambda pair: -SEVERITY[pair[0].fields["action"]]):
        for command in set().union(*(commands.get(event_id, ()) for event_id in some)):
            found.setdefault(command, []).append(finding)
    return found


async def read_process_tree(rows: Records, after: int = 0) -> tuple[list[Branch], int | None]:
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
