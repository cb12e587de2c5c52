"""Replays for the API, in a process of their own, because the API's event loop is on the kill path.

Each line of input is a word, a space and its argument. A job is `job`, then any `bundle`s and `record`s, then `end`.
The reply is a line with a word (`done` or `invalid`) and a length, then that many bytes. Closed input ends it.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

import orjson

from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.model.incidents import Incident
from haltline.model.log import Record
from haltline.model.sessions import Session
from haltline.replay.changes import Changes
from haltline.replay.exception_draft import ExceptionDrafter
from haltline.replay.rule_test import RuleTestMaker
from haltline.replay.run import Replay
from haltline.replay.setups import Setup, prepare

_BRIEF = ("session_id", "stop", "expired", "records", "notes", "matches")


def main() -> None:
    os.nice(5)
    lines = iter(sys.stdin.buffer)
    for first in lines:
        job = _until_end(lines)
        try:
            word, body = b"done", orjson.dumps(_replay(orjson.loads(first.partition(b" ")[2]), job))
        except InvalidError as error:
            word, body = b"invalid", str(error).encode(errors="replace")
        for _ in job:  # a refusal, or a check of the changes, leaves lines unread
            pass
        sys.stdout.buffer.write(b"%s %d\n%s" % (word, len(body), body))
        sys.stdout.buffer.flush()


def _until_end(lines: Iterator[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for line in lines:
        word, _, argument = line.removesuffix(b"\n").partition(b" ")
        if word == b"end":
            return
        yield word, argument
    sys.exit()


def _replay(job: dict[str, Any], lines: Iterator[tuple[bytes, bytes]]) -> dict[str, Any]:
    changes, current = Changes.model_validate(job["changes"]), Bundle.model_validate(job["current"])
    if job["session"] is None:  # only a check of the changes
        prepare(current, changes)
        return {}
    session = Session.model_validate(job["session"])
    if "draft" in job:
        drafter = ExceptionDrafter(session, Incident.model_validate(job["draft"]), current)
        for word, argument in lines:
            if word == b"record":
                drafter.add(Record.decode(argument))
        return drafter.finish()._asdict()
    replay: Replay | RuleTestMaker | None = RuleTestMaker(session, **job["test"]) if "test" in job else None
    setups: dict[str, Setup] = {}
    bundles: dict[str, Bundle] = {}
    notes: list[str] = []
    for word, argument in lines:
        if word == b"bundle":
            bundle = Bundle.model_validate_json(argument)
            bundles[bundle.version] = bundle
            continue
        record = Record.decode(argument)
        if record.config not in setups:
            setups[record.config] = _setup(record.config, bundles.get(record.config), current, changes, notes)
        replay = replay or Replay(session, setups[record.config], every_event=job.get("every_event", False))
        replay.add(record, setups[record.config])
    replay = replay or Replay(session, prepare(current, changes))
    replay.notes += notes
    result = replay.finish(job["now"])
    return _brief(result) if job.get("brief") else result


def _setup(version: str, recorded: Bundle | None, current: Bundle, changes: Changes, notes: list[str]) -> Setup:
    if changes.base == "current":
        return prepare(current, changes)
    cause = "they are no longer kept"
    if recorded is not None:
        try:
            return prepare(recorded, changes)
        except InvalidError as error:
            cause = str(error).splitlines()[0]
    setup = prepare(current, changes)  # if this fails too, the fault is in the changes
    notes.append(f"Rules and policy {version} could not be used ({cause}), so the current ones took their place.")
    return setup


def _brief(result: dict[str, Any]) -> dict[str, Any]:
    """A session's line in a backtest."""
    difference = result["difference"]
    counts = {name: len(difference[name]) for name in ("findings_added", "findings_removed")}
    return {
        **{name: result[name] for name in _BRIEF},
        "recorded_stop": result["recorded"]["stop"],
        **difference,
        **counts,
    }


if __name__ == "__main__":
    main()
