"""`haltline undo` after a real `haltline run`, with the server on what is in effect another machine."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from haltline.model.errors import InvalidError
from haltline.sensor.run.tree import CommandTree
from tests.sensor.undo.keeping import Session, put, snapshot
from tests.support.system import bearer, free_port
from tests.support.waiting import eventually

_numbers = itertools.count()


class Machine:
    def __init__(self, system, folder):
        self.system, self.id = system, f"undo-{next(_numbers)}"
        self.home, self.data = folder / "home", folder / "data"
        self.workspace, self.docs = self.home / "work", self.home / "docs"
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.env = {"HOME": str(self.home), "HALTLINE_DATA_DIR": str(self.data)}

    @contextmanager
    def started(self, code, *options):
        script = put(self.workspace / "agent.py", f"import glob, os, subprocess, sys\n{code}")
        command = [
            sys.executable,
            "-m",
            "haltline_api",
            "run",
            "--id",
            self.id,
            "--approved-by",
            f"{self.id}@example.com",
        ]
        command += [*options, "--", sys.executable, "-I", "-S", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(
            command, env=self.system.env | self.env, cwd=self.workspace, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, code, *options, answer="allow"):
        self.questions = []
        with self.started(code, *options) as process:

            def ended():
                for question in self.system.items("/v1/approvals", session_id=self.id, decision="pending"):
                    self.questions.append(question["reason"])
                    self.system.http.post(f"/v1/approvals/{question['id']}", json={"decision": answer})
                return process.poll() is not None

            eventually(ended)
            self.out, self.err = process.communicate()
        return process.returncode

    def cli(self, *arguments, **env):
        return self.system.cli(*arguments, env=self.env | env, cwd=self.workspace)

    def undo(self, *arguments, status=0, **env):
        done = self.cli("undo", self.id, "--output", "json", *arguments, **env)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    def undos_in_log(self):
        return self.system.items(f"/v1/sessions/{self.id}/events", type="undo")

    def next_session(self):
        return Machine(self.system, self.home.parent)

    def copies(self):
        return list(self.data.glob("undo/*/copies/*"))


@pytest.fixture(scope="module")
def runnable():
    try:
        CommandTree(shutil.which("true"), ["true"], {}, (), own_group=True, foreground=False).close()
    except InvalidError as error:
        pytest.skip(str(error))


@pytest.fixture
def machine(runnable, common_system, tmp_path):
    return Machine(common_system, tmp_path.resolve())


def fill(folder, count):
    for number in range(count):
        put(folder / f"report-{number}.txt", f"precious {number}")
    return snapshot(folder)


DELETE = "for path in glob.glob({!r} + '/*'): os.unlink(path)"
OVERWRITE = "for path in glob.glob({!r} + '/*'):\n    with open(path, 'w') as file: file.write('garbage')"


def test_a_wiper_is_stopped_by_the_25th_and_all_come_back(machine):
    before = fill(machine.docs, 300)
    put(machine.workspace / "notes")
    assert machine.run("open('notes', 'w').write('garbage')\n" + DELETE.format(str(machine.docs))) == 137
    assert f"1 file in the workspace. To take back edits too: haltline undo {machine.id} --edits" in machine.err
    deleted = 300 - len(os.listdir(machine.docs))
    assert 0 < deleted <= 25
    assert f"{deleted} files" in machine.err
    assert f"haltline undo {machine.id}" in machine.err
    assert f"Would restore {deleted} files." in machine.cli("undo", machine.id, "--dry-run").stdout
    assert len(os.listdir(machine.docs)) == 300 - deleted
    first, second = machine.undo(), machine.undo()
    assert snapshot(machine.docs) == before
    assert (first["restored"], first["recorded"], second["restored"], second["already_restored"]) == (
        deleted,
        True,
        0,
        deleted,
    )
    eventually(lambda: len(machine.undos_in_log()) == 2)
    assert [undo["restored"] for undo in machine.undos_in_log()] == [deleted, 0]
    assert "precious" not in machine.system.http.get(f"/v1/sessions/{machine.id}/export").text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "where", "count"),
    [(OVERWRITE, "docs", 300), (DELETE, "docs", 10), (DELETE, "work/notes", 200)],
    ids=["overwrites 300", "deletes 10", "deletes 200 in the workspace"],
)
def test_what_no_rule_stops_comes_back_too(machine, code, where, count):
    folder = machine.home / where
    before = fill(folder, count)
    assert machine.run(code.format(str(folder))) == 0, machine.err
    assert not before.items() & snapshot(folder).items()
    assert machine.undo()["restored"] == count
    assert snapshot(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("repository", [True, False])
def test_files_that_are_only_named_like_build_output_come_back(machine, repository):
    mine = ["work/src/cache/lru.py", "work/src/build/steps/run.py", "work/art/ship.obj", "Documents/tax/out/2024.pdf"]
    mine += ["work/out/thesis.pdf", "work/cache/notes"]
    output = ["work/src/node_modules/a/index.js", "work/src/main.o"]
    if repository:
        put(machine.workspace / ".git/HEAD")
        put(machine.workspace / ".gitignore", "/build\r\ndist/\r\n")
        mine.append("work/vendor/patched.go")
        output += ["work/build/app", "work/src/dist/app.js"]
    else:
        mine.append("work/build/plans")
    for name in mine + output:
        put(machine.home / name)
    before = snapshot(machine.workspace / "src/build")
    (machine.workspace / "src/build").chmod(0o750)
    delete = f"for name in {mine + output}: os.unlink('../' + name)\nos.removedirs('src/build/steps')"
    assert machine.run(delete) == 0, machine.err
    assert len(machine.copies()) == machine.undo()["restored"] == len(mine)
    assert [name for name in mine + output if (machine.home / name).exists()] == mine
    assert snapshot(machine.workspace / "src/build") == before
    assert (machine.workspace / "src/build").stat().st_mode & 0o777 == 0o750


@pytest.mark.slow
def test_outputs_that_are_opened_before_they_are_filled_are_not_reported_as_emptied(machine):
    fill(machine.docs, 2)
    code = "first, second = (open(path, 'w') for path in sorted(glob.glob('../docs/*')))\nfirst.write('new')"
    assert machine.run(code) == 0, machine.err

    def first_write():
        records = machine.system.items(f"/v1/sessions/{machine.id}/events", type="file")
        return [record for record in records if "report-0.txt" in json.dumps(record)]

    eventually(first_write)
    assert '"bytes": 0' not in json.dumps(first_write())


EVERYDAY_TOOLS = """
subprocess.run('''
sed -i s/precious/garbage/ ../docs/sed; cp agent.py ../docs/cp; truncate -s 2 ../docs/truncate
echo g | dd of=../docs/dd conv=notrunc status=none; mv ../docs/old ../docs/mv; mv ../docs/folder ../docs/renamed
echo edited > edited; : > emptied; rm deleted
''', shell=True, check=True)
"""


@pytest.mark.slow
def test_everyday_tools_are_undone_and_edits_only_when_asked_for(machine):
    for name in (
        "sed",
        "cp",
        "truncate",
        "dd",
        "old",
        "mv",
        "folder/file",
        "../work/edited",
        "../work/emptied",
        "../work/deleted",
    ):
        put(machine.docs / name, f"precious {name}")
    before = snapshot(machine.home)
    assert machine.run(EVERYDAY_TOOLS) == 0, machine.err
    (machine.workspace / "agent.py").unlink()
    assert machine.undo("../docs/dd")["restored"] == 1
    assert (
        f"1 edit inside the workspace. To take back edits too: haltline undo {machine.id} --edits"
        in machine.cli("undo", machine.id).stdout
    )
    assert {name for name, _ in before.items() ^ snapshot(machine.home).items()} == {"work/edited"}
    assert machine.undo("--edits")["restored"] == 1
    assert snapshot(machine.home) == before


@pytest.mark.slow
def test_after_a_killed_runner_and_with_the_server_away_later_work_stays_and_the_undo_is_recorded_later(machine):
    fill(machine.docs, 3)
    with machine.started(OVERWRITE.format(str(machine.docs)) + "\nprint(flush=True); input()") as process:
        process.stdout.readline()
        assert "still running" in machine.cli("undo", machine.id).stderr
    (machine.docs / "report-0.txt").write_text("later work")
    report = machine.undo(status=1, HALTLINE_URL=f"http://127.0.0.1:{free_port()}")
    assert (report["restored"], report["not_restored"], report["recorded"]) == (2, 1, False)
    assert [file.read_text() for file in sorted(machine.docs.iterdir())] == ["later work", "precious 1", "precious 2"]
    assert machine.next_session().run("") == 0
    (undo,) = eventually(machine.undos_in_log)
    assert (undo["restored"], undo["not_restored"]) == (2, 1)


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["allow", "deny"])
def test_a_file_past_the_cap_is_asked_about(machine, answer):
    big = put(machine.docs / "big", "x" * 200_000)
    machine.env["HALTLINE_UNDO_MAX_SIZE"] = "100kB"
    machine.run(DELETE.format(str(machine.docs)), answer=answer)
    (question,) = machine.questions
    assert "cap" in question
    assert big.exists() == (answer == "deny")
    assert machine.undo(status=int(answer == "allow"))["not_restored"] == (answer == "allow")


def test_the_command_can_neither_see_what_is_kept_nor_run_undo(machine):
    put(machine.docs / "file")
    look = f"\nprint(glob.glob({str(machine.data)!r} + '/undo/*'))"
    assert machine.run(DELETE.format(str(machine.docs)) + look) == 0
    assert (machine.out, len(machine.copies())) == ("[]\n", 1)
    for command in ("haltline undo s-1", "haltline undo s-1 --discard", "python -m haltline_api undo s-1 --dry-run"):
        assert (
            machine.system.register(id=f"undo-{next(_numbers)}").gate(type="command", command=command)["decision"]
            == "deny"
        )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["here", "a person", "elsewhere"])
def test_kept_files_go_with_an_erasure(machine, how):
    put(machine.docs / "file")
    assert machine.run(DELETE.format(str(machine.docs))) == 0
    assert machine.copies()
    if how == "elsewhere":
        assert machine.system.http.delete(f"/v1/sessions/{machine.id}").is_success
        assert machine.next_session().run("") == 0
    else:
        which = [machine.id] if how == "here" else ["--approved-by", f"{machine.id}@example.com"]
        assert machine.cli("erase", "--yes", *which).returncode == 0
    assert not machine.copies()
    refused = machine.cli("undo", machine.id)
    assert (refused.returncode, "no files are kept" in refused.stderr) == (2, True)


def test_an_erasure_deletes_at_once_what_is_kept_beside_the_server(common_system):
    erased, spared = (
        Session(common_system.folder, common_system.register(id=f"undo-{next(_numbers)}").id) for _ in "12"
    )
    for session in (erased, spared):
        session.delete(put(session.docs / "file"))
        session.keeper.close()
    erased.store.sync(lambda path, body: common_system.http.post(path, json=body).json())
    assert common_system.http.delete(f"/v1/sessions/{erased.name}").is_success
    assert (erased.store.find(erased.name), spared.undo()) == (None, {"docs/file": "restored"})


def test_a_server_that_does_not_know_a_session_deletes_nothing_and_a_sandbox_cannot_report_an_undo(
    common_system, session
):
    session.delete(put(session.docs / "file"))
    session.store.sync(lambda path, body: common_system.http.post(path, json=body).json())
    assert session.undo() == {"docs/file": "restored"}
    token = common_system.register(id=f"undo-{next(_numbers)}").token
    assert common_system.http.post("/v1/undo/sync", json={"sessions": []}, headers=bearer(token)).status_code == 403


@pytest.mark.slow
def test_discarding_frees_the_room(machine):
    put(machine.docs / "file")
    assert machine.run(DELETE.format(str(machine.docs))) == 0
    assert machine.undo("--discard")["discarded"]
    assert (machine.copies(), machine.cli("undo", machine.id).returncode) == ([], 2)
