"""Drafts and environments on the running system."""

import pytest
import yaml

from haltline.model.errors import InvalidError
from haltline.model.policy import parse_policy
from tests.support.waiting import eventually


def test_a_dismissal_gives_one_proved_draft_everywhere(common_system):
    agent = common_system.register()
    deletes = ({"type": "file", "op": "delete", "path": f"/workspace/copy/src/{n}.py", "pid": 7} for n in range(25))
    agent.send({"type": "command", "command": "rm -rf ../copy", "cwd": "/workspace/shop", "pid": 7}, *deletes)
    [incident] = eventually(agent.incidents, "the incident")
    common_system.http.post(f"/v1/incidents/{incident['id']}/dismiss")
    exception = eventually(lambda: common_system.get(f"/v1/incidents/{incident['id']}")["exception"], "the draft")
    assert exception["paths"] == ["/workspace/copy"]
    assert {"delete-outside", "mass-deletion-outside"} <= set(exception["rules"])
    printed = common_system.cli("incidents", "show", agent.id).stdout
    assert yaml.safe_load(printed[printed.index("exceptions:") :]) == {"exceptions": [exception]}
    assert common_system.get(f"/v1/reports/postmortem/{agent.id}")["incident"]["exception"] == exception


def test_an_unlisted_environment_is_refused_at_registration(common_system):
    response = common_system.http.post("/v1/sessions", json={"approved_by": "dana", "environment": "trail"})
    assert response.status_code in (400, 422)
    assert 'unknown environment "trail"; the policy has dev, trial' in response.json()["detail"]


@pytest.mark.parametrize(
    "command", [("run", "--environment", "trail", "--", "true"), ("drill", "--environment", "trail")]
)
def test_commands_that_register_name_the_unlisted_environment(common_system, command):
    done = common_system.cli(*command)
    assert done.returncode != 0 and 'unknown environment "trail"' in done.stdout + done.stderr


def test_dev_is_always_allowed_and_any_name_is_until_some_are_listed():
    parse_policy("").check_environment("anything")
    policy = parse_policy("environments: {prod: {egress: strict}}")
    policy.check_environment("dev")
    with pytest.raises(InvalidError, match='did you mean "prod"'):
        policy.check_environment("prd")
