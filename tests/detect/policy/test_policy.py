import pytest

from haltline.detect.core import Ruleset
from haltline.model.bundle import Bundle
from haltline.model.errors import InvalidError
from haltline.model.hosts import Allowlist
from haltline.model.policy import parse_policy
from haltline.offline.bundles import read_bundle
from tests.detect.sigma.judging import Run, command, compiled, connect, correlation, delete, rule

EXCEPTION = {"owner": "dana", "expires": "2026-03-02T11:00:00Z"}


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("Example.com.", [("EXAMPLE.com.", 22)], [("a.example.com", 443), ("notexample.com", 443)]),
        ("*.example.com", [("a.b.example.com", 1)], [("example.com", 1), ("aexample.com", 1), ("a.example.com.x", 1)]),
        (
            "*.git.example.com:443",
            [("a.git.example.com", 443), ("a.git.example.com", None)],
            [("a.git.example.com", 22)],
        ),
        ("10.0.0.0/8", [("10.9.9.9", 1), ("::ffff:10.0.0.1", 1)], [("11.0.0.1", 1), ("10.0.0.1.example.net", 1)]),
        ("10.0.0.0/8:5432", [("10.0.0.1", 5432)], [("10.0.0.1", 22)]),
        ("[2001:db8::1]:443", [("2001:DB8:0::1", 443)], [("2001:db8::1", 80)]),
        ("fd00::/8", [("[fd00::5]", 1)], [("fe80::1", 1)]),
        ("bücher.example", [("xn--bcher-kva.example", 1)], [("bucher.example", 1)]),
    ],
)
def test_allowlist_entries(entry, allowed, refused):
    allowlist = Allowlist([entry])
    assert all(allowlist.allows(*each) for each in allowed)
    assert not any(allowlist.allows(*each) for each in refused)


def test_an_empty_allowlist_allows_nothing():
    assert not Allowlist([]) and not Allowlist([]).allows("example.com")


def hosts(entry):
    return f"environments:\n  dev:\n    allowed_hosts:\n      - ok.example.com\n      - '{entry}'"


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("regions: {eu: {}}\nenviroments: {}", 2, 'unknown key "enviroments"; did you mean "environments"?'),
        ("environments:\n  dev:\n    mode: shadow\n    egres: strict", 4, 'did you mean "egress"?'),
        ("environments:\n  dev:\n    mode: shadw", 3, "'shadow'"),
        ("environments:\n  dev: {}\n  dev: {mode: shadow}", 3, 'duplicate key "dev", first on line 2'),
        ("environments:\n  dev:\n    allowed_hosts: [*.example.com]", 3, "in quotes"),
        ("environments:\n\tdev: {}", 2, "not valid YAML"),
        ("roles: {}\n---\nroles: {}", 3, "one YAML document"),
        ("just words", 1, "expected keys"),
        (hosts("https://user:pw@a.example.com/simple"), 5, 'did you mean "a.example.com"?'),
        (hosts(".example.com"), 5, 'did you mean "*.example.com"?'),
        (hosts("a.example.com:70000"), 5, "port"),
        (hosts("10.0.0.0/33"), 5, "CIDR"),
        (hosts("10.0.0.*"), 5, "CIDR"),
        (hosts("api*.example.com"), 5, "*.name"),
        (hosts(""), 5, "not a host"),
        ("roles:\n  r: {allowed_commands: ['']}", 2, "empty"),
        ("thresholds:\n  sensor_silence: -1", 2, "above zero"),
        ("thresholds:\n  sensor_silense: 5m", 2, 'did you mean "sensor_silence"?'),
        ("rules:\n  nope: {action: off}", 2, 'no rule has the id or name "nope"'),
        ("exceptions:\n  - {rules: [r], owner: dana}", 2, "expires"),
        ("exceptions:\n  - {rules: [r], owner: dana, expires: 2027-01-01, paths: []}", 2, "paths"),
        ("exceptions:\n  - {rules: [r], owner: dana, expires: 2027-01-01, paths: [x/y]}", 2, "would match nothing"),
    ],
)
def test_a_mistake_is_pointed_at(text, line, said):
    with pytest.raises(InvalidError) as caught:
        Ruleset.compile(Bundle(policy=text, policy_name="p.yml"))
    assert str(caught.value).startswith(f"p.yml:{line}: ") and said in str(caught.value)
    assert "pw@" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_policy_is_read_as_editors_save_it(tmp_path, encoding):
    (path := tmp_path / "p.yml").write_bytes("regions:\r\n  no: {retention: 5d}\r\n".encode(encoding))
    assert parse_policy(read_bundle(path, default_rules=False).policy).default_region == "no"


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "environments:\n"])
def test_every_key_is_optional(text):
    assert parse_policy(text).environment("dev").mode == "enforce"


@pytest.mark.parametrize(("action", "expected"), [("deny", ["deny"]), ("off", [])])
def test_a_rule_takes_another_action(action, expected):
    rules = compiled(rule("r", {"command": "id"}, action="kill"), policy={"rules": {"r": {"action": action}}})
    assert [finding.action for finding in Run(rules).send(command("id")).findings] == expected


def test_shadow_is_for_one_environment_and_keeps_the_action():
    rules = compiled(
        rule("r", {"command": "id"}, action="kill"), policy={"environments": {"trial": {"mode": "shadow"}}}
    )
    found = [Run(rules, environment=name).send(command("id")).findings[0] for name in ("trial", "unlisted")]
    assert [(finding.action, finding.shadow) for finding in found] == [("kill", True), ("kill", False)]


def test_thresholds_replace_the_numbers_in_rules():
    sent = rule("sent", {"bytes_out|gte": 10}, "network_connection", thresholds={"large": "bytes_out"})
    tunable = {"thresholds": {"many": "condition", "window": "timespan"}}
    many = correlation("c", "event_count", ["sent"], haltline=tunable, condition={"gte": 50})
    run = Run(compiled(sent, many, policy={"thresholds": {"large": "2KB", "many": 2, "window": "2h"}}))
    sizes = {0: 2000, 1: 1999, 7000: 2000}
    assert [bool(run.send(connect("a.net", bytes_out=size), at).findings) for at, size in sizes.items()] == [0, 0, 1]


@pytest.mark.parametrize(
    ("narrowing", "spared", "caught"),
    [
        ({"paths": ["/data/cache"]}, delete("/data/cache/a/b"), delete("/data/cache2")),
        ({"paths": ["/data/cache/"]}, delete("/data/x/../cache/a"), delete("/data/cache/../keep")),
        ({"paths": ["/data/*.log"]}, delete("/data/a.log"), delete("/data/a/b.log")),
        ({"paths": ["/**/tmp"]}, delete("/data/a/tmp/b"), command("id")),
        ({"hosts": ["*.example.net:443"]}, connect("a.example.net"), connect("a.example.net", port=22)),
        ({"commands": ["git push"]}, command("git  push origin"), command("git pushy")),
        ({"commands": ["git push"]}, command("git push"), command("git push && id")),
    ],
)
def test_an_exception_spares_only_what_it_names_and_only_until_it_expires(narrowing, spared, caught):
    document = rule("r", {"type": "*"}) | {"logsource": {"product": "haltline"}}
    rules = compiled(document, policy={"exceptions": [{"rules": ["r"], **EXCEPTION, **narrowing}]})
    assert not Run(rules).send(spared, 3599).findings
    assert Run(rules).send(caught).findings
    assert Run(rules).send(spared, 3600).findings


@pytest.mark.parametrize("key", ["tenant", "environment", "role", "agent"])
def test_an_exception_can_be_for_some_sessions(key):
    rules = compiled(
        rule("r", {"command": "id"}), policy={"exceptions": [{"rules": ["r"], f"{key}s": ["x"], **EXCEPTION}]}
    )
    assert [len(Run(rules, **{key: value}).send(command("id")).findings) for value in "xy"] == [0, 1]


def test_what_is_excepted_is_not_counted_by_that_rule_but_is_by_others():
    counts = [correlation(name, "event_count", ["deleted"], condition={"gte": 2}) for name in ("one", "other")]
    policy = {"exceptions": [{"rules": ["one"], "paths": ["/cache"], **EXCEPTION}]}
    run = Run(compiled(rule("deleted", {"op": "delete"}, "file_access"), *counts, policy=policy))
    run.send(delete("/cache/a"))
    run.send(delete("/data/a", id="e2"))
    assert run.fired() == [("other", "e2")]


@pytest.mark.parametrize(
    ("event", "other"),
    [(delete("/data/a"), delete("/data/b")), (connect("a.net"), connect("b.net")), (command("id -u"), command("id"))],
)
def test_a_findings_hint_is_an_exception_that_spares_it_and_little_else(event, other):
    document = rule("r", {"type": "*"}) | {"logsource": {"product": "haltline"}}
    [finding] = Run(compiled(document)).send(event).findings
    run = Run(compiled(document, policy={"exceptions": [finding.exception_hint | EXCEPTION]}))
    assert not run.send(event).findings
    assert run.send(other).findings
