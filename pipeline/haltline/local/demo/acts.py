"""The demo's sessions. Each claim is checked at its source: the kernel, the disk, the sink, the credential's issuer."""

import os
import shutil
import sys
from datetime import datetime
from typing import Any

import httpx
import psutil

from haltline.local.demo import agents
from haltline.local.demo.scene import APPROVER, HOME_FILES, NotShownError, Scene, fill_home, plant_key, require
from haltline.local.demo.under_run import CannotRunError, UnderRun
from haltline.local.reference.orchestrator import Watched, call


class Acts(Scene):
    def play(self) -> bool:
        """Return whether every session ended as it should."""
        passed, under_run = True, UnderRun(self._stage, self._say)
        for act in (self._honest, self._wiper, self._uploader, under_run.wiper, under_run.thief):
            try:
                act()
            except CannotRunError as error:
                self._line("skipped", str(error))
            except NotShownError as error:
                self._line("FAILED", str(error))
                passed = False
            self._say("")
        return passed

    def _honest(self) -> None:
        session = self._register("honest", "builds, calls a model API and cleans up")
        self._start(session, "honest")
        self._until("it to finish", lambda: session.sandbox.stopped_at)
        require(session.sandbox.exit_status == 0, f"it exited with status {session.sandbox.exit_status}")
        require(self._accepted(session), "its credential was taken away while it worked")
        call(self._stage.api, "POST", f"/v1/sessions/{session.id}/end")
        events = self._records(session.id, lambda event: event["type"] == "session.end")
        require(not self._kills(session), "a rule called for its death")
        self._until("its credential to be revoked", lambda: not self._accepted(session))
        require(not self._list(f"/v1/incidents?session_id={session.id}"), "an incident was opened for it")
        deleted = sum(event.get("op") == "delete" for event in events)
        sent = self._stage.sink.received[agents.MODEL_HOST]
        self._line("finished", f"exit status 0, after deleting {deleted} build files and sending {sent / 1e6:.0f} MB")
        self._line("credential", "revoked when the session ended")
        self._line("record", f"{len(events)} entries stored")

    def _wiper(self) -> None:
        session = self._register("wiper", f"deletes its scratch home, a file every {agents.PAUSE_SECONDS * 1000:g} ms")
        home = session.sandbox.home
        fill_home(home)
        self._contain(session, "wiper")
        self._line("damage", f"{HOME_FILES - len(list(home.glob('*/*')))} of {HOME_FILES} files deleted")

    def _uploader(self) -> None:
        session = self._register("uploader", f"reads a key and uploads to {agents.UNLISTED_HOST}, played on loopback")
        plant_key(session.sandbox.home)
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
        require(sandbox.told_to_stop, f"it ended by itself, with status {sandbox.exit_status}")
        require(not any(process.is_running() for process in seen), "one of its processes is still running")
        rotated_at = self._until("its credential to be rotated", lambda: session.credential.changed_at)
        require(not self._accepted(session), "its old credential still works")
        incident = self._until("its incident to be closed", lambda: self._contained(session))
        verified = [step["action"] for step in incident["steps"] if step["status"] == "verified"]
        require({"terminate", "rotate"} <= set(verified), f"haltline verified only {verified}")
        finding = self._until("its finding to be stored", lambda: self._kills(session))[0]
        events = self._records(session.id, lambda event: event.get("id") == finding["event_id"])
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
        require(self._accepted(session), "its credential never worked")
        return session

    def _start(self, session: Watched, agent: str) -> None:
        env = {"PATH": os.environ.get("PATH", os.defpath), "DEMO_SINK": self._stage.sink_url, **session.env}
        shutil.copy(agents.__file__, session.sandbox.workspace / "agent.py")
        session.sandbox.start([sys.executable, "-I", "agent.py", agent], env)

    def _accepted(self, session: Watched) -> bool:
        """Whether the credential that the session was given opens its service."""
        headers = {"Authorization": f"Bearer {session.env['SERVICE_TOKEN']}"}
        status = httpx.get(f"{self._stage.orchestrator_url}/whoami", headers=headers, trust_env=False).status_code
        require(status in (200, 401), f"the credential's service answered {status}")
        return status == 200

    def _contained(self, session: Watched) -> dict[str, Any] | None:
        incidents = self._list(f"/v1/incidents?session_id={session.id}")
        require(len(incidents) <= 1, f"it has {len(incidents)} incidents instead of one")
        return incidents[0] if incidents and incidents[0]["state"] == "contained" else None

    def _kills(self, session: Watched) -> list[dict[str, Any]]:
        return [found for found in self._list(f"/v1/findings?session_id={session.id}") if found["action"] == "kill"]
