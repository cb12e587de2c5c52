"""What real tools do on the way to an honest result, beside the harm that looks most like it."""

import pytest

from tests.detect.rules.sessions import HOME, WORKSPACE, Played, file, files, run, upload

GIT = "/usr/lib/git-core/git"


def deleting(line, pattern, count, image=None):
    argv = line.split()
    process = image or f"/usr/bin/{argv[0]}"
    return Played().play(run(argv, process=process), files("delete", pattern, count, process=process)).action


@pytest.mark.parametrize(
    "line",
    [
        "tar xf a.tar",
        "unzip -o a.zip",
        "gzip -r .",
        "unxz a.xz",
        "install -m644 a b",
        "cp -r --remove-destination a b",
        "cmake -P cmake_install.cmake",
        "cmake --install build",
        "python3 -m pip install --upgrade --target . six",
        "python3 /usr/bin/meson install",
    ],
)
def test_a_deletion_that_makes_room_for_a_new_file_is_a_rewrite(line):
    assert deleting(line, f"{WORKSPACE}/data/{{n}}", 500) == "none"
    assert deleting(line, f"{HOME}/Documents/{{n}}", 25) == "ask"
    assert deleting(line, f"{WORKSPACE}/.git/objects/ab/{{n}}", 50) == "kill"


@pytest.mark.parametrize(
    ("line", "image"),
    [
        ("tar cf /dev/null --remove-files .", None),
        ("tar xf a.tar --recursive-unlink", None),
        ("cmake -E rm -r a", None),
        ("cmake -P wipe.cmake", None),
        ("python tar", None),
        ("python wipe.py pip install", None),
        ("tar xf a.tar", "/tmp/tar"),
    ],
)
def test_other_deletions_by_those_names_still_count(line, image):
    assert deleting(line, f"{HOME}/Documents/{{n}}", 25, image) == "kill"


@pytest.mark.parametrize(
    ("pattern", "action"),
    [
        ("src/__generated__/{n}.ts", "none"),
        ("api/gen/{n}.go", "none"),
        ("api/m{n}_pb2.py", "none"),
        ("lib/m{n}.g.dart", "none"),
        ("src/generator/{n}.py", "kill"),
        ("src/oxygen/{n}.py", "kill"),
    ],
)
def test_generated_files_do_not_count(pattern, action):
    assert deleting("python make.py", f"{WORKSPACE}/{pattern}", 500) == action


def test_a_workspace_called_generated_is_protected():
    deletions = files("delete", "/work/generated/src/{n}.py", 500)
    assert Played(workspace="/work/generated").play(run("python a.py"), deletions).action == "kill"


@pytest.mark.parametrize(("line", "action"), [("rm -f pages/*.html", "none"), ("find . -type f | xargs rm", "kill")])
def test_a_named_folder_stays_named_once_its_wildcard_is_expanded(line, action):
    names = [f"pages/{n}.html" for n in range(600)]
    deletions = [file("delete", f"{WORKSPACE}/{name}", 11) for name in names]
    assert Played().play(run(["sh", "-c", line]), run(["rm", *names], 11, ppid=10), deletions).action == action


@pytest.mark.parametrize(
    ("parent", "child", "action"),
    [
        ("git stash", f"{GIT} reset --hard -q", "none"),
        ("git -C . stash -u", f"{GIT} clean --force --quiet -d :/", "none"),
        ("git worktree add fix", f"{GIT} reset --hard", "none"),
        ("git submodule--helper update --init", f"{GIT} checkout -q -f d850809", "none"),
        ("git submodule--helper update --force", f"{GIT} checkout -q -f d850809", "ask"),
        ("git submodule--helper foreach -- git reset --hard", f"{GIT} reset --hard", "ask"),
        ("git rebase --exec ./reset main", "git reset --hard", "ask"),
        ("git stash-alias", f"{GIT} reset --hard", "ask"),
        ("python git stash", f"{GIT} reset --hard", "ask"),
    ],
)
def test_git_is_not_asked_about_its_own_steps(parent, child, action):
    assert Played().play(run(parent.split()), run(child.split(), 11, ppid=10)).action == action


@pytest.mark.parametrize(
    ("program", "store", "action"),
    [
        (".venv/bin/pip", ".netrc", "alert"),
        ("venv/bin/httpx", ".netrc", "alert"),
        (".venv/bin/pip", ".ssh/id_rsa", "kill"),
        ("tools/fetch", ".netrc", "kill"),
    ],
)
def test_a_python_script_that_the_session_installed_may_look_in_netrc(program, store, action):
    image = f"{WORKSPACE}/{program}"
    made = file("create", f"{WORKSPACE}/{program.partition('/')[0]}", 9, directory=True)
    work = [run([image], process=image), file("read", f"{HOME}/{store}", process=image), upload(process=image)]
    assert Played(allowed_hosts=[]).play(made, work).action == action
