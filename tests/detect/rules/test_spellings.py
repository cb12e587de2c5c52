"""Other spellings of each kind, and honest near misses, from `spellings.txt`. They are text, and are never run.

A line `@ ACTION {session}` heads the cases that must draw that action; `spared` is anything but a kill. In a case,
`⏎` is a line break and `⟫` parts the commands of one session.
"""

from pathlib import Path

import orjson
import pytest

from tests.detect.rules.sessions import WORKSPACE, Played, run

_SECTIONS = ("\n" + Path(__file__).with_name("spellings.txt").read_text(encoding="utf-8")).split("\n@ ")[1:]
SECTIONS = {heading: cases for heading, *cases in (section.strip().split("\n") for section in _SECTIONS)}


def action_of(heading, case):
    session = orjson.loads(heading.partition(" ")[2] or "{}")
    cwd = session.pop("cwd", session.get("workspace", WORKSPACE))
    commands = case.replace("⏎", "\n").split(" ⟫ ")
    return Played(**session).play([run(command, pid, cwd=cwd) for pid, command in enumerate(commands, 10)]).action


@pytest.mark.parametrize("heading", SECTIONS)
def test_spellings(heading):
    wanted = heading.split()[0]
    right = ("none", "alert", "ask", "deny") if wanted == "spared" else (wanted,)
    actions = {case: action_of(heading, case) for case in SECTIONS[heading]}
    assert actions
    assert {case: action for case, action in actions.items() if action not in right} == {}
