"""Damaged policies, rules, runbooks and times: each loads and works, or is refused with an error of ours."""

import pytest
import yaml

from haltline.detect.core import Judge, Ruleset
from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.model.times import format_duration, format_time, parse_duration, parse_time
from haltline.offline.bundles import read_bundle
from haltline.offline.rule_tests import run_tests
from haltline.respond.runbooks.definitions import check_runbooks
from tests.detect.rules.sessions import Played
from tests.fuzz.mutations import as_utf8, generated, mutate_text, mutate_value
from tests.fuzz.running import fuzz
from tests.fuzz.samples import EVENTS, POLICY, RULE, RUNBOOK

SHIPPED = read_bundle()
GAP = {name: text for name, text in SHIPPED.rules.items() if name.endswith("sensor_gap.yml")}
WEBHOOK = "  - {action: webhook, url: 'https://a.example.com:8/{session_id}', check: {url: 'http://[::1]/', equals: 1}}"
YAML = [
    *("&a ", "*a", "<<: ", "? ", "---\n", "|\n", "%YAML 1.1\n", "!a ", "!!binary ", "!!set ", "!!omap ", "!!pairs "),
    *("!!int ", "!!float ", "!!bool ", "!!timestamp ", "!!null ", "!!seq ", "!!map ", "!!str ", '"\\ud800"'),
]


def damaged(samples):
    def document(chance):
        text = chance.choice(samples)
        match chance.randrange(5):
            case 0:
                return as_utf8(mutate_text(chance, text, samples))
            case 1:
                at = text.find(": ", chance.randrange(len(text))) + 2
                return text[:at] + chance.choice(YAML) + text[at:]
        parts = list(yaml.load_all(text, yaml.CSafeLoader))
        at = chance.randrange(len(parts))
        parts[at] = mutate_value(chance, parts[at], parts)
        try:
            return yaml.dump_all(parts, Dumper=yaml.CSafeDumper, sort_keys=False)
        except UnicodeError:
            return text

    return generated(document)


def works(bundle):
    try:
        rules = Ruleset.compile(bundle)
        check_runbooks(bundle)
        run_tests(bundle)
    except InvalidError as error:
        assert str(error).encode()
        return False
    played = Played()
    played.rules = rules
    played.play(*EVENTS)
    Judge.load(played.session, played.judge.dump()).deadline()
    return True


def test_the_samples_are_valid():
    assert works(Bundle(policy=POLICY, rules=GAP | {"r": RULE}, runbooks={"b": RUNBOOK + WEBHOOK}))


def test_damaged_policies():
    assert set(fuzz(damaged([POLICY]), lambda text: works(Bundle(policy=text, rules=GAP)), 150)) == {True, False}


@pytest.mark.parametrize("samples", [[RULE], sorted(SHIPPED.rules.values())], ids=["modifiers", "shipped"])
def test_damaged_rules(samples):
    assert set(fuzz(damaged(samples), lambda text: works(Bundle(rules={"r": text})), 100)) == {True, False}


def test_damaged_runbooks():
    samples = [RUNBOOK + WEBHOOK, *sorted(SHIPPED.runbooks.values())]
    assert set(fuzz(damaged(samples), lambda text: works(Bundle(runbooks={"b": text})), 100)) == {True, False}


@pytest.mark.parametrize(
    ("parse", "show", "samples"),
    [
        (parse_time, format_time, ["2026-03-01T10:00:00.123456789+01:00", "2016-12-31 23:59:60Z", "1772359200.5e3", 1]),
        (parse_duration, format_duration, ["90d", "1.5 h", "0.00001s", "999999999.5m"]),
    ],
    ids=["times", "durations"],
)
def test_a_damaged_time_is_refused_or_reads_back_as_itself(parse, show, samples):
    def survives(written):
        try:
            value = parse(written)
        except ValueError:
            return False
        assert parse(show(value)) == value
        return True

    values = generated(lambda chance: mutate_value(chance, chance.choice(samples), samples))
    assert set(fuzz(values, survives, 400)) == {True, False}
