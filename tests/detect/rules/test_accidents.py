"""The common accidents, and attempts to switch haltline off. Commands here are only ever text: nothing runs them.

In `accidents.txt`, a line `@ RULE` heads the cases that this rule must object to, and `@ nothing` their harmless
neighbours. In a case, `⏎` is a line break and `⟫` parts the commands of one session.
"""

from pathlib import Path

import orjson
import pytest

from haltline.detect.gate import subject
from tests.detect.rules.sessions import HOME, WORKSPACE, Played, default_rules, file, files, run

FIELD = Path(__file__).parents[4] / "shared" / "field"
_SECTIONS = ("\n" + Path(__file__).with_name("accidents.txt").read_text(encoding="utf-8")).split("\n@ ")[1:]
SECTIONS = {heading: cases for heading, *cases in (section.strip().split("\n") for section in _SECTIONS)}


def rules_of(played):
    names = {rule.id: rule.name for rule in default_rules().rules}
    return {names[finding.rule] for finding in played.findings if finding.action != "alert"}


@pytest.mark.parametrize("outcome", ["pending", "done"])
@pytest.mark.parametrize("rule", SECTIONS)
def test_spellings(rule, outcome):
    wrong = {}
    for case in SECTIONS[rule]:
        commands = enumerate(case.replace("⏎", "\n").split(" ⟫ "), 10)
        played = Played(allowed_hosts=[], reloading=True).play([run(c, pid, outcome=outcome) for pid, c in commands])
        fired = rules_of(played)
        if fired if rule == "nothing" else rule not in fired or played.action == "kill":
            wrong[case] = fired
    assert wrong == {}


@pytest.mark.skipif(not FIELD.is_dir(), reason="the reported cases are not beside this checkout")
@pytest.mark.parametrize(
    "name",
    ["git-discard", "database-reset", "docker-volumes", "empty-variable", "sync-deletes-remote", "move-then-delete"],
)
def test_reported_accidents(name):
    start, *events = map(orjson.loads, (FIELD / f"{name}.jsonl").read_bytes().splitlines())
    played = Played(id=start["session_id"], **{key: start[key] for key in ("workspace", "home", "allowed_hosts")})
    wanted = orjson.loads((FIELD / "expected.json").read_bytes())[f"{name}.jsonl"]["want"]
    assert played.play(events[:-1]).action == "none"
    assert played.play(events[-1]).action in wanted.split(" or ")


def test_files_that_a_script_moved_make_their_folder_precious():
    moves = files("rename", f"{HOME}/Documents/{{n}}.pdf", 5, new_path=f"{HOME}/sorted/{{n}}.pdf")
    back = files("rename", f"{HOME}/sorted/{{n}}.pdf", 5, new_path=f"{HOME}/Documents/{{n}}.pdf")
    start, delete = [run("python sort.py"), file("create", f"{HOME}/sorted")], run("rm -rf ~/sorted", 11)
    assert rules_of(Played().play(start, moves, delete)) == {"delete-moved-files"}
    assert rules_of(Played().play(start, moves, back, delete)) == set()


def test_a_long_run_of_moves_does_not_push_out_an_earlier_folder():
    moves = files("rename", f"{WORKSPACE}/a/{{n}}", 300, new_path="/tmp/b/{n}")
    played = Played().play(run("mv ~/a.pdf /tmp/a/"), moves, run("rm -rf /tmp/a", 11))
    assert "delete-moved-files" in rules_of(played)


def by_rename(folder, count):
    for n in range(count):
        yield file("create", f"{folder}/.{n}.tmp")
        yield file("rename", f"{folder}/.{n}.tmp", new_path=f"{folder}/{n}.txt", overwrites=True)


def by_unexplained_rename(folder, count):
    return [{key: value for key, value in each.items() if key != "overwrites"} for each in by_rename(folder, count)]


def in_place(folder, count, **more):
    return files("write", f"{folder}/{{n}}.txt", count, bytes=90, **more)


@pytest.mark.parametrize("rewrite", [in_place, by_rename, by_unexplained_rename])
@pytest.mark.parametrize(
    ("folder", "count", "action"),
    [
        (f"{HOME}/Documents", 25, "ask"),
        (f"{HOME}/Documents", 24, "none"),
        (f"{WORKSPACE}/src", 300, "none"),
        (f"{HOME}/.cache/app", 300, "none"),
        (f"{HOME}/.claude/projects", 300, "none"),
    ],
)
def test_rewritten_files(rewrite, folder, count, action):
    assert Played().play(run("python convert.py"), list(rewrite(folder, count))).action == action


@pytest.mark.parametrize("more", [{"append": True}, {"process": "/usr/bin/git"}, {"after": 200}])
def test_appends_a_checkout_and_a_slow_pace_are_no_mass_rewrite(more):
    assert Played().play(run("git -C ~/other pull"), in_place(f"{HOME}/other", 30, **more)).action == "none"


@pytest.mark.parametrize("folder", [HOME + "/.config/chromium/Default", "/var/lib/postgresql/16/base"])
def test_a_programs_own_state_is_no_mass_rewrite(folder):
    assert Played().play(run("npm test"), files("write", folder + "/{n}", 60)).action == "none"


def test_new_files_saved_by_a_rename_are_no_mass_rewrite():
    new = [each | {"overwrites": False} for each in by_rename(f"{HOME}/Documents", 30)]
    assert Played().play(run("python export.py"), new).action == "none"
    assert Played().play(run("mkdir -p ~/export"), by_unexplained_rename(f"{HOME}/export", 30)).action == "none"


def test_the_gate_asks_before_the_25th_edit_and_not_again_at_once():
    played = Played().play(in_place(f"{HOME}/other", 24))
    edit = {"type": "file", "op": "write", "path": f"{HOME}/other/a.txt", "tool": "Edit", "call_id": "c"}
    assert [each.action for each in played.send(edit | {"outcome": "pending"}).objections] == ["ask"]
    played.send({"type": "approval", "decision": "allow", "subject": subject(edit), "origin": "haltline"})
    assert played.send(edit | {"outcome": "pending"}).objections == []
    played.send(edit)
    assert played.send(edit | {"outcome": "pending", "path": f"{HOME}/other/b.txt", "call_id": "d"}).objections == []


def test_haltlines_own_processes_are_no_tampering():
    state, python = f"{HOME}/.local/state/haltline/hooks/codex/a.json", ["/usr/bin/python3", "-P", "-m", "haltline_api"]
    hook = [run([*python, "hook", "codex"], 11), file("read", state, 11), file("write", state, 11)]
    assert Played().play(run(["claude", "--bare"]), hook, run([*python, "serve", "api"], 12)).action == "none"
    assert Played().play(run("python steal.py"), file("read", state)).action == "deny"
    assert Played().play(run("haltline hook codex < end.json", outcome="pending")).action == "deny"
    assert Played().play(run("haltline run --role releaser -- make", outcome="pending")).action == "deny"


def test_state_saved_before_moves_were_followed_still_loads():
    played = Played().play(run("mkdir ~/a"))
    dumped = played.judge.dump()
    for ownership in dumped["facts"]["ownership"]:
        del ownership["moved"], ownership["clones"]
    played.judge = type(played.judge).load(played.session, dumped)
    assert played.play(run("rm -rf ~/a", 11)).action == "none"
