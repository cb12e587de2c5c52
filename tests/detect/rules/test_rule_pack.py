"""What every default rule must carry."""

import pytest

from tests.detect.rules.sessions import default_rules

RULES = [rule for rule in default_rules().rules if rule.action]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name)
def test_a_rule_explains_itself_and_has_a_hit_and_a_near_miss(rule):
    assert rule.extension.reason
    assert rule.extension.triage
    assert any(tag.startswith(("attack.t", "atlas.")) for tag in rule.tags)
    assert {test.fires is False for test in rule.extension.tests} == {True, False}
