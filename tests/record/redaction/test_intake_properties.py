"""Seeded checks of intake: its prefilters miss nothing, and odd values are refused or converted."""

import random
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from haltline.ingest import measurements
from haltline.model import events
from haltline.model.errors import InvalidError
from haltline.model.times import format_time
from haltline.record.redaction import patterns as redaction_patterns
from haltline.record.redaction import redactor as redaction
from haltline.record.redaction.redactor import Redactor

TOKEN = "ghp_" + "a1B2" * 9
PIECES = [
    TOKEN, "0123abcd" * 5, "-", ".", "/", " ", "=", ":", "@", "'", "src", "hunter2x", "password", "--password ",
    "API_TOKEN=", "Authorization: Bearer ", "https://", "curl -u ", "mysql -p", "[REDACTED:secret:0123456789ab]",
    "x" * 20, ".example.net", "@tcp(",
]  # fmt: skip
KEYS = ["path", "command", "id", "time", "type", "password", "secrets", "env", "value", "name", TOKEN, "k" * 70]


def text(chance):
    return "".join(chance.choices(PIECES, k=chance.randrange(1, 7)))


def value(chance, depth=0):
    kind = chance.random()
    if kind < 0.7 or depth > 1:
        return text(chance) if kind < 0.6 else chance.choice([7, 123456, 1.5, True, None])
    if kind < 0.85:
        return [value(chance, depth + 1) for _ in range(chance.randrange(3))]
    return {chance.choice(KEYS): value(chance, depth + 1) for _ in range(chance.randrange(3))}


def test_redaction_is_the_same_with_every_pattern_tried_on_every_text(monkeypatch):
    chance, redactor = random.Random(1), Redactor(b"key")
    sent = [{chance.choice(KEYS): value(chance) for _ in range(3)} for _ in range(1500)]
    quick = list(map(redactor.event, sent))
    assert 300 < sum(after != before for after, before in zip(quick, sent, strict=True)) < 1400
    monkeypatch.setattr(redaction, "_PLAIN", re.compile("(?!)"))
    monkeypatch.setattr(redaction_patterns, "found_in", lambda _: redaction_patterns._EVERYTHING)
    assert quick == list(map(redactor.event, sent))


def test_an_event_with_an_odd_value_is_refused_or_comes_out_in_its_final_form():
    chance = random.Random(1)
    common = {"session_id": "s", "id": "e1", "pid": 7, "time": "2026-01-01", "status": 200, "outcome": "done"}
    valid = [
        {"type": "file", "op": "read", "path": "/a", "bytes": 3, "host": "a"},
        {"type": "command", "argv": ["ls"], "exit_code": -1},
        {"type": "network", "direction": "listen", "port": 80},
        {"type": "network", "direction": "outbound", "host": "a", "port": 80},
        {"type": "dns", "query": "a", "answers": []},
    ]
    odd = [None, True, 0, -1, 70_000, 2**63, 1.0, 1.5, "", " ", "7", "x" * 513, "outbound", "file", [], [1], ["a"], {}]

    sent = [common | chance.choice(valid) for _ in range(4000)]
    sent = [raw | {chance.choice(list(raw)): chance.choice(odd)} if chance.random() < 0.9 else raw for raw in sent]
    accepted = []
    for raw in sent:
        with suppress(InvalidError):
            accepted.append(events.validate_event(raw))
    assert 1000 < len(accepted) < 3000
    assert all(type(event.get("pid", 0)) is int and type(event["session_id"]) is str for event in accepted)
    assert repr(list(map(events.validate_event, accepted))) == repr(accepted)


def test_a_long_label_is_never_passed_over():
    chance = random.Random(1)
    texts = [each for each in (text(chance) for _ in range(20_000)) if measurements._LABEL.search(each)]
    assert len(texts) > 100
    assert all(map(measurements._LABEL_END.search, texts))


def test_a_time_is_written_as_the_standard_library_writes_it():
    chance = random.Random(1)
    for instant in [0, 999_999, 10**6, *(chance.randrange(2 * 10**17) for _ in range(1000))]:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=instant)
        assert format_time(instant) == moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
