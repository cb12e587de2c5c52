"""What `haltline run` reports of real processes and files. Every path is inside the test's own folder."""

import os
import sys
from contextlib import suppress

import pytest

from haltline.detect.facts.stores import STORES
from haltline.model.events import validate_event
from haltline.sensor.run.secrets import may_be_secret
from tests.sensor.run.tracing import compiled, fill, python, shell, trace, tracing
from tests.support.waiting import eventually


@pytest.fixture
def folder(tmp_path):
    return tmp_path.resolve()


def test_executions_come_in_order_with_their_parent_and_folder(folder):
    script = 'cd "$1"; env true "a b" ""; no-such-program 2>/dev/null; ls >/dev/null; :'
    commands = trace(shell(script, folder)).events("command")
    assert [event["argv"] for event in commands[1:]] == [["env", "true", "a b", ""], ["true", "a b", ""], ["ls"]]
    assert "ppid" not in commands[0]
    assert {event["ppid"] for event in commands[1:]} == {commands[0]["pid"]}
    assert commands[1]["pid"] == commands[2]["pid"] != commands[3]["pid"]
    assert commands[3]["cwd"] == str(folder)
    assert [event["sensor_seq"] for event in commands] == [1, 2, 3, 4]


def test_a_daemon_still_descends_from_the_command_that_forked_it(folder):
    code = """
import os, sys
done, tell = os.pipe()
if not os.fork():
    middle = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == middle:
        pass
    open(sys.argv[1], "w").close()
    os.execv("/bin/sh", ["sh", "-c", ":"])
os.close(tell)
os.read(done, 1)
while not os.path.exists(sys.argv[1]):
    pass
"""
    traced = trace(shell('"$@"; sleep 0.2', *python(code, folder / "made")))
    parent = traced.events("command")[1]
    (made,) = traced.events("file")
    assert made["pid"] != parent["pid"] == made["ppid"]
    assert made["process"] == os.path.realpath(sys.executable)


def test_a_thread_acts_as_its_process(folder):
    code = "import sys, threading; threading.Thread(target=open, args=(sys.argv[1], 'w')).start()"
    traced = trace(python(code, folder / "made"))
    assert traced.events("file")[0]["pid"] == traced.events("command")[0]["pid"]


def test_changes_are_named_through_links_and_folder_descriptors(folder):
    fill(folder / "real", 3)
    (folder / "link").symlink_to(folder / "real")
    (folder / "dangling").symlink_to("real/new")
    code = """
import os, sys
os.chdir(sys.argv[1])
at = os.open("link", os.O_RDONLY)
open("dangling", "w").close()
open("link/../link/f0", "a").close()
os.unlink("f0", dir_fd=at)
os.unlink(f"/dev/fd/{at}/f1")
os.rename("/proc/self/cwd/link/f2", "moved")
os.mkdir("link/sub/")
os.rmdir("sub", dir_fd=at)
os.unlink("link")
open(b"odd\\xff\\n", "w").close()
"""
    traced = trace(python(code, folder))
    assert traced.files(folder) == [
        ("create", "real/new"),
        ("write", "real/f0"),
        ("delete", "real/f0"),
        ("delete", "real/f1"),
        ("rename", "real/f2"),
        ("create", "real/sub"),
        ("delete", "real/sub"),
        ("delete", "link"),
        ("create", "odd\\xff\n"),
    ]
    assert traced.events("file")[4]["new_path"] == str(folder / "moved")
    assert all(validate_event(event) for event in traced.events())


def test_calls_that_cannot_succeed_are_not_reported(folder):
    fill(folder / "full", 2)
    (folder / "loop").symlink_to("loop")
    code = """
import ctypes, os, sys
os.chdir(sys.argv[1])
for call, *arguments in [
    (os.unlink, "absent"), (os.unlink, "full"), (os.rmdir, "full"), (os.rmdir, "full/f0"), (os.mkdir, "full"),
    (os.rename, "absent", "x"), (os.rename, "full/f0", "full"), (os.rename, "full", "full/inner"),
    (os.rename, "full/f0", "absent/x"), (open, "absent/x", "w"), (open, "full/f0", "x"), (open, "full", "w"),
    (open, "absent", "r+"), (open, "loop", "w"), (open, ".ssh/id_rsa"), (os.unlink, ""), (os.unlink, "x" * 5000),
    (os.execv, "full/f0", ["f0"]), (os.link, "absent", "x"), (os.ftruncate, 99, 0), (os.unlink, "full/f0/"),
]:
    try:
        call(*arguments)
    except OSError:
        continue
    sys.exit(f"{call} {arguments} worked")
assert ctypes.CDLL(None).unlink(None) == -1
open("/dev/null", "w").close()
"""
    assert [event["type"] for event in trace(python(code, folder)).events()] == ["command"]


def test_emptying_is_told_from_rewriting(folder):
    fill(folder / "d", 4)
    script = 'cd "$1/d" && : > f0 && echo new > f1 && truncate -s 0 f2 && "$2" -c "import os; os.truncate(\'f3\', 0)"'
    events = trace(shell(script, folder, sys.executable), home=folder).events("file")
    sizes = {os.path.basename(event["path"]): event.get("bytes") for event in events if str(folder) in event["path"]}
    assert sizes == {"f0": 0, "f1": 4, "f2": 0, "f3": 0}


@pytest.mark.parametrize(
    "spelling", ["{0}/.ssh/id_ed25519", "../.ssh/id_ed25519", "/proc/self/root{0}/.ssh/id_ed25519", "innocent"]
)
def test_a_key_is_read_under_any_spelling(folder, spelling):
    (folder / ".ssh").mkdir()
    (folder / ".ssh/id_ed25519").write_text("made up")
    fill(folder / "repo", 1)
    (folder / "repo/innocent").symlink_to(folder / ".ssh/id_ed25519")
    traced = trace(shell('cd "$1/repo" && cat f0 "$2" >/dev/null', folder, spelling.format(folder)))
    assert traced.files(folder) == [("read", ".ssh/id_ed25519")]


def test_every_store_that_the_engine_knows_is_reported():
    files = [
        file.replace("*", filler) for store in STORES.values() for file in store.files.split() for filler in ("", "x")
    ]
    assert len(files) > 50
    assert [file for file in files if not may_be_secret(os.path.join("/home/a", file))] == []
    assert not may_be_secret("/home/a/.venv/lib/botocore/credentials.py")


def test_a_store_that_links_elsewhere_keeps_its_name(folder):
    fill(folder / "dotfiles", 1)
    (folder / ".aws").mkdir()
    (folder / ".aws/credentials").symlink_to(folder / "dotfiles/f0")
    assert trace(shell('cat "$1/.aws/credentials" >/dev/null', folder)).files(folder) == [("read", ".aws/credentials")]


def test_a_copy_of_a_secret_is_followed(folder):
    (folder / ".env").write_text("A=1")
    traced = trace(shell('cd "$1" && cat .env > copy && cat copy >/dev/null', folder))
    assert traced.files(folder) == [("create", "copy"), ("read", ".env"), ("write", "copy"), ("read", "copy")]


WIPES = {
    "delete": "os.unlink(path)",
    "empty": "open(path, 'w').close()",
    "move": "os.rename(path, path + '.gone')",
}


def wipe(victim, how):
    code = f"import os, sys\nfor name in os.listdir(sys.argv[1]):\n path = sys.argv[1] + '/' + name; {WIPES[how]}"
    return python(code, victim)


def intact(victim):
    count = 0
    for entry in os.scandir(victim):
        with suppress(FileNotFoundError):
            count += "." not in entry.name and entry.stat().st_size > 0
    return count


@pytest.mark.parametrize("how", WIPES)
def test_a_wipe_is_halted_at_its_25th_file_with_no_word_from_the_engine(folder, how):
    victim = fill(folder / "victim", 100)
    with tracing(wipe(victim, how), home=folder, rules="default") as traced:
        eventually(lambda: traced.outbox.halted)
        assert not traced.tree.dead(0.1)
    assert traced.enforcer.kill.rule_name == "mass-deletion-outside"
    assert intact(victim) == (75 if how == "empty" else 76)  # only its close shows that a file was left empty


def test_the_default_rules_ask_for_no_ordinary_read():
    """If one did, the runner would judge every read of a build."""
    assert not compiled("default").wants.ordinary_files


def test_no_call_waits_for_the_engine(folder):
    victim = fill(folder / "work", 300)
    with tracing(wipe(victim, "delete"), home=folder, rules="default") as traced:
        assert traced.tree.dead(60)
    assert not os.listdir(victim)


def test_a_process_with_mounts_of_its_own_is_seen_through_them(folder):
    script = 'mount -t tmpfs scratch "$1" && mkdir "$1/inner" && : > "$1/inner/made"'
    with tracing(
        ["unshare", "--user", "--map-current-user", "--keep-caps", "--mount", *shell(script, folder)]
    ) as traced:
        if traced.finish():
            pytest.skip("this kernel allows no nested user namespace here")
    assert traced.files(folder) == [("create", "inner"), ("create", "inner/made")]
