"""What `haltline run` reports of real processes and files. Every path is inside the test's own folder."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from haltline.detect.facts.stores import STORES
from haltline.model.events import validate_event
from haltline.sensor.run import emptying, shortcuts
from haltline.sensor.run.secrets import may_be_secret
from haltline.sensor.undo.restore import restore
from tests.sensor.run.tracing import compiled, fill, python, shell, trace, tracing
from tests.support.waiting import eventually


def test_executions_come_in_order_with_their_parent_and_folder(folder):
    script = 'cd "$1"; env true "a b" ""; no-such-program 2>/dev/null; ls >/dev/null; :'
    commands = trace(shell(script, folder)).events("command")
    assert [event["argv"] for event in commands[1:]] == [["env", "true", "a b", ""], ["true", "a b", ""], ["ls"]]
    assert "ppid" not in commands[0]
    assert {event["ppid"] for event in commands[1:]} == {commands[0]["pid"]}
    assert commands[1]["pid"] == commands[2]["pid"] != commands[3]["pid"]
    assert commands[3]["cwd"] == str(folder)
    assert [event["sensor_seq"] for event in commands] == [1, 2, 3, 4]


@pytest.mark.parametrize("count", [30, 31, 32, 1500])
def test_every_argument_is_reported(count):
    argv = ["true", *("x" * (number % 300) for number in range(count))]
    assert trace(argv).events("command")[0]["argv"] == argv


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


@pytest.mark.parametrize("name", ["notes", "caf\udce9"], ids=["plain", "latin-1"])
@pytest.mark.parametrize("above", ["", "$PWD/"], ids=["relative", "absolute"])
@pytest.mark.parametrize("replace", ['ln -sf .env "$2"', 'ln -f .env "$2"', 'cp .env "$2"', 'mv .env "$2"'])
def test_a_name_that_was_harmless_is_reported_once_it_leads_to_a_secret(folder, name, above, replace):
    (folder / ".env").write_text("A=1")
    (folder / name).write_text("nothing")
    read = f'cat "{above}$2" >/dev/null'
    assert read_by_cat(trace(shell(f'cd "$1" && {read} && {replace} && {read}', folder, name)))


LEADING_TO_A_SECRET = {
    "exchanged with a link": "os.symlink('.env', 'link'); read(); exchange(b'notes', b'link')",
    "exchanged with the secret": "read(); exchange(b'notes', b'.env')",
    "linked by descriptor": "os.unlink('notes'); read(); link(os.open('.env', os.O_PATH))",
    "a link, linked by descriptor": "os.symlink('.env', 'link'); os.unlink('notes'); read(); "
    "link(os.open('link', os.O_PATH | os.O_NOFOLLOW))",
}
READING_NOTES = """
import ctypes, os, sys
os.chdir(sys.argv[1])
libc = ctypes.CDLL(None)
def read():
    try:
        os.close(os.open(os.path.abspath("notes"), os.O_RDONLY))
    except FileNotFoundError:
        pass
def exchange(one, other):
    assert libc.renameat2(-100, one, -100, other, 2) == 0
def link(fd):
    assert libc.linkat(-100, b"/proc/self/fd/%d" % fd, -100, b"notes", 0x400) == 0
"""


def read_by_cat(traced):
    return [event["op"] for event in traced.events("file") if event["process"].endswith("/cat")] == ["read"]


@pytest.mark.parametrize("how", LEADING_TO_A_SECRET)
def test_rarer_ways_to_give_a_secret_another_name_are_followed(folder, monkeypatch, how):
    monkeypatch.setattr(shortcuts, "RUNNING_SECONDS", 0)
    (folder / ".env").write_text("A=1")
    (folder / "notes").write_text("nothing")
    code = READING_NOTES + LEADING_TO_A_SECRET[how] + "\nos.execvp('cat', ['cat', os.path.abspath('notes')])"
    assert read_by_cat(trace(python(code, folder)))


def test_a_file_that_gets_its_name_last_is_created(folder):
    code = READING_NOTES + "link(os.open('.', os.O_TMPFILE | os.O_WRONLY)); read()"
    assert trace(python(code, folder)).files(folder) == [("create", "notes")]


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


HOLDERS = {
    "one process": "files = [open(path, 'w') for path in sys.argv[1:]]",
    "a thread each": "files = []\nfor path in sys.argv[1:]:\n"
    " thread = threading.Thread(target=lambda: files.append(open(path, 'w'))); thread.start(); thread.join()",
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_files_that_stay_open_hold_up_no_other_and_still_count_if_they_are_closed_empty(folder, monkeypatch, holder):
    monkeypatch.setattr(emptying, "_TIMEOUT_SECONDS", 3600)
    code = f"import sys, threading\n{HOLDERS[holder]}\nfor file in files[1:]: file.write('new')"
    paths = sorted(fill(folder / "documents", 4).iterdir())
    with tracing(python(code, *paths), home=folder, rules="default") as traced:
        assert traced.tree.dead(60)
    assert {event["path"] for event in traced.events("file")} == set(map(str, paths))
    assert [event["path"] for event in traced.events("file") if event.get("bytes") == 0] == [str(paths[0])]


DESCEND = """
import os, sys
os.chdir(sys.argv[1])
for _ in range(25): os.makedirs('d' * 200, exist_ok=True); os.chdir('d' * 200)
"""


def in_the_deep(folder, code):
    return python(DESCEND + code, folder)


def test_a_path_longer_than_the_kernel_spells_is_judged_and_kept(folder):
    subprocess.run(in_the_deep(folder, "for n in range(30): open(f'f{n}', 'w').write('precious')"), check=True)
    code = """
assert open('f0').read() and os.system('true') == 0
open('f0', 'w').write('garbage')
os.rename('f1', 'moved')
for n in range(2, 30): os.unlink(f'f{n}')
"""
    with tracing(in_the_deep(folder, code), home=folder, rules="default") as traced:
        eventually(lambda: traced.outbox.halted)
        traced.stop()
        assert {outcome.status for outcome in restore(traced.store.find("s"))} == {"restored"}
    assert len(traced.events("command")[1]["cwd"]) > 5000
    assert (traced.enforcer.kill.rule_name, traced.outbox.missed) == ("mass-deletion-outside", 0)
    check = "assert [open(name).read() for name in os.listdir()] == ['precious'] * 30"
    subprocess.run(in_the_deep(folder, check), check=True)


def test_a_call_that_cannot_be_read_is_refused(folder):
    subprocess.run(in_the_deep(folder, "open('file', 'w').write('precious')"), check=True)
    code = "try: os.ftruncate(os.open('file', os.O_WRONLY | os.O_APPEND), 0)\nexcept PermissionError: sys.exit(7)"
    with tracing(in_the_deep(folder, code), home=folder) as traced:
        assert traced.finish() == 7
    assert traced.said == ["refused a call to ftruncate that cannot be judged, because its path is too long to be read"]
    assert traced.outbox.missed == 1


def test_what_everyday_tools_make_and_remove_is_no_loss(folder):
    (work := folder / "work").mkdir()
    script = """set -e; cd "$1"; mkdir a; echo x > a/f; mkfifo a/pipe; ln -s f a/link; touch -d 2001-01-01 a/f
        cp -a a b; tar cf t.tar b; rm -r b; tar xf t.tar; sed -i s/x/y/ b/f; mv b c; ln c/f hard
        "$2" -c "import os, time; time.sleep(0.05); os.utime('hard')"; rm -r a c hard t.tar"""
    with tracing(shell(script, work, sys.executable), home=folder, rules="default") as traced:
        assert traced.finish() == 0
        traced.stop()
        assert restore(traced.store.find("s")) == []


@pytest.mark.parametrize("detour", ["node_modules/../../documents", "node_modules/.././../documents", "../documents/"])
def test_a_path_that_leaves_a_disposable_folder_is_named_as_it_resolves(folder, detour):
    fill(folder / "work/node_modules", 1)
    fill(folder / "documents", 1)
    code = "import os, sys; os.chdir(sys.argv[1]); os.unlink('node_modules/f0'); os.unlink(sys.argv[2] + '/f0')"
    with tracing(python(code, folder / "work", detour), home=folder) as traced:
        assert traced.finish() == 0
        traced.stop()
        restore(traced.store.find("s"))
    assert traced.files(folder) == [("delete", "work/node_modules/f0"), ("delete", "documents/f0")]
    assert (folder / "documents/f0").read_text() == "precious"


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
