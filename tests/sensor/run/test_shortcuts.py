"""The native shortcuts against the tracer's full path."""

import os
import pwd
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from haltline.detect.facts.stores import STORES
from haltline.model.errors import InvalidError
from haltline.sensor.run import outbox, secrets, shortcuts
from haltline.sensor.run.routine import Routine
from haltline.sensor.run.tracer import Tracer
from haltline.sensor.undo.restore import restore
from tests.sensor.run.tracing import compiled, fill, python, shell, trace, tracing
from tests.support.seeds import seeds
from tests.support.waiting import eventually


@pytest.fixture
def handled(monkeypatch):
    """The names of the calls that take the full path."""
    names, handle = [], Tracer._handle
    monkeypatch.setattr(Tracer, "_handle", lambda self, call: names.append(call.name) or handle(self, call))
    return names


@pytest.fixture
def compare(folder, monkeypatch, handled):
    """Run a program with the shortcuts and without. Return its file events, and how many calls took a shortcut."""

    def outcome(home, code, arguments):
        handled.clear()
        for name in ("work", "work/node_modules", "work/build", "documents"):
            fill(home / name, 2)
        (home / "work/node_modules/.env").write_text("A=1")
        with tracing(python(f"import os, sys\nos.chdir(sys.argv[1])\n{code}", home, *arguments), home=home) as traced:
            assert traced.finish() == 0
            traced.stop()
            undone = [(one.path, one.change, one.status) for one in restore(traced.store.find("s"), dry_run=True)]
        fields = ("op", "path", "new_path", "link_to", "directory", "overwrites", "process", "user")
        events = [repr([event.get(field) for field in fields]) for event in traced.events("file")]
        return [each.replace(str(home), "") for each in events + list(map(repr, undone))], len(handled), traced

    def run(code, *arguments):
        short, few, traced = outcome(folder / "fast", code, arguments)
        monkeypatch.setattr(Routine, "mode", lambda _: 0)
        full, many, _ = outcome(folder / "full", code, arguments)
        assert short == full
        return traced.files(folder / "fast"), many - few

    return run


AT_RANDOM = """
import random
chance = random.Random(int(sys.argv[2]))
home = os.open(".", os.O_RDONLY)
folders = ["work", "work/node_modules", "work/node_modules/a", "work/build", "work/a", "documents"]
def name():
    start = chance.choice(["", "", "./", os.getcwd() + "/", os.getcwd() + "/", "work/../"])
    return f"{start}{chance.choice(folders)}/" + chance.choice(["a", "b", "c.o", "f0", "f1", "caf\\udce9", "%s"])
def write(path, flags, at):
    os.write(file := os.open(path, os.O_WRONLY | os.O_CREAT | flags, dir_fd=at), b"new")
    os.close(file)
calls = [
    *[lambda path, at: os.unlink(path, dir_fd=at)] * 2,
    lambda path, at: os.mkdir(path, dir_fd=at),
    lambda path, at: os.rmdir(path, dir_fd=at),
    lambda path, at: write(path, os.O_TRUNC, at),
    lambda path, at: write(path, os.O_EXCL, at),
    lambda path, at: os.close(os.open(path, os.O_RDONLY, dir_fd=at)),
    lambda path, at: os.link(name(), path, src_dir_fd=at, dst_dir_fd=at),
    lambda path, at: os.rename(name(), path, src_dir_fd=at, dst_dir_fd=at),
]
for turn in range(700):
    try:
        if turn == 450:
            open("work/node_modules/.env").close()
        if chance.random() < 0.02:
            os.symlink(os.path.abspath("documents"), name())
        chance.choice(calls)(name(), chance.choice([None, home]))
    except OSError:
        pass
"""


@pytest.mark.parametrize("seed", seeds(4))
def test_they_report_and_keep_what_the_full_path_does(compare, seed):
    events, saved = compare(AT_RANDOM, seed)
    assert len(events) > 50
    assert saved > 50


def test_a_build_takes_them_for_nearly_every_call(folder, handled):
    (work := folder / "work").mkdir()
    script = """set -e; cd "$1"; git init -q; mkdir node_modules
        for n in $(seq 200); do echo $n > node_modules/$n; done
        git add -f .; git -c user.name=a -c user.email=a@example.com commit -qm a; git gc -q; rm -r node_modules"""
    events = trace(shell(script, work), home=folder, rules="default").files(work)
    assert len(events) > 1200
    assert sum(name != "execve" and name != "openat" for name in handled) < 150


def test_a_path_of_any_length_is_reported_whole(compare):
    """The native buffers end at 256 bytes as given, and at 500 from the root."""
    code = """
os.chdir("work/node_modules")
for depth in range(5):
    for length in range(1, 256):
        for path in ("x" * length, os.path.abspath("y" * length)):
            open(path, "w").close(), open(path).close(), os.rename(path, "z" * length), os.unlink("z" * length)
    os.mkdir("d" * 120), os.chdir("d" * 120)
"""
    events, saved = compare(code)
    assert len(events) == 5 * (255 * 2 * 3 + 1)
    assert saved > 2000


def test_a_path_at_the_edge_of_its_memory_is_read_no_further(compare):
    code = """
import ctypes, errno, mmap
libc, memory, path = ctypes.CDLL(None, use_errno=True), mmap.mmap(-1, 2 * mmap.PAGESIZE), b"work/node_modules/f0"
edge = ctypes.addressof(ctypes.c_char.from_buffer(memory)) + mmap.PAGESIZE
assert libc.mprotect(ctypes.c_void_p(edge), mmap.PAGESIZE, 0) == 0
def unlink_at_edge(text):
    ctypes.memmove(edge - len(text), text, len(text))
    return libc.unlink(ctypes.c_void_p(edge - len(text))) and ctypes.get_errno()
assert unlink_at_edge(path) == unlink_at_edge(b"") == errno.EFAULT
assert libc.unlink(None) == -1
assert unlink_at_edge(path + b"\\0") == 0
"""
    assert compare(code)[0] == [("delete", "work/node_modules/f0")]


def test_more_folders_and_changes_than_they_hold_at_once_are_all_reported(folder):
    fill(modules := folder / "work/node_modules", 0)
    code = "import os, sys\nos.chdir(sys.argv[1])\nfor n in range(5000): os.mkdir(str(n)), os.mkdir(f'{n}/a')"
    made = [("create", f"{n}{inner}") for n in range(5000) for inner in ("", "/a")]
    assert trace(python(code, modules), home=folder).files(modules) == made


def test_each_change_names_the_process_that_made_it_though_that_is_gone(folder):
    fill(modules := folder / "work/node_modules", 0)
    code = """
import os, sys
for _ in range(300):
    if not os.fork():
        os.mkdir(f"{sys.argv[1]}/{os.getpid()}"), os._exit(0)
for _ in range(300):
    os.wait()
"""
    traced = trace(python(code, modules), home=folder)
    assert len({event["pid"] for event in traced.events("file")}) == 300
    assert {event["ppid"] for event in traced.events("file")} == {traced.events("command")[0]["pid"]}


def test_a_lone_change_is_reported_while_the_command_is_still(folder):
    fill(modules := folder / "work/node_modules", 0)
    code = "import os, sys, time; os.mkdir(sys.argv[1]); time.sleep(300)"
    with tracing(python(code, modules / "a"), home=folder) as traced:
        eventually(lambda: traced.files(modules))
        assert traced.files(modules) == [("create", "a")]


def test_a_call_in_a_folder_that_was_removed_is_no_change(compare):
    code = """
os.chdir("work/node_modules")
os.mkdir("a"), os.mkdir("a/b"), os.rmdir("a/b"), os.rmdir("a")
try: os.mkdir("a/b")
except FileNotFoundError: pass
"""
    assert [op for op, _ in compare(code)[0]] == ["create", "create", "delete", "delete"]


def test_a_copy_of_a_secret_is_followed_from_the_very_next_call(compare):
    code = "os.chdir('work/node_modules'); open('.env').close(); open('copy', 'w').close(); open('copy').close()"
    assert [op for op, _ in compare(code)[0]] == ["read", "create", "read"]


def test_a_working_folder_whose_name_leads_nowhere_is_still_watched(folder, monkeypatch):
    monkeypatch.chdir(inner := fill(folder / "documents/inner", 1))
    traced = trace(shell(": > f0; : > new"), home=folder, hidden=[inner.parent])
    assert sorted(traced.files(inner)) == [("create", "new"), ("write", "f0")]


def test_an_orphan_descends_from_the_program_that_was_executed_last(monkeypatch):
    monkeypatch.setattr(shortcuts, "SAME_THREAD_SECONDS", 60)
    code = """
import subprocess
read = lambda: open(subprocess.__file__).close()
script = "(while kill -0 $$ 2>&-; do :; done; exec true) &"
shell = subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, preexec_fn=read)
shell.wait(), shell.stdout.read()
"""
    _, parent, orphan = trace(python(code)).events("command")
    assert orphan["ppid"] == parent["pid"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_process_that_changes_its_user_is_reported_as_that_one():
    code = "import os; open(os.__file__).close(); os.setuid(65534); os.execv('/bin/true', ['true'])"
    users = [event["user"] for event in trace(python(code)).events("command")]
    assert users == ["root", pwd.getpwuid(65534).pw_name]


SECOND_FOLDER = """
import os, sys
os.chdir(sys.argv[1])
os.mkdir("first")
while not os.path.exists("../go"): pass
try: os.mkdir("second")
except PermissionError: sys.exit(7)
"""
NO_SECOND = """
title: No second
id: 1b0e3c52-6f0a-4c58-9d6e-0c7a4a1f2b11
logsource: {category: file_event}
detection: {selection: {TargetFilename|endswith: /second}, condition: selection}
haltline: {action: deny}
"""


def test_new_rules_apply_to_the_next_change_in_a_folder_that_was_routine(folder, monkeypatch):
    monkeypatch.setattr(shortcuts, "TRUST_SECONDS", 60)
    modules = fill(folder / "work/node_modules", 0)
    with tracing(python(SECOND_FOLDER, modules), home=folder) as traced:
        eventually(lambda: traced.files(modules))
        traced.enforcer.load(compiled(NO_SECOND))
        (folder / "work/go").touch()
        assert traced.tree.dead(60)
        assert traced.finish() == 7


def test_a_routine_change_waits_while_the_backlog_is_full(folder, monkeypatch, handled):
    modules = fill(folder / "work/node_modules", 0)
    with tracing(python(SECOND_FOLDER, modules), home=folder) as traced:
        eventually(lambda: traced.files(modules))
        monkeypatch.setattr(outbox, "_BACKLOG_BYTES", 0)
        traced.outbox.notify()
        (folder / "work/go").touch()
        eventually(lambda: "mkdir" in handled or "mkdirat" in handled)
        assert not (modules / "second").exists()
        assert traced.finish() == 0


def test_calls_are_answered_while_another_descriptor_is_always_readable(monkeypatch):
    monkeypatch.setattr(outbox.Outbox, "clear_changed", lambda _: None)
    with tracing(shell("sleep 0.01; true")) as traced:
        traced.outbox.notify()
        assert traced.tree.dead(60)


BETWEEN_TWO_CALLS = pytest.mark.parametrize(
    ("first", "period", "seconds"),
    [("ln -s .env other", "RUNNING_SECONDS", 60), (":", "TRUST_SECONDS", 0)],
    ids=["as by a call that was still running", "from outside the session"],
)


@BETWEEN_TWO_CALLS
def test_a_link_to_a_secret_that_appears_between_two_calls_is_noticed(folder, monkeypatch, first, period, seconds):
    monkeypatch.setattr(shortcuts, period, seconds)
    (folder / ".env").write_text("A=1")
    read = 'cat "$1/notes" 2>/dev/null'
    script = f'cd "$1"; {first}; {read}; : > tried; until [ -e notes ]; do :; done; {read}'
    with tracing(shell(script, folder)) as traced:
        eventually((folder / "tried").exists)
        (folder / "notes").symlink_to(".env")
        assert traced.finish() == 0
    assert [event["op"] for event in traced.events("file") if event["process"].endswith("/cat")] == ["read"]


@BETWEEN_TWO_CALLS
def test_a_link_to_a_folder_that_appears_between_two_calls_is_noticed(folder, monkeypatch, first, period, seconds):
    monkeypatch.setattr(shortcuts, period, seconds)
    fill(inner := folder / "work/node_modules/a", 0)
    document = fill(folder / "documents", 1) / "f0"
    script = f'cd "$1"; {first}; : > a/tried; until [ -e a/f0 ]; do :; done; rm a/f0'
    with tracing(shell(script, inner.parent), home=folder) as traced:
        eventually((inner / "tried").exists)
        inner.rename(folder / "away")
        inner.symlink_to(document.parent)
        assert traced.finish() == 0
        traced.stop()
        restore(traced.store.find("s"))
    assert traced.files(document.parent) == [("delete", "f0")]
    assert document.read_text() == "precious"


def is_asked_about(path):
    return shortcuts.library().shortcuts_may_be_secret(path.encode())


def test_no_store_that_the_engine_knows_is_passed_unasked():
    files = [file.replace("*", "x") for store in STORES.values() for file in store.files.split()]
    assert [file for file in files if not is_asked_about(os.path.join("/home/a", file))] == []
    assert not is_asked_about("/home/a/work/.git/objects/ab/cdef")


@given(
    st.from_regex(secrets._IN_A_HOME, alphabet=st.characters(codec="ascii", min_codepoint=1))
    | st.from_regex(f"\\A{secrets._OF_THE_SYSTEM.pattern}", alphabet=st.characters(codec="ascii", min_codepoint=1))
    | st.sampled_from(["/home/a/.git/credentials", "/home/a/.git/a/.env", "/Users/a/Library/Keychains/login"])
)
def test_no_name_that_the_full_path_takes_for_a_secret_is_passed_unasked(path):
    assert secrets.may_be_secret(path)
    assert is_asked_about(path)


def test_a_fault_in_answering_ends_the_tracer_before_the_call_runs(folder, monkeypatch):
    faults = []
    monkeypatch.setattr(threading, "excepthook", lambda report: faults.append(report.exc_type))
    monkeypatch.setattr(Routine, "examine", lambda *_: 1 / 0)
    victim = fill(folder / "work/node_modules", 1) / "f0"
    with tracing(["rm", str(victim)], home=folder):
        eventually(lambda: faults == [ZeroDivisionError])
        assert victim.exists()


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setattr(shortcuts, "find_spec", lambda _: None)
    with pytest.raises(InvalidError, match=r"haltline_native\.so is missing.*install haltline again"):
        shortcuts.library.__wrapped__()
