"""A rule that would not mean what it says is refused, with its file and line."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haltline.detect.core import Ruleset
from haltline.model.bundle import Bundle
from haltline.model.documents import read_documents
from haltline.model.errors import InvalidError
from tests.detect.sigma.judging import Run, command, compiled, correlation, rule

RULE = """\
title: Uploads
name: up
logsource:
  category: network_connection
detection:
  selection:
    bytes_out|gte: 5
  condition: selection
haltline:
  action: kill
---
title: Many
name: many
correlation:
  type: event_count
  rules: [up]
  timespan: 5m
  condition: {gte: 3}
"""


def problems(*texts):
    with pytest.raises(InvalidError) as caught:
        Ruleset.compile(Bundle(rules={f"r{at or ''}.yml": text for at, text in enumerate(texts)}))
    return str(caught.value).splitlines()


@pytest.mark.parametrize(
    ("old", "new", "line", "said"),
    [
        (
            "bytes_out|gte",
            "byte_out|gte",
            7,
            'unknown field "byte_out" for network_connection; did you mean "bytes_out"?',
        ),
        ("bytes_out|gte", "destinationport", 7, 'did you mean "DestinationPort"?'),
        ("bytes_out|gte", "host|contians", 7, 'did you mean "contains"?'),
        ("bytes_out|gte", "host|gte", 7, "is for numbers"),
        ("bytes_out|gte", "port|contains", 7, "is for text"),
        ("bytes_out|gte", "method|cidr", 7, "is for addresses"),
        ("bytes_out|gte", "port|hour", 7, "is for times"),
        ("bytes_out|gte: 5", "bytes_out|gte: big", 7, "incompatible"),
        ("bytes_out|gte: 5", "port: https", 7, "is a number"),
        ("bytes_out|gte: 5", "upload: yes", 7, "true or false"),
        ("bytes_out|gte: 5", "host|re: (?<=a)b", 7, "RE2"),
        ("bytes_out|gte: 5", "ip|cidr: 10.0.0.0/40", 7, "CIDR"),
        ("bytes_out|gte: 5", "host|expand: '%hosts%'", 7, "placeholders"),
        ("bytes_out|gte: 5", "host|fieldref: urll", 7, 'did you mean "url"?'),
        ("bytes_out|gte: 5", "host: {a: b}", 7, "a list of values"),
        ("bytes_out|gte: 5", "host: *.example.com", 7, "in quotes"),
        ("bytes_out|gte: 5", "host: a\n    host: b", 8, "duplicate key"),
        ("    bytes_out|gte: 5\n", "\n", 6, "empty"),
        ("condition: selection", "condition: selectoin", 8, 'did you mean "selection"?'),
        ("condition: selection", "condition: selection and not 1 of filter_*", 8, "no selection matches"),
        ("condition: selection", "condition: selection and", 8, "cannot read"),
        ("condition: selection", "condition: selection | count() > 5", 8, "write a correlation"),
        ("condition: selection", "condition: " + "(" * 400 + "selection" + ")" * 400, 8, "too deeply"),
        ("category: network_connection", "category: network_conection", 4, 'did you mean "network_connection"?'),
        ("category: network_connection", "{product: windows, category: dns}", 4, "windows"),
        ("category: network_connection", "{product: linux, service: auditd}", 3, "needs a category"),
        ("action: kill", "action: destroy", 10, "'kill'"),
        ("action: kill", "acton: kill", 10, 'did you mean "action"?'),
        ("haltline:", "haltlien:", 9, 'did you mean "haltline"?'),
        ("haltline:\n  action", "action", 9, "haltline: {action"),
        ("action: kill", "reason: to {destinaton}", 10, 'did you mean "destination"?'),
        ("action: kill", "fold: [hots]", 10, 'did you mean "host"?'),
        ("action: kill", "thresholds: {big: port}", 10, 'compares no "port"'),
        ("name: many", "name: up", 13, "is taken by r.yml:1"),
        ("[up]", "[upp]", 16, 'did you mean "up"?'),
        ("[up]", "[many]", 16, "loop"),
        ("event_count", "value_percentile", 15, 'cannot run "value_percentile"'),
        ("event_count", "value_sum", 18, 'needs a "field"'),
        ("event_count", "temporal", 18, "no condition"),
        ("5m", "5 minutes", 17, "such as 5m"),
        ("timespan: 5m", "timespan: 5m\n  group-by: [hots]", 18, 'did you mean "host"?'),
        ("timespan: 5m", "timespan: 5m\n  group_by: [host]", 18, 'did you mean "group-by"?'),
        ("{gte: 3}", "{eq: 0}", 18, "never fire"),
        ("{gte: 3}", "up and not down", 18, "as an expression"),
        ("{gte: 3}", "{}", 18, "needs one of"),
    ],
)
def test_a_mistake_is_pointed_at(old, new, line, said):
    assert old in RULE
    first = problems(RULE.replace(old, new, 1))[0]
    assert first.startswith(f"r.yml:{line}: ") and said in first


def test_every_file_with_a_problem_is_named_and_nothing_that_follows_from_one():
    found = problems(RULE.replace("bytes_out", "bytes_ot"), "- a list", "a: [")
    assert [each.partition(": ")[0] for each in found] == ["r.yml:7", "r1.yml:1", "r2.yml:2"]


@pytest.mark.parametrize(
    "text",
    [
        "[" * 100_000,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12)),
        "title: !!python/object/apply:os.getcwd []",
        "title: \x00",
    ],
    ids=["deep", "recursive", "exploding", "python tag", "NUL"],
)
def test_hostile_yaml_is_refused(text):
    assert problems(text)[0].startswith("r.yml:")


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["", "r", "c", "pid", "1 of *", "{x}", "*"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["pid", "gte", 5, "|re"]), inner, max_size=2)
    ),
    max_leaves=4,
)


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield value, key
        yield from places(inner)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 1000), VALUES)
def test_any_value_anywhere_is_refused_or_runs(place, value):
    documents = [
        rule("r", {"command|contains": "a", "pid|gt": 0, "user|re": "."}, reason="{pid}", fold=["pid"]) | {"id": "i"},
        correlation(
            "c",
            "value_sum",
            ["r"],
            group_by=["who"],
            aliases={"who": {"r": "user"}},
            condition={"field": "pid", "gt": 0},
        ),
        {
            "title": "f",
            "logsource": {"product": "linux"},
            "filter": {"rules": ["r"], "s": {"pid": 1}, "condition": "s"},
        },
    ]
    found = [each for document in documents for each in places(document)]
    holder, key = found[place % len(found)]
    holder[key] = value
    try:
        rules = compiled(*documents)
    except InvalidError as error:
        assert str(error).startswith("rules.yml:")
    else:
        assert Run(rules).send(command("a", id="e", pid=1, user="u")).event_id == "e"


def test_a_finding_names_its_rule_by_id_and_alerts_by_default():
    document = rule("r", {"command": "id"}) | {"id": "5f0e7c1a-0000-4000-8000-000000000001", "level": "critical"}
    [finding] = Run(compiled(document)).send(command("id")).findings
    assert (finding.rule, finding.action, finding.reason) == (document["id"], "alert", "r: id")


def test_yaml_keeps_text_as_it_was_written():
    text = RULE.partition("---")[0].replace("bytes_out|gte: 5", "user: [no, 0777, 1.10, 2026-01-01]")
    run = Run(Ruleset.compile(Bundle(rules={"r.yml": text})))
    for user in ("no", "0777", "1.10", "2026-01-01"):
        assert run.send({"type": "network", "host": f"{user}.net", "user": user}).findings


@pytest.mark.parametrize("depth", [65, 400, 401])
def test_nesting_has_one_limit_whatever_the_files_size(depth):
    assert read_documents("[" * 64 + "x" + "]" * 64, "a.yml")
    with pytest.raises(InvalidError, match=r"^a\.yml:2: nested more than 64 levels deep"):
        read_documents("\n" + "[" * depth + "]" * depth, "a.yml")
