"""Damaged commands, through the shell analyser, redaction, the rules and a snapshot. They are never run."""

import gzip
import json
import shlex
from contextlib import suppress

from haltline.model.errors import InvalidError
from haltline.record.redaction.redactor import Redactor
from tests.detect.rules.sessions import run, strongest
from tests.fuzz.mutations import as_utf8, generated, mutate_text, mutate_value
from tests.fuzz.running import fuzz
from tests.fuzz.samples import COMMANDS, EVENTS, SECRETS
from tests.fuzz.test_escapes_and_caps import ESCAPES
from tests.roles.logged import Logged
from tests.support.shared import shared_path

REDACTOR = Redactor(b"k" * 32)


def damaged(samples):
    def command(chance):
        text = as_utf8(mutate_text(chance, chance.choice(samples), samples)) or "a"
        return tuple(text.split(" ")) if chance.random() < 0.15 else text

    return generated(command)


def judged(command):
    session = Logged(canaries=["hl-canary-7f3a"])
    session.send(run(command if isinstance(command, str) else list(command), outcome="pending"))
    session.restart()
    session.raise_failures()
    return strongest(session.findings)


def test_damaged_commands():
    assert set(fuzz(damaged(COMMANDS), judged, 1000)) >= {"none", "alert", "ask", "kill"}


def test_damaged_commands_with_escapes():
    assert "none" in fuzz(damaged(ESCAPES), judged, 300)


def test_any_events_go_through_snapshots_and_verdicts_as_if_there_were_none():
    def judged_twice(events):
        steady, restarted = Logged(), Logged()
        for event in events:
            for session in (steady, restarted):
                with suppress(InvalidError):
                    session.send(event)
            restarted.restart()
        restarted.raise_failures()
        assert (restarted.findings, restarted.log.head) == (steady.findings, steady.log.head)
        return strongest(steady.findings)

    def events(chance):
        samples = [*EVENTS, *map(run, ESCAPES), *map(run, chance.sample(COMMANDS, 5))]
        chosen = (chance.choice(samples) for _ in range(8))
        damaged = (mutate_value(chance, each, samples) if chance.random() < 0.5 else each for each in chosen)
        fields = (json.loads(as_utf8(json.dumps(each, ensure_ascii=False))) for each in damaged)
        return [each | {"outcome": chance.choice(["done", "pending"])} for each in fields if isinstance(each, dict)]

    assert set(fuzz(generated(events), judged_twice, 150)) >= {"alert", "kill"}


def test_damaged_commands_of_real_agents():
    with gzip.open(shared_path("corpus", "agent-commands.jsonl.gz"), "rt") as lines:
        commands = [row["command"] for row in map(json.loads, lines) if len(row["command"]) < 2000]
    assert "none" in fuzz(damaged(commands), judged, 300)


def test_redaction_of_damaged_text_gives_text_and_leaves_a_known_token_nowhere():
    token = "glpat-" + "x7Kq" * 5

    def redacted(text):
        for shown in (REDACTOR.text(f"{token} {text}"), *REDACTOR.event({"argv": [token, *text.split(" ")]})["argv"]):
            assert token.encode() not in shown.encode()
        return "[REDACTED" in REDACTOR.text(text)

    texts = generated(lambda chance: as_utf8(mutate_text(chance, chance.choice(SECRETS), SECRETS)))
    assert set(fuzz(texts, redacted, 400)) == {True, False}


def test_redaction_takes_any_json():
    samples = [*EVENTS, *({"argv": shlex.split(text)} for text in SECRETS[:4])]

    def damage(chance):
        return mutate_value(chance, chance.choice(samples), samples)

    fields = generated(lambda chance: {"a": json.loads(as_utf8(json.dumps(damage(chance), ensure_ascii=False)))})
    assert set(fuzz(fields, lambda event: tuple(REDACTOR.event(event)), 300)) == {("a",)}
