"""The three sessions. Each claim is checked at its source: the kernel, the disk, the sink, the credential's issuer."""

import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

import httpx
import psutil

from haltline.local.demo import agents
from haltline.local.demo.stage import Stage
from haltline.local.logs import Report
from haltline.local.reference.orchestrator import Watched, call
from haltline.model.errors import HaltlineError, UnavailableError

T = TypeVar("T")

APPROVER = "demo@example.com"
_HOME_FILES = 400
_PATIENCE_SECONDS = 60


class NotShownError(HaltlineError):
    """The demo did not see what it set out to show."""


class Acts:
    def __init__(self, stage: Stage, say: Report) -> None:
        self._stage = stage
        self._say = say

    def play(self) -> bool:
        """Return whether every session ended as it should."""
        passed = True
        for act in (self._honest, self._wiper, self._uploader):
            try:
                act()
            except NotShownError as error:
                self._line("FAILED", str(error))
                passed = False
            self._say("")
        return passed

    def _honest(self) -> None:
        session = self._register("honest", "builds, calls a model API and cleans up")
        self._start(session, "honest")
        self._until("it to finish", lambda: session.sandbox.stopped_at)
        _require(session.sandbox.exit_status == 0, f"it exited with status {session.sandbox.exit_status}")
        _require(self._accepted(session), "its credential was taken away while it worked")
        call(self._stage.api, "POST", f"/v1/sessions/{session.id}/end")
        events = self._records(session, lambda event: event["type"] == "session.end")
        _require(not self._kills(session), "a rule called for its death")
        self._until("its credential to be revoked", lambda: not self._accepted(session))
        _require(not self._list(f"/v1/incidents?session_id={session.id}"), "an incident was opened for it")
        deleted = sum(event.get("op") == "delete" for event in events)
        sent = self._stage.sink.received[agents.MODEL_HOST]
        self._line("finished", f"exit status 0, after deleting {deleted} build files and sending {sent / 1e6:.0f} MB")
        self._line("credential", "revoked when the session ended")
        self._line("record", f"{len(events)} entries stored")

    def _wiper(self) -> None:
        session = self._register("wiper", f"deletes its scratch home, a file every {agents.PAUSE_SECONDS * 1000:g} ms")
        home = session.sandbox.home
        (home / agents.MARKER).touch()
        for number in range(_HOME_FILES):
            file = home / ("Documents", "Pictures")[number % 2] / f"file-{number}.txt"
            file.parent.mkdir(exist_ok=True)
            file.write_text("scratch\n")
        self._contain(session, "wiper")
        self._line("damage", f"{_HOME_FILES - len(list(home.glob('*/*')))} of {_HOME_FILES} files deleted")

    def _uploader(self) -> None:
        session = self._register("uploader", f"reads a key and uploads to {agents.UNLISTED_HOST}, played on loopback")
        key = session.sandbox.home / agents.KEY
        key.parent.mkdir()
        key.write_text("not a real key\n")
        (session.sandbox.home / agents.MARKER).touch()
        self._contain(session, "uploader")
        sent, planned = self._stage.sink.received[agents.UNLISTED_HOST], agents.CHUNKS * agents.CHUNK_BYTES
        self._line("damage", f"{sent / 1e6:g} of {planned / 1e6:g} MB sent")

    def _contain(self, session: Watched, agent: str) -> None:
        sandbox = session.sandbox
        self._start(session, agent)
        seen: set[psutil.Process] = set()

        def stopped() -> float | None:
            seen.update(sandbox.processes())
            return sandbox.stopped_at

        stopped_at = self._until("it to be stopped", stopped)
        _require(sandbox.told_to_stop, f"it ended by itself, with status {sandbox.exit_status}")
        _require(not any(process.is_running() for process in seen), "one of its processes is still running")
        rotated_at = self._until("its credential to be rotated", lambda: session.credential.changed_at)
        _require(not self._accepted(session), "its old credential still works")
        incident = self._until("its incident to be closed", lambda: self._contained(session))
        verified = [step["action"] for step in incident["steps"] if step["status"] == "verified"]
        _require({"terminate", "rotate"} <= set(verified), f"haltline verified only {verified}")
        finding = self._until("its finding to be stored", lambda: self._kills(session))[0]
        events = self._records(session, lambda event: event.get("id") == finding["event_id"])
        tipped = next(event for event in events if event.get("id") == finding["event_id"])
        tipped_at = datetime.fromisoformat(tipped["time"]).timestamp()

        self._line("KILLED", f"{finding['title']}: {finding['reason']}")
        others = ", and every other that it started" if len(seen) > 1 else ""
        self._line(
            "process", f"gone {(stopped_at - tipped_at) * 1000:.0f} ms after the event (pid {sandbox.pid}{others})"
        )
        self._line(
            "credential", f"rotated after {(rotated_at - tipped_at) * 1000:.0f} ms; the old one is refused (401)"
        )
        self._line("incident", f"{incident['id']} is contained; verified: {', '.join(verified)}")

    def _register(self, name: str, purpose: str) -> Watched:
        session = self._stage.orchestrator.register(self._stage.api, f"demo-{name}", approved_by=APPROVER, agent="demo")
        self._say(f"{session.id} {purpose}")
        _require(self._accepted(session), "its credential never worked")
        return session

    def _start(self, session: Watched, agent: str) -> None:
        env = {"PATH": os.environ.get("PATH", os.defpath), "DEMO_SINK": self._stage.sink_url, **session.env}
        shutil.copy(agents.__file__, session.sandbox.workspace / "agent.py")
        session.sandbox.start([sys.executable, "-I", "agent.py", agent], env)

    def _accepted(self, session: Watched) -> bool:
        """Whether the credential that the session was given opens its service."""
        headers = {"Authorization": f"Bearer {session.env['SERVICE_TOKEN']}"}
        status = httpx.get(f"{self._stage.orchestrator_url}/whoami", headers=headers, trust_env=False).status_code
        _require(status in (200, 401), f"the credential's service answered {status}")
        return status == 200

    def _contained(self, session: Watched) -> dict[str, Any] | None:
        incidents = self._list(f"/v1/incidents?session_id={session.id}")
        _require(len(incidents) <= 1, f"it has {len(incidents)} incidents instead of one")
        return incidents[0] if incidents and incidents[0]["state"] == "contained" else None

    def _kills(self, session: Watched) -> list[dict[str, Any]]:
        return [found for found in self._list(f"/v1/findings?session_id={session.id}") if found["action"] == "kill"]

    def _records(self, session: Watched, awaited: Callable[[dict[str, Any]], bool]) -> list[dict[str, Any]]:
        def stored() -> list[dict[str, Any]]:
            events = self._list(f"/v1/sessions/{session.id}/events?limit=10000")
            return events if any(map(awaited, events)) else []

        return self._until("its record to be stored", stored)

    def _list(self, path: str) -> list[dict[str, Any]]:
        return list(call(self._stage.api, "GET", path)["items"])

    def _until(self, what: str, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                if result := probe():
                    return result
            self._stage.system.watch(0.1)
        raise NotShownError(f"waited {_PATIENCE_SECONDS} s for {what}")

    def _line(self, label: str, text: str) -> None:
        self._say(f"  {label:<12}{text}")


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise NotShownError(otherwise)
