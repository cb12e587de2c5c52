"""Where no rule reads what commands do, a scan works out only which commands ran, and finds the same."""

import random

import pytest

from haltline.detect.core import Judge
from haltline.detect.facts import commands
from haltline.detect.shell.interpreter import analyse
from haltline.detect.shell.programs import HANDLERS, disarming
from tests.detect.facts import test_read_only_lines as read_only
from tests.detect.facts.test_shortcuts import SESSION, entries
from tests.detect.rules.sessions import HOME, WORKSPACE, default_rules
from tests.detect.sigma.judging import compiled, correlation, rule
from tests.support.seeds import seeds

WORDS = [
    *read_only.WORDS, "run", "exec", "dlx", "x", "tool", "rimraf", "-d", "base64", "enc", "-s", "a.sh", "./a.sh",
    "'BEGIN{system(\"id\")}'", "'import os; os.system(\"id\")'", "id", "aWQ=", "-O", "-xf", "HOME",
]  # fmt: skip
ENDS = [*read_only.REDIRECTS, " > a.py", " > a.sh", " <<E > a.py\nimport os; os.system('id')\nE\n", " <<E\n$(id)\nE\n"]
SIGMA = [
    rule("image", {"Image|endswith": ["/cat", "/head", "/rm", "/git"]}, fold=["CommandLine", "CurrentDirectory"]),
    rule("line", {"CommandLine|contains": "file1"}, reason="{Image} {program} {User} {ParentImage} {CommandLine}"),
    rule("parent", {"ParentCommandLine|contains": "make"}, action="kill"),
    rule("created", {"TargetFilename|contains": "file2"}, "file_event", reason="{Image} {CommandLine}"),
    rule("sent", {"DestinationHostname|contains": "example"}, "network_connection", reason="{Image} {CommandLine}"),
]


def has_the_same_steps(text, cwd=WORKSPACE):
    """Returns whether the interpreter was spared."""
    quick, whole = analyse(text, cwd, HOME, steps_only=True), analyse(text, cwd, HOME)
    assert quick.steps == whole.steps, text
    return not quick.work


def test_seeded_lines():
    chance, programs = random.Random(1), sorted(HANDLERS) + read_only.PROGRAMS * 10

    def part():
        words = chance.choices(WORDS, k=chance.randrange(4))
        return " ".join([chance.choice(programs), *words]) + (chance.choice(ENDS) if chance.random() < 0.2 else "")

    lines = (chance.choice(read_only.JOINS).join(part() for _ in range(chance.randint(1, 3))) for _ in range(8000))
    assert sum(map(has_the_same_steps, lines)) > 2000


@pytest.mark.parametrize(
    "arguments", ["id", "run id", "exec id", "x id", "dlx id", "rimraf a", "enc -d", "'BEGIN{system(\"id\")}'"]
)
def test_no_program_that_starts_another_is_taken_for_one_that_does_not(arguments):
    for program in HANDLERS:
        has_the_same_steps(f"echo aWQ= | {program} {arguments}")


@pytest.mark.parametrize(
    "text",
    [
        "echo id > a.sh; ./a.sh",
        "echo id | tee a.sh; ./a.sh",
        "cat <<'E' > a.py\nimport os; os.system('id')\nE\npython a.py",
        "cat <<E\n`id`\nE",
        "ln -s /etc a; cd a/; ls",
        "ls || cd /; ls",
    ],
)
def test_what_one_command_leaves_for_the_next_goes_to_the_interpreter(text):
    assert not has_the_same_steps(text)


@pytest.mark.parametrize("seed", seeds(2))
def test_the_findings_are_the_same(seed, monkeypatch):
    def findings(rules):
        judge, chance, found = Judge(SESSION), random.Random(seed), []
        for entry in entries(seed, 1500):
            if chance.random() < 0.5:
                entry.event.pop("pid", None)
            found += judge.observe(entry, rules).findings
        return found + judge.flush()

    rules, spared, observe = compiled(*SIGMA), [], commands._observe_steps
    monkeypatch.setattr(commands, "_observe_steps", lambda *given: spared.append(observe(*given)))
    expected = findings(rules)
    assert not spared
    assert findings(rules.for_one_run()) == expected
    assert len(spared) > 100
    assert {finding.rule_name for finding in expected} == {each["name"] for each in SIGMA}


@pytest.mark.parametrize(
    "more",
    [
        [rule("a", {"effect": "push"}, "command_effect")],
        [rule("a", {"Image": "x"}, "secret_access")],
        [rule("a", {"QueryName": "x"}, "dns")],
        [rule("a", {"secrets_taken": 1}, "network_connection")],
        [rule("a", {"replaceable": True}, "file_event")],
        [rule("a", {"Image": "x"}, action="ask")],
        [rule("a", {"Image": "x"}, reason="{actor}")],
        [rule("a", {"Image": "x"}), correlation("b", "event_count", ["a"], group_by=["tree"], condition={"gte": 2})],
    ],
)
def test_one_rule_that_reads_more_has_everything_worked_out(more):
    assert compiled(*SIGMA, *more).for_one_run().wants.effects


def test_the_default_rules_and_the_live_system_have_everything_worked_out():
    assert default_rules().for_one_run().wants.effects
    assert compiled(*SIGMA).wants.effects


def test_the_quick_search_for_guarded_words_misses_none():
    chance = random.Random(1)
    pieces = ["halt", "HALT", "line", "l\N{LATIN SMALL LETTER DOTLESS I}ne", "admin-", "token", ".", "-", "Claude"]
    pieces += ["codex", "cursor", "gemini", "cli", "settings", ":8470", "/v1", "/", " "]
    texts = ["".join(chance.choices(pieces, k=3)) for _ in range(5000)]
    assert list(map(disarming.is_guarded, texts)) == [bool(disarming._GUARDED.search(text)) for text in texts]
