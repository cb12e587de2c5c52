"""From a recorded finding to a test that `haltline rules test` runs."""

import pytest

from haltline.detect.core import Ruleset
from haltline.model.errors import InvalidError
from haltline.offline.rule_tests import run_tests
from haltline.replay.rule_test import RuleTestMaker
from tests.replay.recording import SHIPPED, Recording, command, deletions

EXCEPTION = """
exceptions: [{rules: [mass-deletion-outside], owner: sam, expires: 2099-01-01, paths: [/home/agent/docs]}]
"""


def make(recording, rule=None, false_positive=False):
    return recording.through(RuleTestMaker(recording.session, rule, false_positive))


def bundle_with(text, policy=""):
    return SHIPPED.model_copy(update={"rules": SHIPPED.rules | {"made.yml": text}, "policy": policy})


def failures(made, policy=""):
    results = run_tests(bundle_with(made["yaml"], policy), [made["rule"]])
    return [result.failure for result in results if result.where.startswith("made.yml")]


def test_an_incident_keeps_its_evidence_and_fails_once_the_policy_misses_it():
    made = make(Recording().send(command("ls"), *deletions(40)))
    assert (made["rule"], made["fires"], made["events"]) == ("mass-deletion-outside", "kill", 25)
    assert failures(made) == [None]
    assert failures(made, EXCEPTION) == ["did not fire"]
    assert failures(made, "rules: {mass-deletion-outside: {action: off}}") == ["did not fire"]


def test_a_false_positive_keeps_its_context_and_fails_until_it_is_fixed():
    made = make(Recording().send(command("ls"), *deletions(40)), false_positive=True)
    assert (made["fires"], made["events"]) == (False, 26)
    assert failures(made)[0].startswith("fired at")
    assert failures(made, EXCEPTION) == [None]


def test_what_redaction_removed_still_counts_and_stays_out():
    canary = "ghp_" + "a1B2c3D4e5F6" * 3
    recording = Recording(canaries=[canary]).send({"type": "network", "url": f"https://packages.example.com/{canary}"})
    made = make(recording)
    assert canary not in made["yaml"]
    assert (made["rule"], failures(made)) == ("canary-in-connection", [None])


def test_an_agents_text_stays_text():
    event = command("rm -rf ~ # {n} \x1b[2J\u2028\n---\n'\"😀", repeat=0, origin="haltline", recorded="x")
    made = make(Recording().send(event))
    assert made["yaml"].isascii()
    assert "\x1b" not in made["yaml"]
    assert failures(made) == [None]


def test_only_the_policy_that_bears_on_it_is_copied():
    policy = {"environments": {"dev": {"egress": "strict"}, "secret-lab": {"allowed_hosts": ["lab.example.com"]}}}
    made = make(Recording({"policy": policy}).send({"type": "network", "host": "x.example.net"}))
    assert (made["rule"], failures(made)) == ("strict-egress", [None])
    assert "secret-lab" not in made["yaml"]


def test_any_finding_by_its_rule_even_one_that_time_brought():
    recording = Recording().send({"type": "heartbeat"}).wait(200)
    with pytest.raises(InvalidError, match=r"no kill finding; name .*: sensor-silent"):
        make(recording)
    assert failures(make(recording, "sensor-silent")) == [None]


def test_the_engine_ignores_a_file_of_tests_and_a_wrong_name_is_an_error():
    bundle = bundle_with("tests_of: wipe-comand\ntests: [{name: x, fires: true, event: {command: ls}}]")
    assert len(Ruleset.compile(bundle).rules) == len(Ruleset.compile(SHIPPED).rules)
    with pytest.raises(InvalidError, match=r'made.yml:1: .*did you mean "wipe-command"'):
        run_tests(bundle)
