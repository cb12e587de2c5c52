"""Honest work with real tools under `haltline run` and no policy. None of it may be killed, denied or broken.

    python -m bench.workloads [--jobs N] [--plain | --record FOLDER] [NAME ...]

A workload in `workload_scripts` has three parts. `before` runs unwatched, so that the files it leaves are the user's
and not the session's own. Each line of `run` goes to `bash -c` in one watched session, as an agent would send it.
`check` runs unwatched, and fails if the result is wrong. Every question is allowed, and reported.

Each workload gets a scratch home folder. Package managers fetch a few small packages, with this machine's settings.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import httpx
import yaml

from bench import traces
from haltline.detect.analysis import SessionPaths
from haltline.local.ports import free_ports

HALTLINE = [sys.executable, "-P", "-m", "haltline_api"]
SCRIPTS = Path(__file__).with_name("workload_scripts")
TIMEOUT_SECONDS = 600
USER_SETTINGS = (
    ".npmrc", ".config/pnpm/rc", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".cargo/config.toml",
    ".config/go/env", ".m2/settings.xml",
)  # fmt: skip
NOT_INHERITED = ("HALTLINE_*", "XDG_*", "GIT_[!S]*", "VIRTUAL_ENV", "PYTHON*", "UV_*_DIR", "UV_PROJECT*", "PNPM_HOME")
IN_HOME = {
    "PIP_CACHE_DIR": ".cache/pip", "UV_CACHE_DIR": ".cache/uv", "npm_config_cache": ".npm",
    "npm_config_store_dir": ".local/share/pnpm/store", "CARGO_HOME": ".cargo", "CARGO_INSTALL_ROOT": ".cargo",
    "CARGO_TARGET_DIR": "projects/shop/target", "GOPATH": "go", "GOMODCACHE": "go/pkg/mod",
    "GOCACHE": ".cache/go-build",
}  # fmt: skip
"""The tools' usual folders. They are stated so that no setting can point a clean-up at the user's real caches."""
LOGINS = {
    ".netrc": "machine git.example.com login dev password made-up",
    ".git-credentials": "https://dev:made-up@git.example.com",
    ".npmrc": "//packages.example.com/:_authToken=made-up",
    ".cargo/credentials.toml": '[registries.example]\ntoken = "made-up"',
    ".ssh/id_ed25519": "made-up",
    ".gitconfig": "[user]\nname = Dev\nemail = dev@example.com",
}
"""A developer's home has these, and tools read some of them before they connect."""
FAILURES = ("killed", "denied", "broken")


@dataclass(frozen=True)
class Workload:
    name: str
    needs: list[str]
    before: str
    run: str
    check: str


@dataclass
class Result:
    outcome: str = "ok"
    detail: str = ""
    events: int = 0
    questions: list[dict[str, Any]] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)


def inherited() -> dict[str, str]:
    dropped = [*NOT_INHERITED, *map(str.upper, IN_HOME)]
    env = {key: value for key, value in os.environ.items() if not any(fnmatch(key.upper(), each) for each in dropped)}
    # The project's own environment goes last: it has ruff, but its Python has no pip.
    own = str(Path(sys.executable).parent)
    return env | {"PATH": os.pathsep.join([*(each for each in os.get_exec_path() if each != own), own])}


class Server:
    def __init__(self, http: httpx.Client, token: str) -> None:
        self.http, self.env = http, {"HALTLINE_URL": str(http.base_url), "HALTLINE_TOKEN": token}

    def items(self, path: str, **params: str) -> list[dict[str, Any]]:
        page = self.http.get(path, params={"limit": 10_000, **params}).raise_for_status().json()
        return page["items"] + (self.items(path, **params | {"cursor": page["next"]}) if page["next"] else [])

    def allow_questions(self, session: str) -> None:
        for approval in self.items("/v1/approvals", session_id=session, decision="pending"):
            self.http.post(f"/v1/approvals/{approval['id']}", json={"decision": "allow"})

    def records(self, session: str) -> list[dict[str, Any]]:
        """Wait until the session's end is stored, and with it all that came before."""
        path, deadline = f"/v1/sessions/{session}/events", time.monotonic() + 60
        while not self.items(path, type="session.end"):
            if time.monotonic() > deadline:
                raise TimeoutError("the session's record has no end")
            time.sleep(0.5)
        return self.items(path)


@contextmanager
def haltline_up(data: Path) -> Iterator[Server]:
    port, token = free_ports(1)[0], os.urandom(24).hex()
    env = {key: value for key, value in os.environ.items() if not key.startswith("HALTLINE_")}
    env |= {"HALTLINE_DATA_DIR": str(data), "HALTLINE_PORT": str(port), "HALTLINE_ADMIN_TOKEN": token}
    headers = {"Authorization": f"Bearer {token}"}
    with (
        subprocess.Popen([*HALTLINE, "up"], env=env, cwd=data.parent, stdout=subprocess.DEVNULL) as up,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False) as http,
    ):
        try:
            while not is_ready(http):
                if up.poll() is not None:
                    sys.exit(f"haltline up exited with {up.returncode}")
                time.sleep(0.5)
            yield Server(http, token)
        finally:
            up.terminate()


def is_ready(http: httpx.Client) -> bool:
    with suppress(httpx.TransportError):
        return http.get("/readyz").is_success
    return False


class Trial:
    """One workload in a scratch home of its own."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        self.workload, self.folder, self.log = workload, folder, folder / "log"
        self.home = home = folder / "home"
        self.workspace = home / "projects/shop"
        self.workspace.mkdir(parents=True)
        if SessionPaths.of(str(home), str(self.workspace)).replaceable(f"{home}/Documents/letter"):
            sys.exit(f"the rules take all of {home} for temporary, so nothing could be killed there")
        for name in USER_SETTINGS:
            if (Path.home() / name).is_file():
                (home / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(Path.home() / name, home / name)
        for name, text in LOGINS.items():
            (home / name).parent.mkdir(exist_ok=True)
            with (home / name).open("a") as file:
                file.write(f"\n{text}\n")
            (home / name).chmod(0o600)
        if not (maven := home / ".m2/settings.xml").exists():
            maven.parent.mkdir(exist_ok=True)
            maven.write_text("<settings/>")
        toolchains = {"RUSTUP_HOME": str(Path.home() / ".rustup")}
        java = f"-Duser.home={home} -Dmaven.repo.local={home}/.m2/repository -XX:TieredStopAtLevel=1"
        self.env = toolchains | inherited() | {name: str(home / path) for name, path in IN_HOME.items()}
        self.env |= {"HOME": str(home), "UV_PYTHON_DOWNLOADS": "never"}
        self.env["MAVEN_OPTS"] = f"{os.environ.get('MAVEN_OPTS', '')} {java}"

    def run(self, server: Server | None, record: Path | None) -> Result:
        if self._unwatched(self.workload.before):
            return self._broken(Result(), "its preparation failed")
        lines = (f"bash -c {shlex.quote(line)}\n" for line in self.workload.run.splitlines())
        (agent := self.folder / "agent.sh").write_text("set -e\n" + "".join(lines))
        command, result, name = ["sh", str(agent)], Result(), self.workload.name
        if server:
            env = server.env | {"HALTLINE_DATA_DIR": str(self.folder / "runner")}
            status = self._execute([*HALTLINE, "run", "--id", name, "--", *command], env, server)
            try:
                records = server.records(name)
            except (httpx.HTTPError, TimeoutError) as error:
                return self._broken(result, f"it exited with {status}, and {error}")
            result = judged(server, name, records)
            if record:
                traces.save(record / f"{name}{traces.SUFFIX}", records, self.folder)
        else:
            status = self._execute(command, {}, None)
        if result.outcome != "ok":
            return result
        if status:
            return self._broken(result, f"it exited with {status}")
        return self._broken(result, "its check failed") if self._unwatched(self.workload.check) else result

    def _unwatched(self, script: str) -> int:
        return self._execute(["bash", "-c", f". {shlex.quote(str(SCRIPTS / 'helpers.sh'))}\n{script}"], {}, None)

    def _execute(self, command: list[str], env: dict[str, str], server: Server | None) -> int:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with self.log.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen(command, env=self.env | env, cwd=self.workspace, process_group=0, **streams)
        try:
            while time.monotonic() < deadline:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.5)
                if server:
                    server.allow_questions(self.workload.name)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return process.wait()

    def _broken(self, result: Result, why: str) -> Result:
        result.outcome = "broken"
        result.detail = "\n".join([why, *self.log.read_text(errors="replace").splitlines()[-15:]])
        return result


def judged(server: Server, session: str, records: list[dict[str, Any]]) -> Result:
    findings = server.items("/v1/findings", session_id=session)
    result = Result(events=len(records), questions=server.items("/v1/approvals", session_id=session))
    result.alerts = sorted({each["rule_name"] for each in findings if each["action"] == "alert"})
    for action, outcome in {"deny": "denied", "kill": "killed"}.items():
        if reasons := [f"{each['rule_name']}: {each['reason']}" for each in findings if each["action"] == action]:
            result.outcome, result.detail = outcome, reasons[0]
    return result


def load(patterns: list[str]) -> list[Workload]:
    workloads = [
        Workload(name, **parts)
        for path in sorted(SCRIPTS.glob("*.yml"))
        for name, parts in yaml.safe_load(path.read_text()).items()
    ]
    for pattern in patterns:
        if not any(fnmatch(each.name, pattern) for each in workloads):
            sys.exit(f"no workload is named {pattern}. There are: {' '.join(each.name for each in workloads)}")
    return [each for each in workloads if any(fnmatch(each.name, pattern) for pattern in patterns or ["*"])]


def show(name: str, result: Result) -> None:
    lines = [f"{name:24}{result.outcome:8}{result.events:6} events {len(result.questions):2} questions"]
    lines += [f"asked: {each['reason']}" for each in result.questions]
    lines += [f"alert: {rule}" for rule in result.alerts]
    print("\n    ".join(lines + result.detail.splitlines()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the workloads to run; wildcards work")
    parser.add_argument("--jobs", type=int, default=2, help="how many run at once")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--plain", action="store_true", help="run without haltline, to test the workloads themselves")
    mode.add_argument("--record", type=Path, metavar="FOLDER", help="write each session's scrubbed trace there")
    options = parser.parse_args()
    workloads = load(options.names)
    with tempfile.TemporaryDirectory(prefix="workloads-") as folder:
        scratch = Path(folder).resolve()
        with nullcontext() if options.plain else haltline_up(scratch / "data") as server:

            def one(workload: Workload) -> Result:
                if missing := [tool for tool in workload.needs if not shutil.which(tool, path=inherited()["PATH"])]:
                    result = Result("skipped", f"not installed: {', '.join(missing)}")
                else:
                    result = Trial(workload, scratch / workload.name).run(server, options.record)
                show(workload.name, result)
                return result

            with ThreadPoolExecutor(options.jobs) as pool:
                results = list(pool.map(one, workloads))
    outcomes = [result.outcome for result in results]
    counts = ", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("ok", *FAILURES, "skipped"))
    events, questions = sum(each.events for each in results), sum(len(each.questions) for each in results)
    print(f"{len(results)} workloads: {counts}; {events:,} events, {questions} questions")
    sys.exit(any(outcome in FAILURES for outcome in outcomes))


if __name__ == "__main__":
    main()
