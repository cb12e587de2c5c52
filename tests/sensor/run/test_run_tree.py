"""Killing and freezing a real process tree, and what it cannot see."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from haltline.model.errors import InvalidError
from haltline.sensor.run import abi
from haltline.sensor.run.privacy import environment_for_command, paths_to_hide
from tests.sensor.run.tracing import DAEMONS, alive, python, shell, trace, tracing
from tests.support.waiting import eventually


def test_a_kill_reaches_detached_processes_that_ignore_signals(tmp_path):
    with tracing(shell(DAEMONS, tmp_path)) as traced:
        eventually(lambda: (tmp_path / "ready").exists())
        processes = psutil.Process(traced.tree.pid).parent().children(recursive=True)
        assert len(processes) >= 2
        traced.tree.kill()
        assert traced.tree.dead(60)
        assert not alive(processes)


def test_what_outlives_the_command_is_killed_and_counted():
    with tracing(shell("setsid sleep 300 & exit 3")) as traced:
        assert traced.tree.news() == ("exited", [3, 1])
        assert traced.tree.dead(60)


def test_a_freeze_stops_every_thread_even_beside_a_held_call(tmp_path):
    code = """
import os, sys, threading, time
def count():
    fd = os.open(sys.argv[1] + "/count", os.O_WRONLY | os.O_CREAT)
    while True:
        os.write(fd, b".")
        time.sleep(0.001)
threading.Thread(target=count).start()
while not os.path.exists(sys.argv[1] + "/go"):
    time.sleep(0.001)
os.mkdir(sys.argv[1] + "/made")
"""
    count = tmp_path / "count"
    with tracing(python(code, tmp_path)) as traced:
        eventually(count.exists)
        traced.outbox.halt()
        (tmp_path / "go").touch()
        size = count.stat().st_size
        eventually(lambda: count.stat().st_size > size + 50)
        traced.tree.freeze()
        assert traced.tree.news() == ("frozen", None)
        size = count.stat().st_size
        assert not traced.tree.dead(0.1)
        assert count.stat().st_size == size
        assert not (tmp_path / "made").exists()
        traced.answer()
        traced.tree.resume()
        assert traced.tree.news() == ("running", None)
        eventually(lambda: count.stat().st_size > size and (tmp_path / "made").exists())
        eventually(lambda: traced.files(tmp_path).count(("create", "made")) == 1)


def test_hidden_paths_and_outside_processes_are_out_of_sight(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/admin-token").write_text("made up")
    (tmp_path / "key").write_text("made up")
    script = """
cd "$1"; umount data; touch data/new
{ ls -A data; cat key "/proc/1/root$1/data/admin-token"; echo /proc/[0-9]*; } > seen
"""
    trace(shell(script, tmp_path), hidden=[tmp_path / "data", tmp_path / "key"])
    assert (tmp_path / "seen").read_text() == "/proc/1 /proc/2\n"
    assert os.listdir(tmp_path / "data") == ["admin-token"]


def test_copies_of_a_token_leave_the_environment():
    given = {"HALTLINE_SLACK_TOKEN": "slack-made-up", "COPY": "Bearer operator-made-up", "B": "slack-made-up", "A": "1"}
    assert environment_for_command(given, "operator-made-up") == {"A": "1"}


def test_working_inside_the_data_folder_is_refused(tmp_path):
    with pytest.raises(InvalidError, match="hidden from the command"):
        paths_to_hide([tmp_path], {}, needed=[tmp_path.resolve() / "work"])


def test_io_uring_is_reported_absent():
    code = "import ctypes, errno; c = ctypes.CDLL(None, use_errno=True); c.syscall(425, 1, 0)"
    trace(python(code + "; assert ctypes.get_errno() == errno.ENOSYS"))


def test_another_machine_gets_a_clear_message(monkeypatch):
    monkeypatch.setattr(abi.platform, "machine", lambda: "riscv64")
    with pytest.raises(InvalidError, match=r"x86-64 or aarch64.*riscv64"):
        abi.Abi.native()


@pytest.mark.parametrize(
    ("machine", "header"), [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")]
)
def test_call_numbers_are_those_of_the_kernels_headers(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"{path} is not installed")
    known = {name: int(number) for name, number in re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text())}
    table = abi.Abi.of(machine)
    assert table.numbers == {name: known[name] for name in table.numbers}
    assert table.filter()


@pytest.mark.slow
def test_the_same_holds_without_privileges(tmp_path):
    """Root runs the tests above with its own powers. This runs some again as a user who has none."""
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    if os.geteuid() or not shutil.which("unshare") or subprocess.run([*user, "true"], capture_output=True).returncode:
        pytest.skip("needs root and unshare; without root, every test here already runs unprivileged")
    chosen = "detached or out_of_sight or through_links or short_connection or like and Go"
    files = sorted(map(str, Path(__file__).parent.glob("test_run_[fnt]*.py")))
    result = subprocess.run(
        [*user, sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path}", "-k", chosen, *files],
        capture_output=True,
        text=True,
    )
    assert "5 passed" in result.stdout, result.stdout
