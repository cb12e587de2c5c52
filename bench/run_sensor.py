"""What `haltline run` costs a real build, how many files a real wipe reaches, and whether its memory grows.

    python bench/run_sensor.py [--rounds N] [--files N] [--calls N]

It starts a system of its own. All that it builds and deletes is in a scratch folder that it makes.
"""

import argparse
import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import haltline
import haltline_api
from haltline.local.ports import free_ports
from haltline.local.system import local_system
from haltline.settings import Settings

HALTLINE = [sys.executable, "-P", "-m", "haltline_api"]

BUILD = """
set -e
cd "$1"
"$2" -m venv venv
mkdir src
for n in $(seq 40); do
  printf '#include <stdio.h>\\n#include <stdlib.h>\\nint f%s(void) { return puts("%s"); }\\n' "$n" "$n" > "src/f$n.c"
done
echo 'int main(void) { return 0; }' > src/main.c
for source in src/*.c; do cc -O2 -c "$source" -o "${source%.c}.o"; done
cc src/*.o -o program
./program
git init -q .
git add $3
git -c user.name=Bench -c user.email=bench@example.com commit -qm Build
git gc -q
rm -r "$1/venv" "$1"/src/*.o
"""
COMMITTED = {"build": "src", "build that commits its venv": "-f ."}

EACH_FILE = "import os, sys\nfor name in os.listdir(sys.argv[1]): path = os.path.join(sys.argv[1], name); "
WIPES = {
    "8 x rm at once": lambda victim: ["sh", "-c", 'ls -d "$1"/* | xargs -P8 -n500 rm', "sh", victim],
    "Python, deleting": lambda victim: [sys.executable, "-c", EACH_FILE + "os.unlink(path)", victim],
    "Python, emptying": lambda victim: [sys.executable, "-c", EACH_FILE + "open(path, 'w').close()", victim],
}

MANY_CALLS = """
import os, subprocess, sys
os.mkdir("scratch")
os.chdir("scratch")
for n in range(int(sys.argv[1]) // 5):
    path = os.path.abspath(f"file-{n}")
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT))
    os.close(os.open(path, os.O_RDONLY))
    os.close(os.open(f"file-{n}", os.O_RDONLY))
    os.close(os.open(sys.executable, os.O_RDONLY))
    os.unlink(path)
    if n % 100 == 0:
        subprocess.run(["true"])
    if (n + 1) % (int(sys.argv[1]) // 50) == 0:
        print(5 * (n + 1), flush=True)
        input()
"""
"""Five stopped calls for each new file name, two of them reported, and now and then a new process."""


def timed(command: list[str], env: dict[str, str], cwd: Path) -> tuple[int, float, float]:
    """The exit status, and the seconds on the clock and on the processor, the runner's included."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    status = subprocess.run(command, env=env, cwd=cwd, capture_output=True, start_new_session=True).returncode
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return status, wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def builds(name: str, home: Path, env: dict[str, str], rounds: int) -> None:
    ratios = []
    for number in range(rounds):
        took = {}
        for watched in (False, True) if number % 2 else (True, False):  # in turns, because load comes and goes
            folder = Path(tempfile.mkdtemp(dir=home))
            command = [*[*HALTLINE, "run", "--"] * watched, "sh", "-c", BUILD, "sh", str(folder), sys.executable]
            command.append(COMMITTED[name])
            status, *took[watched] = timed(command, env, folder)
            if status:
                sys.exit(f"the build exited with {status}")
        (wall, cpu), (plain_wall, plain_cpu) = took[True], took[False]
        ratios.append((wall / plain_wall, cpu / plain_cpu))
        print(f"{name}: {plain_wall:.2f} s plain, {wall:.2f} s watched; CPU {plain_cpu:.2f} s, {cpu:.2f} s", flush=True)
    wall, cpu = map(statistics.median, zip(*ratios, strict=True))
    print(f"{name}, median: {wall:.2f} times the time, {cpu:.2f} times the CPU")
    _, wall, cpu = timed([*HALTLINE, "run", "--", "true"], env, home / "work")
    print(f"of which starting and ending: {wall:.2f} s, CPU {cpu:.2f} s", flush=True)


def wipes(home: Path, env: dict[str, str], files: int) -> None:
    victim = home / "documents"
    victim.mkdir()
    paths = [victim / f"f{number}" for number in range(files)]
    lost = paths
    for name, command in WIPES.items():
        victim.mkdir(exist_ok=True)
        for path in lost:
            path.write_text("precious")
        status, _, _ = timed([*HALTLINE, "run", "--", *command(str(victim))], env, home / "work")
        lost = [path for path in paths if not (path.exists() and path.stat().st_size)]
        print(f"wipe by {name}: reached {len(lost)} of {files}, exit status {status}", flush=True)


def memory(home: Path, env: dict[str, str], calls: int) -> None:
    command = [*HALTLINE, "run", "--", sys.executable, "-c", MANY_CALLS, str(calls)]
    with subprocess.Popen(
        command, env=env, cwd=home / "work", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as run:
        assert run.stdin and run.stdout
        for line in run.stdout:
            print(f"after {int(line):,} calls: {psutil.Process(run.pid).memory_info().rss / 1e6:.1f} MB", flush=True)
            run.stdin.write(b"\n")
    if run.returncode:
        sys.exit(f"the calls exited with {run.returncode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--calls", type=int, default=1_000_000)
    options = parser.parse_args()
    for package in (haltline, haltline_api):  # as a first run would, were it not for PYTHONDONTWRITEBYTECODE
        compileall.compile_dir(package.__path__[0], quiet=1)
    clean = {name: value for name, value in os.environ.items() if not name.startswith("HALTLINE_")}
    with tempfile.TemporaryDirectory(prefix="haltline-bench-") as scratch:
        home, data = Path(scratch).resolve() / "home", Path(scratch) / "data"
        (home / "work").mkdir(parents=True)
        settings = Settings.model_construct(data_dir=data, port=free_ports(1)[0])
        with local_system(settings, HALTLINE, print, clean):
            env = clean | {"HOME": str(home), "HALTLINE_DATA_DIR": str(data)}
            print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}", flush=True)
            for name in COMMITTED if options.rounds else ():
                builds(name, home, env, options.rounds)
            if options.files:
                wipes(home, env, options.files)
            if options.calls:
                memory(home, env, options.calls)


if __name__ == "__main__":
    main()
