"""A script that is read without the parser is read as the parser would."""

import random
import re

import pytest

from haltline.detect.shell import interpreter
from haltline.detect.shell.simple import read_simple

PROGRAMS = ["rm", "cat", "echo", "cd", "find", "sh -c", "curl", "git", "xargs", "sudo", "tee", "./a.sh", "time", "grep"]
WORDS = [
    "-rf", "/", "..", ".env", "/root/.ssh/id_rsa", "a=b", "=", "-", "--", "0", "12", "-1", "0x1f", "done", "in", "a,b",
    "@x", "%s", "+", "^a", "a:b", "https://example.net/a", "*", "**", "*.py", "a/**/b", "?", "{}", "\\;", "\\(", "''",
    '""', "'a b'", "'rm -rf /'", '"a\\"b"', '"\\$x"', '"a\\nb"', '" "', "'é\n'", '"a\nb"', '"#"', "'$x'", "-exec",
    "-delete", "push", "-d",
]  # fmt: skip
REDIRECTS = [" 2>&1", " > out", " >>a.sh", " 2>/dev/null", " > /dev/tcp/example.net/80", " <<'E'"]
JOINS = [" && ", "&&", " || ", " | ", "|", "; ", ";", "\n", "\n\n", " &&\n", "\n# a note\n", "\nrm x\nE\n"]
ODD = [*"$`~[]{}()!#&<>\\'\"\r\t;|= ", "==", "$x", "\ue000", "if ", "export "]
MISREAD = re.compile(r" - +2>|\|.*\|.*\n.*[<>]", re.DOTALL)
"""The grammar drops a `-` before `2>`, and after a pipeline of three it hangs a later line's redirection on that."""


def script(chance):
    text = ""
    for _ in range(chance.randint(1, 4)):
        words = ["".join(chance.choices(WORDS, k=chance.choice([1, 1, 1, 2]))) for _ in range(chance.randrange(4))]
        redirects = chance.choices(REDIRECTS, k=chance.choice([0, 0, 0, 1, 2]))
        text += (chance.choice(JOINS) if text else "") + " ".join([chance.choice(PROGRAMS), *words, *redirects])
    at = chance.randrange(len(text) + 1)
    return text[:at] + chance.choice(ODD) + text[at:] if chance.random() < 0.3 else text


def reading(text):
    interpreter._cached.cache_clear()
    analysis = interpreter.analyse(text, "/workspace/shop", "/root")
    return analysis.steps, analysis.effects, analysis.complete


def test_seeded_scripts_read_the_same_with_and_without_the_parser(monkeypatch):
    chance = random.Random(1)
    scripts = [text for text in (script(chance) for _ in range(3000)) if not MISREAD.search(text)]
    assert sum(read_simple(text) is not None for text in scripts) > 1000
    quick = list(map(reading, scripts))
    monkeypatch.setattr(interpreter, "read_simple", lambda _: None)
    assert [text for text, read in zip(scripts, quick, strict=True) if reading(text) != read] == []


@pytest.mark.parametrize(
    "text", ["r''m -rf /", "sudo r''m -rf /", "sh -c 'r\"\"m -rf /'", "true; \\rm -rf /", "a|b|c\nrm -rf / 2>&1"]
)
def test_no_program_is_overlooked(text):
    assert [effect.path for effect in reading(text)[1] if effect.kind == "delete"] == ["/"]


def test_the_parser_overlooks_no_line_after_a_pipeline_of_three():
    steps, effects, _ = reading("ps aux | grep $x | head\ncd ~\nrm -rf notes 2>/dev/null")
    assert [step.words[0] for step in steps] == ["ps", "grep", "head", "cd", "rm"]
    assert [effect.path for effect in effects if effect.kind == "delete"] == ["/root/notes"]


def test_the_parser_overlooks_no_line_that_starts_with_a_backslash():
    assert [step.words for step in reading("ls\n\\rm -rf ~")[0]] == [("ls",), ("rm", "-rf", "/root")]
