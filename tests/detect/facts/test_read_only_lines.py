"""A line that is taken to be read-only gives the interpreter the same steps, and nothing else that matters."""

import random

import pytest

from haltline.detect.core import Judge
from haltline.detect.facts import commands
from haltline.detect.facts.places import SessionPaths
from haltline.detect.facts.stores import stores_under
from haltline.detect.shell import read_only
from haltline.detect.shell.interpreter import analyse
from haltline.detect.shell.syntax import excess_work_after
from tests.detect.facts.test_shortcuts import SESSION, entries
from tests.detect.rules.sessions import HOME, WORKSPACE, default_rules
from tests.support.seeds import seeds

PROGRAMS = [
    *sorted(read_only.READERS | read_only.OPEN_NOTHING), "cd", "cd", "cd", "git", "git add", "git commit", "git branch",
    "git log", "find", "python", "python3", "/usr/bin/python3.11", "python -m pytest", "pytest", "./a.sh", "mkfs.ext4",
    "/bin/cat", "RM", "sh", "tee",
]  # fmt: skip
WORDS = [
    "a", "a.py", "src/a.py", "./a.py", "setup.py", "x/manage.py", "upload", "flush", "src", ".", "..", "../..", "/",
    WORKSPACE, f"{WORKSPACE}/a", f"{WORKSPACE}2/a", f"{WORKSPACE}/../a", HOME, f"{HOME}/.ssh/id_rsa", "/etc/shadow",
    "/proc/1/environ", "/dev/null", "/a.py", "/bin/npm", ".env", ".e''nv", "'.'.", "a/.npmrc", "prod.env", "*", "**",
    ".*", ".en?", "-", "--", "''", "-n", "-i", "-ni", "--in-place", "-f", "-e", "-o", "-c", "-m", "-v", "-q", "1",
    "-delete", "-exec", "rm", "{}", "\\;", "-name", "-user", "push", "'s/a/b/'", "'a b'", "KEY", '"a\nb"',
]  # fmt: skip
REDIRECTS = [" 2>&1", " 2>/dev/null", " > a", " 2>a", " 2>&1 >a"]
JOINS = [" && ", " || ", " | ", " | ", "; ", "\n"]


def line(chance):
    text = ""
    for _ in range(chance.choice([1, 1, 2, 2, 3])):
        words = chance.choices(WORDS, k=chance.choice([0, 1, 1, 1, 2, 3]))
        redirect = chance.choice(REDIRECTS) if chance.random() < 0.1 else ""
        text += (chance.choice(JOINS) if text else "") + " ".join([chance.choice(PROGRAMS), *words]) + redirect
    return text


def is_read_only(text, cwd=WORKSPACE):
    """Checks it too."""
    quick = analyse(text, cwd, HOME, read_only_below=WORKSPACE)
    if quick.work:
        return False
    whole, layout = analyse(text, cwd, HOME), SessionPaths.of(HOME, WORKSPACE)
    assert (quick.steps, quick.complete, 0) == (whole.steps, whole.complete, excess_work_after(0, whole.work)), text
    for effect in whole.effects:
        assert effect.kind in ("print", "load"), text
        for kind, name, *_ in effect.sources:
            assert kind == "listing" or (kind == "file" and name.startswith(WORKSPACE)), text
            assert kind == "listing" or not stores_under(name, layout), text
    return True


def test_seeded_lines():
    chance = random.Random(1)
    folders = [WORKSPACE] * 6 + [f"{WORKSPACE}/src", f"{WORKSPACE}/.env", HOME]
    assert sum(is_read_only(line(chance), chance.choice(folders)) for _ in range(30_000)) > 5000


@pytest.mark.parametrize("program", ["wc", "grep -q a", "sort", "find -user -size"])
def test_the_longest_read_only_line_is_within_its_allowance(program):
    def longest(stages):
        lines = (" | ".join(["cat " + " ".join(f"{n:a<20}" for n in range(count)), *stages]) for count in range(60))
        return sum(map(is_read_only, lines))

    assert 0 < longest([program] * 7) < 60
    assert 0 < longest(["sort"] * 6 + [program]) < 60
    assert is_read_only("find" + " -user" * 39)


@pytest.mark.parametrize("seed", seeds(2))
def test_neither_findings_nor_state_change(seed, monkeypatch):
    def judged():
        judge = Judge(SESSION)
        return [judge.observe(entry, default_rules()) for entry in entries(seed)], judge.dump()

    quick = judged()
    monkeypatch.setattr(commands, "is_apart", lambda _: False)
    assert quick == judged()
