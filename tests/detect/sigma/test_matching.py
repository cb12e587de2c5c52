import base64
import gzip

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haltline.detect.core import Ruleset
from haltline.detect.sigma.index import Index
from haltline.detect.sigma.logsources import Schema
from haltline.detect.sigma.values import compile_item
from haltline.offline.bundles import read_bundle
from tests.detect.sigma.judging import Run, command, compiled, connect, delete, rule
from tests.support.shared import shared_path

PROCESS = Schema(("process_creation",))


def matches(document, event, policy=None, **session):
    return bool(Run(compiled(document, policy=policy), **session).send(event).findings)


def through(index, view):
    return [each for each, test in index.candidates(view) if test(view)]


def encoded(text, codec="utf-8"):
    return base64.b64encode(text.encode(codec)).decode()


@pytest.mark.parametrize(
    ("key", "value", "hit", "miss"),
    [
        ("command", "make test", "MAKE Test", "make tests"),
        ("command", "m?ke*t", "make\nt", "mke t"),
        ("command", r"ls \*", "ls *", "ls a"),
        ("command", r"a\\*", "a\\bc", "abc"),
        ("command", r"a\b", "a\\b", "ab"),
        ("command|contains", "a?c*e", "x abcde y", "x acde"),
        ("command|contains", 777, "chmod 777 x", "chmod 755 x"),
        ("command|startswith", ["git ", "hg "], "hg log", "a git log"),
        ("command|endswith", ".sh", "run A.SH", "a.sh x"),
        ("command|contains|all", ["-r", "-f"], "rm -f -r", "rm -f"),
        ("command|contains|cased", "PATH", "echo PATH", "echo path"),
        ("command|cased|contains", "ÄB", "echo ÄB", "echo äb"),
        ("command|contains", "ÄB", "echo äb", "echo ab"),
        ("command|neq", ["ls", "pwd"], "id", "pwd"),
        ("command|re", r"\d{3}\.sh$", "run 123.sh", "run 123.SH"),
        ("command|re", r"a\*b\\c?", "a*b\\", "aab\\"),
        ("command|re|i", "^curl", "CURL x", "a curl"),
        ("command|re|m", "^b$", "a\nb", "a b"),
        ("command|re|s", "a.b", "a\nb", "ab"),
        ("command|re", "^é.$", "éü", "éüü"),
        ("command|base64|contains", "whoami", f"echo {encoded('whoami')}", "whoami"),
        ("command|base64offset|contains", "/bin/bash", f"echo {encoded('x /bin/bash -i')}", encoded("/bin/dash")),
        ("command|wide|base64offset|contains", "ping", encoded("a ping b", "utf-16le"), encoded("a ping b")),
        ("command|utf16le|base64|contains", "ping", encoded("ping", "utf-16le"), encoded("ping", "utf-16be")),
        ("command|utf16be|base64|contains", "ping", encoded("ping", "utf-16be"), encoded("ping", "utf-16le")),
        ("command|utf16|base64|contains", "ping", encoded("ping", "utf-16"), encoded("ping")),
        ("command|windash|contains", " -enc", "pwsh /enc x", "pwsh enc"),
        ("command|windash|contains|all", [" -a", " -b"], "x /a \u2013b", "x /a"),
        ("command|fieldref", "cwd", "/WORK/app", "/work/app/x"),
        ("command|fieldref|contains", "cwd", "ls /work/app/x", "ls /work"),
        ("command|fieldref|startswith", "cwd", "/work/app/run", "ls /work/app"),
        ("command|fieldref|endswith", "cwd", "ls /work/app", "/work/app/run"),
        ("command|contains|expand", "%tools% -x", "nmap -x", "ls -x"),
        ("CommandLine|contains", "--force", "git push --force", "git push"),
        ("Image|endswith", "/whoami", "cd /tmp && whoami", "echo whoami"),
    ],
)
def test_text_modifiers(key, value, hit, miss):
    run = Run(compiled(rule("r", {key: value}), policy={"placeholders": {"tools": ["nc", "nmap"]}}))
    assert run.send(command(hit)).findings
    assert not run.send(command(miss)).findings


@pytest.mark.parametrize(
    ("selection", "hit", "miss"),
    [
        ({"bytes_out|gt": 10}, {"bytes_out": 11}, {"bytes_out": 10}),
        ({"bytes_out|gte": 10}, {"bytes_out": 10}, {}),
        ({"bytes_out|lt": 10}, {"bytes_out": 0}, {}),
        ({"bytes_out|lte": 10}, {"bytes_out": 10}, {"bytes_out": 11}),
        ({"DestinationPort": [22, "4444"]}, {"port": 4444}, {"port": 444}),
        ({"DestinationIp|cidr": "10.0.0.0/8"}, {"ip": "10.2.3.4"}, {"ip": "110.2.3.4"}),
        ({"ip|cidr": "fd00::/8"}, {"ip": "fd12::1"}, {"ip": "10.2.3.4"}),
        ({"ip|cidr": "10.0.0.0/8"}, {"ip": "::ffff:10.0.0.1"}, {"ip": "not an address"}),
        ({"method|exists": True}, {"method": ""}, {}),
        ({"method|exists": False}, {}, {"method": "GET"}),
        ({"method": None}, {}, {"method": "GET"}),
        ({"method": ""}, {"method": ""}, {}),
        ({"method": "*"}, {"method": "GET"}, {}),
        ({"method|neq": "GET"}, {"method": "PUT"}, {"method": "get"}),
        ({"method|neq": "GET"}, {"method": "PUT"}, {}),
        ({"method|fieldref|neq": "protocol"}, {"method": "PUT", "protocol": "tcp"}, {"method": "PUT"}),
        ({"Initiated": "true"}, {}, {"direction": "listen"}),
        ({"Initiated": True}, {}, {"direction": "listen"}),
        ({"outcome": "done", "direction": "outbound"}, {}, {"outcome": "blocked"}),
        ({"upload": False}, {}, {"bytes_out": 10**6}),
        ({"time|hour": 3}, {"time": "2026-03-01T03:59:00Z"}, {"time": "2026-03-01T03:59:00+02:00"}),
        ({"time|minute|gte": 30}, {"time": "2026-03-01T03:30:00Z"}, {"time": "2026-03-01T03:29:00Z"}),
        ({"time|day": 1, "time|week": 9}, {"time": "2026-03-01T03:00:00Z"}, {"time": "2026-02-01T03:00:00Z"}),
        ({"time|month": 1, "time|year": 2026}, {"time": "2026-01-01T03:00:00Z"}, {"time": "2025-01-01T03:00:00Z"}),
        (["needle"], {"note": {"deep": ["a NEEDLE here"]}}, {"needle": "only a key"}),
        ({"|all": ["post", "example"]}, {"method": "POST"}, {"method": "GET"}),
        ([{"method": "PUT"}, {"port": 22}], {"port": 22}, {"method": "GET"}),
    ],
)
def test_other_values(selection, hit, miss):
    run = Run(compiled(rule("r", selection, "network_connection")))
    assert run.send(connect("a.example.net") | hit).findings
    assert not run.send(connect("b.example.net") | miss).findings


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("sel_a or sel_b and other", {"a", "ab", "bc", "abc"}),
        ("(sel_a or sel_b) and not other", {"a", "b", "ab"}),
        ("1 of sel_*", {"a", "b", "ab", "bc", "abc"}),
        ("all of sel_*", {"ab", "abc"}),
        ("all of them", {"abc"}),
        ("not 1 of them", {"x"}),
        (["all of them", "_hidden"], {"abc", "x"}),
    ],
)
def test_conditions(condition, expected):
    letters = {"sel_a": "a", "sel_b": "b", "other": "c", "_hidden": "x"}
    detection = {name: {"command|contains": letter} for name, letter in letters.items()} | {"condition": condition}
    run = Run(compiled(rule("r", detection=detection)))
    assert {text for text in ("a", "b", "ab", "bc", "abc", "x") if run.send(command(text)).findings} == expected


@pytest.mark.parametrize("allowed", [{"user": []}, {"user|contains|all": []}, {"user|expand": "%nobody%"}, []])
def test_an_empty_allowlist_exempts_nothing(allowed):
    detection = {"selection": {"command": "id"}, "allowed": allowed, "condition": "selection and not allowed"}
    assert matches(rule("r", detection=detection), command("id"), {"placeholders": {"nobody": []}})


def test_file_event_means_creation_unless_the_rule_names_the_operation():
    sigmahq = rule("r", {"TargetFilename|startswith": "/etc/cron"}, "file_event")
    assert matches(sigmahq, delete("/etc/cron.d/x", op="create"))
    assert not matches(sigmahq, delete("/etc/cron.d/x", op="read"))
    assert matches(rule("r", {"op": "delete"}, "file_event"), delete("/etc/x"))
    assert matches(rule("r", {"path": "/etc/*"}, "file_delete"), delete("/etc/x"))
    assert not matches(rule("r", {"path": "/etc/*"}, "file_delete"), delete("/etc/x", op="write"))


def test_a_rule_without_a_category_sees_every_event():
    document = rule("r", {"user": "root"}) | {"logsource": {"product": "haltline"}}
    for event in (command("id"), delete("/x"), connect("a.net"), {"type": "dns", "query": "a.net"}):
        assert matches(document, event | {"user": "root"})


def test_rules_see_the_session_and_argv_as_a_command():
    document = rule("r", {"environment": "prod", "origin": "sensor", "command|contains": "git push"})
    assert matches(document, {"type": "command", "argv": ["git", "push"]}, environment="prod")
    assert not matches(document, command("git push", environment="prod"))


def test_a_sender_cannot_write_a_fact():
    assert matches(rule("r", {"command": "id"}, action="deny"), command("id", allowed=True))
    assert not matches(rule("r", {"canary": True}, "network_connection"), connect("a.net", canary=True))


@pytest.mark.parametrize("targets", [["r"], "r", "any"])
def test_a_filter_narrows_its_rules(targets):
    body = {"rules": targets, "selection": {"user": "ci"}, "condition": "not selection"}
    narrowing = {"title": "f", "logsource": {"category": "process_creation"}, "filter": body}
    run = Run(compiled(narrowing, rule("r", {"command": "id"}), rule("n", {"user": "ci"}, "network_connection")))
    assert not run.send(command("id", user="ci")).findings
    assert run.send(command("id", user="dev")).findings
    assert run.send(connect("a.net", user="ci")).findings


def test_a_match_at_the_end_of_a_huge_command_is_found():
    assert matches(rule("r", {"command|contains": "needle", "command|re": "(a+)+n"}), command("a" * 200_000 + "needle"))


KEYS = st.sampled_from(["", "|contains", "|startswith", "|endswith", "|contains|all", "|cased", "|neq", "|re|i"])
WORDS = st.text("abAÄäİΣ", min_size=1, max_size=3)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(KEYS, st.lists(st.builds(str.__add__, WORDS, st.sampled_from(["", "*", "?b"])), max_size=3))),
    st.lists(st.text("abAÄäİΣ", max_size=6)),
)
def test_the_index_never_skips_a_rule_that_matches(items, lines):
    conditions = [compile_item("command" + key, values, PROCESS, {}) for key, values in items]
    index = Index(list(enumerate(conditions)))
    for view in ({"command": line} for line in [*lines, *lines, lines]):
        assert through(index, view) == [at for at, condition in enumerate(conditions) if condition.test(view)]


def test_sigmahq_rules_load_unchanged_and_match():
    rules = Ruleset.compile(read_bundle(None, [shared_path("corpus", "sigma")], default_rules=False))
    assert len(rules.rules) == len(list(shared_path("corpus", "sigma").rglob("*.yml")))
    run = Run(rules)
    for event, title in [
        (command("crontab -r"), "Remove Scheduled Cron Task/Job"),
        (delete("/etc/doas.conf", op="create"), "Linux Doas Conf File Creation"),
        (connect("pool.minexmr.com"), "Linux Crypto Mining Pool Connections"),
    ]:
        [expected] = [each.id for each in rules.rules if each.title == title]
        assert (expected, "alert") in [(each.rule, each.action) for each in run.send(event).findings]


def test_the_index_agrees_with_trying_every_sigmahq_rule_on_real_commands():
    rules = Ruleset.compile(read_bundle(None, [shared_path("corpus", "sigma", "process_creation")], False))
    with gzip.open(shared_path("corpus", "agent-commands.jsonl.gz")) as lines:
        texts = [orjson.loads(line)["command"] for line in lines][::10]
    index, matched = Index([(each, each.condition) for each in rules.rules]), 0
    for view in ({"CommandLine": text, "Image": "/usr/bin/" + text.partition(" ")[0]} for text in texts):
        expected = [each for each in rules.rules if each.condition.test(view)]
        assert through(index, view) == expected
        matched += len(expected)
    assert matched
