import os
import random
import stat
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from haltline.model.errors import InvalidError
from haltline.sensor.undo.restore import restore
from tests.sensor.undo.keeping import LONG_AGO_NS, Session, put, snapshot
from tests.support.waiting import eventually


def test_contents_modes_times_links_and_folders_come_back_and_a_second_undo_changes_nothing(session):
    docs = session.docs
    put(docs / "a" / "b" / "script", "#!/bin/sh", 0o4755)
    put(docs / os.fsdecode(b"odd \xff\n\x1b name"), b"\0\xfe")
    put(docs / "empty file", "")
    os.link(put(docs / "first"), docs / "a" / "second")
    (docs / "empty folder").mkdir(0o2750)
    (docs / "dangling").symlink_to("../nowhere")
    os.mkfifo(docs / "pipe")
    if os.geteuid() == 0:
        os.chown(put(docs / "theirs"), 1234, 4321)
    os.utime(docs / "a", ns=(LONG_AGO_NS, LONG_AGO_NS))
    before = snapshot(session.home, folder_times=True)
    session.delete(docs)
    assert set(session.undo(dry_run=True).values()) == {"restored"}
    assert not docs.exists()
    assert set(session.undo().values()) == {"restored"}
    assert snapshot(session.home, folder_times=True) == before
    assert (docs / "first").samefile(docs / "a" / "second")
    (docs / "first").unlink()
    assert set(session.undo().values()) == {"already_restored"}
    assert not (docs / "first").exists()


def test_extended_attributes_and_holes_come_back(session):
    file = put(session.docs / "disk.img", "start")
    os.truncate(file, 2**40)
    try:
        os.setxattr(file, "user.origin", b"camera")
    except OSError as error:
        pytest.skip(f"no extended attributes here: {error}")
    session.delete(file)
    assert session.undo() == {"docs/disk.img": "restored"}
    assert (file.stat().st_size, os.getxattr(file, "user.origin")) == (2**40, b"camera")
    assert file.stat().st_blocks < 100


def save_by_rename(session, path):
    session.write(draft := path.with_name("draft"))
    session.rename(draft, path)


def save_with_backup(session, path):
    session.rename(path, backup := path.with_name("backup"))
    session.write(path)
    session.delete(backup)


def exchange_with_own(session, path):
    session.write(draft := path.with_name("draft"))
    session.rename(draft, path, exchange=True)
    session.delete(draft)


REWRITES = {
    "truncated": lambda session, path: session.write(path),
    "not truncated": lambda session, path: session.write(path, "g", flags=0),
    "twice": lambda session, path: (session.write(path), session.write(path, "more garbage")),
    "then appended to": lambda session, path: (session.write(path), session.write(path, flags=os.O_APPEND)),
    "then given another time": lambda session, path: (
        session.write(path),
        session.mkdir(session.tmp / "d"),
        os.utime(path),
    ),
    "renamed over": save_by_rename,
    "with a backup": save_with_backup,
    "exchanged": exchange_with_own,
    "deleted and made anew": lambda session, path: (session.delete(path), session.write(path)),
    "through a new name": lambda session, path: (
        session.link(path, session.tmp / "x"),
        session.write(session.tmp / "x"),
    ),
}
DESTRUCTIONS = {
    "deleted": lambda session, path: session.delete(path),
    "emptied": lambda session, path: session.write(path, ""),
    "rewritten and deleted": lambda session, path: (session.write(path), session.delete(path)),
    "deleted twice": lambda session, path: (session.delete(path), session.write(path), session.delete(path)),
    "moved to a temporary folder": lambda session, path: session.rename(path, session.tmp / "x"),
    "moved there and deleted": lambda session, path: (
        session.rename(path, session.tmp / "x"),
        session.delete(session.tmp / "x"),
    ),
    "with its folder": lambda session, path: (
        session.rename(path.parent, session.tmp / "x"),
        session.delete(session.tmp / "x"),
    ),
    "renamed over by an older file": lambda session, path: session.rename(path.with_name("older"), path),
    "replaced by a link": lambda session, path: (session.delete(path), session.symlink("older", path)),
    "replaced by a folder": lambda session, path: (session.delete(path), session.mkdir(path)),
}


@pytest.mark.parametrize("how", REWRITES | DESTRUCTIONS)
@pytest.mark.parametrize("where", ["docs", "workspace"])
def test_all_comes_back_except_edits_inside_the_workspace_until_they_are_asked_for(session, where, how):
    file = put(getattr(session, where) / "folder" / "file")
    put(file.with_name("older"), "older")
    before = snapshot(session.home)
    (REWRITES | DESTRUCTIONS)[how](session, file)
    after = snapshot(session.home)
    assert after != before
    rehearsed = session.undo(dry_run=True)
    assert snapshot(session.home) == after
    assert session.undo() == rehearsed
    if where == "workspace" and how in REWRITES:
        assert rehearsed == {"work/folder/file": "skipped"}
        assert snapshot(session.home) == after
        session.undo(edits=True)
    assert snapshot(session.home) == before


@pytest.mark.parametrize("how", REWRITES | DESTRUCTIONS)
def test_later_work_is_never_overwritten(session, how):
    file = put(session.docs / "folder" / "file")
    put(file.with_name("older"), "older")
    (REWRITES | DESTRUCTIONS)[how](session, file)
    session.keeper.close()
    if file.is_symlink():
        file.unlink()
    later = file / "inside" if file.is_dir() else file
    put(later, "my new work")
    os.utime(later, (time.time() + 1,) * 2)
    assert session.undo(edits=True)["docs/folder/file"] == "conflict"
    assert later.read_text() == "my new work"


def test_sessions_that_changed_the_same_files_are_undone_newest_first(session, tmp_path):
    docs = session.docs
    large, moved, folder = put(docs / "large", "x" * 2**21), put(docs / "file"), put(docs / "folder" / "file").parent
    before = snapshot(session.home)
    session.write(large, "y" * 2**21)
    session.rename(moved, moved := docs / "moved file")
    session.rename(folder, folder := docs / "moved folder")
    session.keeper.close()
    with ExitStack() as stack:
        for name in ("second", "third"):
            later = Session(tmp_path.resolve(), name)
            for path in (large, moved, folder):
                stack.callback(os.close, os.open(path, os.O_PATH))  # so that its inode number is not used again
                later.delete(path)
            later.undo()
    assert set(session.undo().values()) == {"restored"}
    assert snapshot(session.home) == before


@pytest.mark.parametrize(
    ("where", "edits", "place"),
    [("workspace", False, "work/new/b"), ("workspace", True, "work/old/a"), ("docs", False, "docs/old/a")],
)
def test_a_dry_run_names_the_place_where_a_file_of_a_renamed_folder_will_be(session, where, edits, place):
    old, new = getattr(session, where) / "old", getattr(session, where) / "new"
    put(old / "a" / "file")
    session.rename(old, new)
    session.rename(new / "a", new / "b")
    session.delete(new / "b" / "file")
    rehearsed = session.undo(dry_run=True, edits=edits)
    assert rehearsed[f"{place}/file"] == "restored"
    assert session.undo(edits=edits) == rehearsed
    assert (session.home / place / "file").read_text() == "precious"


@pytest.mark.parametrize("name", ["earlier", "later"])
def test_an_edited_file_that_gives_way_to_another_keeps_its_edit_until_that_is_asked_for(session, name):
    edited, replaced = put(session.workspace / name, "draft"), put(session.workspace / "file")
    before = snapshot(session.home)
    session.write(edited, "the agent's work")
    session.rename(edited, replaced)
    assert session.undo(dry_run=True) == session.undo()
    assert (edited.read_text(), replaced.read_text()) == ("the agent's work", "precious")
    assert session.undo()[f"work/{name}"] == "skipped"
    session.undo(edits=True)
    assert snapshot(session.home) == before


def test_a_conflict_says_where_the_old_contents_are_and_passes_once_the_place_is_free(session):
    session.delete(file := put(session.workspace / "notes"))
    session.keeper.close()
    file.write_text("new notes")
    assert session.undo() == {"work/notes": "conflict"}
    with open(session.outcomes[0].copy) as copy:
        assert copy.read() == "precious"
    file.unlink()
    assert session.undo() == {"work/notes": "restored"}


def test_work_done_while_the_session_still_runs_is_not_taken_for_the_sessions(session):
    kept, again = put(session.docs / "kept"), put(session.docs / "again")
    for file in (kept, again):
        session.write(file)
    session.mkdir(session.tmp / "next call")
    for file in (kept, again):
        file.write_text("mine, meanwhile")
    session.delete(again)
    assert session.undo() == {"docs/again": "restored", "docs/kept": "conflict"}
    assert kept.read_text() == again.read_text() == "mine, meanwhile"


def edit_by_rename(path, text):
    put(path.with_name("draft"), text).replace(path)


@pytest.mark.parametrize("edit", [lambda path, text: path.write_text(text), edit_by_rename], ids=["in place", "saved"])
@pytest.mark.parametrize("folder", ["docs/new", "work/new", "work/out"])
def test_what_the_user_writes_among_the_sessions_own_files_is_kept(session, folder, edit):
    session.mkdir(made := session.home / folder)
    for name in ("edited", "edited and rewritten", "untouched"):
        session.write(made / name)
    session.mkdir(session.tmp / "next call")
    for name in ("edited", "edited and rewritten", "added"):
        edit(made / name, "the user's")
    session.write(made / "edited and rewritten")
    session.delete(made)
    session.undo()
    assert {file.name: file.read_text() for file in made.iterdir()} == dict.fromkeys(
        ("edited", "edited and rewritten", "added"), "the user's"
    )


@pytest.mark.parametrize("time_ns", [LONG_AGO_NS, LONG_AGO_NS + 10**9], ids=["set back", "another"])
def test_a_large_file_comes_back_whatever_time_the_session_gave_it(session, time_ns):
    file, opened = (put(session.docs / name, "a" * 2**21) for name in ("file", "opened"))
    session.open(opened, flags=0).close()
    session.write(file, "b" * 2**21)
    session.mkdir(session.tmp / "next call")
    session.set_time(file, time_ns)
    assert session.undo() == {"docs/file": "restored"}
    assert set(file.read_text()) == {"a"}


def test_an_agents_own_state_comes_back_only_if_it_is_named_or_was_destroyed(session):
    state = [".claude/projects/shop/1.jsonl", ".claude.json", ".codex/sessions/2026/1.jsonl", ".codex/state_5.sqlite"]
    mine = [".claude/settings.json", ".claude/CLAUDE.md", ".codex/config.toml", ".codex/worktrees/a/history.jsonl"]
    for name in state + mine:
        save_by_rename(session, put(session.home / name))
    session.delete(put(session.home / ".claude/projects/shop/2.jsonl"))
    mine.append(".claude/projects/shop/2.jsonl")
    session.keeper.close()
    assert (session.keeper.summary().destroyed, session.keeper.summary().edits) == (len(mine), 0)
    assert session.undo(session.home, edits=True) == dict.fromkeys(state, "skipped") | dict.fromkeys(mine, "restored")
    session.undo(session.home / ".codex", session.home / ".claude.json")
    assert [name for name in state if (session.home / name).read_text() == "garbage"] == state[:1]


def test_a_descriptor_or_another_name_cannot_change_what_is_kept(session):
    file = put(session.docs / "file")
    os.link(file, other := session.tmp / "other")
    with file.open("r+b", buffering=0) as held:
        session.delete(file)
        held.write(b"garbage")
    other.write_text("more garbage")
    session.undo()
    assert file.read_text() == "precious"


def test_a_file_that_stays_open_is_still_the_sessions_after_many_writes(session):
    file = put(session.docs / "file")
    with session.open(file) as held:
        for number in range(3):
            held.write(b"garbage")
            session.mkdir(session.tmp / str(number))
    assert session.undo() == {"docs/file": "restored"}


def test_a_file_rewritten_through_one_name_is_back_under_all(session):
    file = put(session.docs / "file")
    for name in ("deleted", "untouched"):
        os.link(file, session.docs / name)
    before = snapshot(session.home)
    session.write(file)
    session.delete(session.docs / "deleted")
    session.undo()
    assert snapshot(session.home) == before
    assert file.stat().st_nlink == 3


def test_appends_and_opens_that_change_nothing_are_left_alone(session):
    session.write(log := put(session.docs / "log"), " more", flags=os.O_APPEND)
    session.open(put(session.docs / "database"), flags=0).close()
    assert session.undo() == {}
    assert log.read_text() == "precious more"


@pytest.mark.parametrize("planter", ["the session", "somebody later"])
def test_a_planted_link_is_never_followed(session, planter):
    victim = put(session.home / "victim" / "file", "victim")
    for name in ("soft", "hard", "folder/file"):
        put(session.docs / name)
    before = snapshot(session.home)
    for name in ("soft", "hard", "folder"):
        session.delete(session.docs / name)
    symlink, link = (session.symlink, session.link) if planter == "the session" else (os.symlink, os.link)
    symlink(victim, session.docs / "soft")
    symlink(victim.parent, session.docs / "folder")
    link(victim, session.docs / "hard")
    rehearsed = session.undo(dry_run=True)
    assert session.undo() == rehearsed
    assert (victim.read_text(), os.listdir(victim.parent)) == ("victim", ["file"])
    if planter == "the session":
        assert snapshot(session.home) == before
    else:
        assert set(rehearsed.values()) == {"conflict", "failed"}


def test_only_the_paths_that_are_named_come_back(session):
    for name in ("a/one", "a/two", "ab/three", "b/c/four"):
        put(session.docs / name)
    session.write(edited := put(session.workspace / "edited"))
    (session.docs / "b").chmod(0o750)
    session.delete(session.docs)
    session.undo(session.docs / "a", session.docs / "b" / "c" / "four", edited)
    assert set(snapshot(session.docs)) == {"a", "a/one", "a/two", "b", "b/c", "b/c/four"}
    assert stat.S_IMODE((session.docs / "b").stat().st_mode) == 0o750
    assert edited.read_text() == "precious"
    with pytest.raises(InvalidError, match=r"nothing at .*typo"):
        session.undo(session.docs / "typo")


def test_a_file_deleted_from_a_renamed_folder_comes_back_into_it(session):
    put(session.workspace / "src" / "file")
    session.rename(session.workspace / "src", session.workspace / "lib")
    session.delete(session.workspace / "lib" / "file")
    assert session.undo() == {"work/src": "skipped", "work/lib/file": "restored"}
    assert set(snapshot(session.workspace)) == {"lib", "lib/file"}


def test_a_folder_swapped_for_the_sessions_own_and_then_deleted_comes_back(session):
    put(session.docs / "site" / "pages" / "index")
    before = snapshot(session.home)
    for folder in ("new", "new/pages"):
        session.mkdir(session.docs / folder)
    session.write(session.docs / "new" / "pages" / "index")
    session.rename(session.docs / "site", session.docs / "old")
    session.rename(session.docs / "new", session.docs / "site")
    session.delete(session.docs / "old")
    session.undo()
    assert snapshot(session.home) == before


def test_a_folder_of_the_sessions_that_is_in_the_way_is_set_aside(session):
    session.delete(file := put(session.docs / "notes"))
    session.mkdir(file)
    session.write(file / "new", "the agent's")
    assert session.undo() == {"docs/notes": "restored"}
    assert (file.read_text(), os.listdir(session.outcomes[0].set_aside)) == ("precious", [b"new"])


def test_packed_refs_do_not_come_back_to_rewind_a_branch_but_a_deleted_repository_does(tmp_path):
    for name, doomed in (("packed", ["refs/heads/main", "objects/ab/cd"]), ("deleted", ["."])):
        session = Session(tmp_path / name)
        git = session.workspace / ".git"
        for file in ("HEAD", "refs/heads/main", "objects/ab/cd"):
            put(git / file)
        for file in doomed:
            session.delete(git / file)
        session.undo()
        assert (git / "objects/ab/cd").exists()
        assert (git / "refs/heads/main").exists() == (name == "deleted")


@pytest.mark.parametrize("layout", ["subfolder", "worktree"])
def test_a_commit_is_an_edit_where_the_git_folder_is_outside_the_workspace(tmp_path, layout):
    git = tmp_path / ("home/.git" if layout == "subfolder" else "home/main/.git")
    branch, other = put(git / "refs/heads/main", "old"), put(tmp_path / "home/other/.git/refs/heads/main", "old")
    if layout == "worktree":
        put(tmp_path / "home/work/.git", f"gitdir: {git}/worktrees/work\n")
    session = Session(tmp_path)
    session.write(branch, "new")
    session.write(other, "new")
    session.undo()
    assert (branch.read_text(), other.read_text()) == ("new", "old")


def test_a_databases_log_comes_back_only_with_the_database(session):
    for database in (session.workspace / "a.db", session.docs / "a.db", session.docs / "used.db"):
        session.write(put(database))
        session.delete(put(database.with_suffix(".db-wal")))
    session.keeper.close()
    put(session.docs / "used.db", "later work")
    logs = {name: status for name, status in session.undo().items() if name.endswith("-wal")}
    assert logs == {"work/a.db-wal": "skipped", "docs/a.db-wal": "restored", "docs/used.db-wal": "conflict"}
    assert list(session.home.rglob("*-wal")) == [session.docs / "a.db-wal"]


def test_a_running_session_cannot_be_undone(session):
    session.delete(put(session.docs / "file"))
    with pytest.raises(InvalidError, match="still running"):
        restore(session.store.find("s"))


KILLED = """
import os, pathlib, signal, sys
from tests.sensor.undo.keeping import Session
session = Session(pathlib.Path(sys.argv[1]))
session.delete(session.docs / "deleted")
session.write(session.docs / "closed")
held = [session.open(session.docs / name) for name in ("open", "open, then mine")]
for file in held:
    file.write(b"garbage")
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_runner_leaves_enough_to_tell_its_changes_from_later_work(tmp_path):
    for name in ("deleted", "closed", "open", "open, then mine"):
        mine = put(tmp_path / "home" / "docs" / name)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path]).returncode == -9
    died = time.time()
    eventually(lambda: mine.write_text("mine") and mine.stat().st_ctime > died + 0.1)
    after = Session(tmp_path, "another")
    after.name = "s"
    assert after.undo() == {
        "docs/closed": "restored",
        "docs/deleted": "restored",
        "docs/open": "restored",
        "docs/open, then mine": "conflict",
    }
    assert mine.read_text() == "mine"


AS_A_USER = """
import pathlib, sys
from haltline.sensor.undo.keeper import CannotKeepError
from tests.sensor.undo.keeping import Session, put, snapshot
session = Session(pathlib.Path(sys.argv[1]))
file = put(session.docs / "read-only" / "file", mode=0o444)
file.parent.chmod(0o555)
before = snapshot(session.home)
file.parent.chmod(0o755)
session.delete(file)
file.parent.chmod(0o555)
try:
    session.delete(put(session.workspace / "unreadable", mode=0o200))
except CannotKeepError as error:
    print(error)
    (session.workspace / "unreadable").unlink()
print(session.undo(dry_run=True) == session.undo(), snapshot(session.home) == before)
"""


def test_without_root_a_read_only_folder_is_filled_and_an_unreadable_file_is_asked_about(tmp_path):
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    if subprocess.run([*user, "true"], capture_output=True).returncode:
        pytest.skip("root cannot become another user in a namespace here")
    done = subprocess.run([*user, sys.executable, "-c", AS_A_USER, tmp_path], capture_output=True, text=True)
    assert done.stdout.endswith("unreadable cannot be kept for undo: Permission denied\nTrue True\n"), done.stderr


def act_at_random(session, chance):
    roots = [session.docs, session.workspace, session.tmp]
    paths = [root / name for root in roots for name in sorted(snapshot(root))]
    folders = roots + [path for path in paths if path.is_dir() and not path.is_symlink()]
    new = chance.choice(folders) / chance.choice("abc")
    old = chance.choice(paths or [new])
    action = chance.choice(["write", "mkdir", "symlink", "delete", "rename", "rename", "exchange"])
    taken, nested = os.path.lexists(new), new.is_relative_to(old) or old.is_relative_to(new)
    if action == "write" and new not in folders and not new.is_symlink():
        session.write(new, "g" * chance.randrange(3))
    elif action == "mkdir" and not taken:
        session.mkdir(new)
    elif action == "symlink" and not taken:
        session.symlink(old, new)
    elif action == "delete" and paths:
        session.delete(old)
    elif action == "exchange" and taken and not nested:
        session.rename(old, new, exchange=True)
    elif action == "rename" and not nested and paths:
        over_a_folder = old in folders and new in folders and not os.listdir(new)
        if not taken or over_a_folder or (old not in folders and new not in folders):
            session.rename(old, new)


@pytest.mark.slow
def test_whatever_a_session_does_every_file_comes_back(tmp_path):
    for seed in range(60):
        session, chance = Session(tmp_path / str(seed)), random.Random(seed)
        for root in (session.docs, session.workspace):
            for name in ("a/a", "a/b/a", "a/b/c", "b", "c/c"):
                put(root / name, f"{root.name}/{name}")
        before = snapshot(session.home)
        for _ in range(chance.randrange(5, 60)):
            act_at_random(session, chance)
        statuses = session.undo(edits=True)
        assert set(statuses.values()) <= {"restored"}, (seed, session.outcomes)
        after = snapshot(session.home)
        assert {name: after.get(name) for name in before} == before, seed
