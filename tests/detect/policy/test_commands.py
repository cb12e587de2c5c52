"""`haltline rules` and `haltline policy`."""

from pathlib import Path

import orjson
import pytest
import yaml
from typer.testing import CliRunner

from haltline.model.errors import InvalidError
from haltline.model.policy import parse_policy
from haltline.offline.draft_policy import Suggestion, write_draft
from haltline.offline.package_hosts import find_package_hosts
from haltline_api.cli.commands import policy, rules
from tests.detect.sigma.judging import command, connect, rule

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HALTLINE_POLICY", "HALTLINE_RULES"):
        monkeypatch.delenv(name, raising=False)


def call(group, *arguments):
    return CliRunner().invoke(group.app, list(arguments), catch_exceptions=False)


def lines(result):
    return [orjson.loads(line) for line in result.stdout.splitlines()]


def write(name, value):
    Path(name).write_text(yaml.safe_dump(value, sort_keys=False))
    return name


def test_the_field_reference_is_current():
    assert call(rules, "fields").stdout == (DOCS / "reference/fields.md").read_text()
    assert {"category": "dns", "name": "query"}.items() <= next(
        row for row in lines(call(rules, "fields", "dns", "-o", "json")) if row["name"] == "query"
    ).items()


def test_list_shows_the_action_under_the_policy():
    files = write("r.yml", rule("r", {"command": "id"})), write("p.yml", {"rules": {"r": {"action": "deny"}}})
    [row] = lines(call(rules, "list", files[0], "--policy", files[1], "--no-default-rules", "-o", "json"))
    assert (row["id"], row["action"], row["source"]) == ("r", "deny", "r.yml:1")


def test_thresholds_show_the_policys_value_beside_the_default():
    rows = lines(call(rules, "thresholds", "--policy", write("p.yml", {"thresholds": {"refusals": 9}}), "-o", "json"))
    assert {"name": "refusals", "value": 9, "default": 5, "rules": ["repeated-refusals"]} in rows


def test_check_exits_2_with_the_line():
    result = call(rules, "check", write("r.yml", rule("r", {"comand": "id"})), "--no-default-rules", "-o", "json")
    assert result.exit_code == 2 and lines(result)[0]["errors"][0].startswith('r.yml:8: unknown field "comand"')


def test_a_rules_own_tests_pass_and_fail():
    tests = [
        {"name": "hit", "fires": True, "event": {"command": "id {n}", "repeat": 2}},
        {"name": "miss", "fires": False, "event": {"command": "ls"}},
        {"name": "wrong miss", "fires": False, "event": {"command": "id 2"}},
        {"name": "wrong hit", "fires": True, "event": {"command": "ls"}},
        {"name": "wrong action", "fires": "kill", "event": {"command": "id 2"}},
        {"name": "broken", "fires": False, "event": {"op": "shred", "path": "/x"}},
    ]
    file = write("r.yml", rule("r", {"command": "id 2"}, tests=tests))
    result = call(rules, "test", file, "--no-default-rules", "-o", "json")
    assert result.exit_code == 1
    assert [row["passed"] for row in lines(result)] == [True, True, False, False, False, False]


def test_the_examples_in_the_manual_work():
    blocks = (DOCS / "guides/rules.md").read_text().split("```yaml\n")[1:]
    Path("r.yml").write_text("---\n".join(block.partition("```")[0] for block in blocks))
    assert call(rules, "test", "r.yml", "--no-default-rules").exit_code == 0
    Path("p.yml").write_text((DOCS / "reference/policy.md").read_text().split("```yaml\n")[1].partition("```")[0])
    assert call(policy, "check", "p.yml").exit_code == 0


def test_policy_check_warns_of_an_expired_exception():
    exception = {"rules": ["sensor-gap"], "owner": "dana", "expires": "2020-01-01"}
    [report] = lines(call(policy, "check", write("p.yml", {"exceptions": [exception]}), "-o", "json"))
    assert report["ok"] and report["warnings"] == ["dana's exception to sensor-gap expired on 2020-01-01"]


def test_package_managers_give_hosts_and_never_logins(tmp_path):
    for name, text in {
        ".npmrc": "registry=https://npm.example.com/\n# registry=https://old.example.com\n//npm.example.com/:_authToken=pw1",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:pw2@py.example.com:8443/simple\n",
        ".m2/settings.xml": '<settings xmlns="http://schema.example.org"><url>https://jars.example.com/m2</url>',
        "bin/go": "#!/bin/sh\necho https://go.example.com,direct",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/go").chmod(0o755)
    variables = {
        "PATH": str(tmp_path / "bin"),
        "UV_INDEX_URL": "http://localhost:3141",
        "OTHER": "https://x.example.com",
    }
    found = find_package_hosts(variables, tmp_path, tmp_path / "etc")
    assert list(found) == ["go.example.com", "jars.example.com", "npm.example.com", "py.example.com:8443"]
    assert "pw" not in str(found).replace(str(tmp_path), "")


def test_init_writes_a_policy_in_shadow_and_overwrites_nothing(tmp_path, monkeypatch):
    for name in ("HOME", "PATH", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PIP_INDEX_URL", "https://py.example.com/simple")
    call(policy, "init", "p.yml")
    drafted = parse_policy(Path("p.yml").read_text()).environment("dev")
    assert drafted.mode == "shadow" and "py.example.com" in drafted.allowed_hosts
    with pytest.raises(InvalidError, match="exists"):
        call(policy, "init", "p.yml")


def test_suggest_offers_what_honest_sessions_reached():
    honest = [
        {"type": "session.start", "approved_by": "dana", "environment": "ci", "allowed_hosts": ["listed.example.com"]},
        {"type": "dns", "query": "db.example.com", "answers": ["203.0.113.5"]},
        {"type": "network", "ip": "203.0.113.5", "port": 5432},
        {"type": "network", "ip": "203.0.113.77", "port": 443},
        *map(connect, ("Model.example.com", "listed.example.com", "localhost", "*.example.net", "a\nb: c")),
        connect("blocked.example.net", outcome="blocked"),
    ]
    hostile = [honest[0] | {"home": "/home/a"}, connect("drop.example.net"), command("rm -rf /home/a")]
    events = [event | {"session_id": name} for name, each in (("a", honest), ("b", hostile)) for event in each]
    Path("log.jsonl").write_bytes(b"\n".join(map(orjson.dumps, events)))
    draft = call(policy, "suggest", "log.jsonl").stdout
    assert parse_policy(draft).environment("ci").allowed_hosts == ["db.example.com:5432", "model.example.com"]
    assert '# - "drop.example.net"' in draft and '# - "203.0.113.77"' in draft


def test_a_sessions_text_cannot_add_to_a_draft():
    name = 'x": {egress: strict}\n  "y\u2028#'
    assert list(parse_policy(write_draft("", [Suggestion(name, "a.net", "why\nroles: 5")], {})).environments) == [name]
