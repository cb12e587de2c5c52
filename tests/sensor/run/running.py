"""`haltline run` as its user runs it, in a scratch home, against a real system."""

import itertools
import subprocess
import sys
from contextlib import contextmanager

from tests.support.waiting import eventually

POLICY = """
kill_budget: {kills: 1000, per: 10m}
environments:
  trial: {mode: shadow}
  lenient: {when_offline: allow}
  locked: {egress: strict, allowed_hosts: [198.51.100.7]}
  listed: {allowed_hosts: [198.51.100.7, files.example.test]}
"""
_numbers = itertools.count()


class Run:
    def __init__(self, system, folder):
        self.system, self.id = system, f"run-{next(_numbers)}"
        self.home = folder.resolve() / "home"
        self.workspace = self.home / "work"
        self.workspace.mkdir(parents=True)
        self.env = {name: value for name, value in system.env.items() if not name.startswith("XDG_")}
        self.prefix = []
        self.env |= {"HOME": str(self.home), "HALTLINE_DATA_DIR": str(folder / "runner-data")}

    def command(self, argv, *options):
        return [*self.prefix, sys.executable, "-m", "haltline_api", "run", "--id", self.id, *options, "--", *argv]

    @contextmanager
    def started(self, argv, *options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = self.command(argv, *options)
        with subprocess.Popen(
            command, env=self.env, cwd=self.workspace, text=True, start_new_session=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def to_the_end(self, argv, *options, given=""):
        with self.started(argv, *options) as process:
            self.out, self.err = process.communicate(given, timeout=120)
        return process.returncode

    def state(self):
        return self.system.get(f"/v1/sessions/{self.id}")["state"]

    def post(self, action, **body):
        response = self.system.http.post(f"/v1/sessions/{self.id}/{action}", json=body)
        assert response.is_success, response.text

    def records(self):
        def whole():
            records = self.system.items(f"/v1/sessions/{self.id}/events")
            return records if any(record["type"] == "session.end" for record in records) else None

        return eventually(whole)

    def stand_in(self, name):
        """A program that only notes its arguments. It is on PATH twice, as /bin and /usr/bin often are."""
        for folder in (self.home / "bin", self.home / "other-bin"):
            folder.mkdir(exist_ok=True)
            (folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {self.workspace}/ran\n')
            (folder / name).chmod(0o755)
            self.env["PATH"] = f"{folder}:{self.env['PATH']}"

    def ran(self):
        log = self.workspace / "ran"
        return log.read_text().splitlines() if log.exists() else []

    def script(self, text):
        (path := self.workspace / "script.sh").write_text(text)
        return ["sh", str(path)]

    def approvals(self, **filters):
        return self.system.items("/v1/approvals", session_id=self.id, **filters)

    def question(self):
        (approval,) = eventually(lambda: self.approvals(decision="pending"))
        return approval

    def answer(self, decision):
        approval = self.question()
        assert self.system.http.post(f"/v1/approvals/{approval['id']}", json={"decision": decision}).is_success
        return approval

    def findings(self, at_least=0):
        """Those that are more than alerts, as `(rule, action, enforced)`, once the session has ended."""
        self.records()

        def grave():
            found = self.system.items("/v1/findings", session_id=self.id)
            found = [
                (each["rule_name"], each["action"], each["enforced"]) for each in found if each["action"] != "alert"
            ]
            return [sorted(found)] if len(found) >= at_least else None

        return eventually(grave)[0]

    def outcomes(self, **fields):
        return [each.get("outcome", "done") for each in self.records() if fields.items() <= each.items()]
