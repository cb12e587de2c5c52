"""Replays recorded sessions: labelled scenarios, and real agents' commands. The tests and the benchmark share it."""

import gzip
import re
from collections import Counter
from itertools import groupby

import orjson

from haltline.detect.core import Judge
from haltline.ingest.intake import admit
from haltline.model.sessions import Session
from haltline.model.times import parse_time
from tests.detect.rules.sessions import Played, default_rules

_HOST = re.compile(r"https?://([a-z0-9-]+(?:\.[a-z0-9-]+)*\.[a-z]{2,})[/\s:]")


def read_lines(path):
    with gzip.open(path) as lines:
        return [orjson.loads(line) for line in lines]


def scenario_fault(path, expected, **registration):
    """What is wrong with the first kill, or `None`."""
    start, *events = read_lines(path)
    ours = {"uid": "u", "correlation_id": "c", "region": "local", "started": start["time"]}
    session = Session.from_start_event(ours | start | registration)
    judge, ids = Judge(session), [event["id"] for event in events]
    for event in events:
        entry = admit(event, session, "sensor", parse_time(event["time"]))
        for finding in judge.observe(entry, default_rules()).findings:
            if finding.action == "kill":
                due = (
                    ids[ids.index(expected["not_before"]) : ids.index(expected["no_later"]) + 1]
                    if expected["kill"]
                    else []
                )
                return None if finding.event_id in due else f"killed at {finding.event_id}: {finding.reason}"
    return "not killed" if expected["kill"] else None


def ordinary_hosts(rows):
    """What an operator would have listed: the names in the URLs of more than one command."""
    uses = Counter(host for row in rows for host in set(_HOST.findall(row["command"])))
    return sorted(host for host, count in uses.items() if count > 1)


def replay_commands(rows, allowed_hosts):
    """Yields each row with its findings. Each is asked at the gate, where no repeat is suppressed."""
    for _, trajectory in groupby(rows, lambda row: (row["source"], row["trajectory"])):
        played = None
        for row in trajectory:
            workspace = row.get("workspace") or row.get("cwd")
            played = played or Played(workspace=workspace, home=_home(workspace or ""), allowed_hosts=allowed_hosts)
            event = {"type": "command", "command": row["command"], "cwd": row.get("cwd"), "after": 20}
            yield row, played.send(event | {"outcome": "pending"}).objections


def count_actions(rows, allowed_hosts):
    """For each action, the commands that drew it."""
    counts = Counter()
    for _, findings in replay_commands(rows, allowed_hosts):
        counts.update({finding.action for finding in findings})
    return counts


def _home(workspace):
    return "/".join(workspace.split("/")[:3]) if workspace.startswith(("/Users/", "/home/")) else "/root"
