"""One of an agent's sessions as this machine knows it: its token, its watcher, and the payloads that wait."""

from __future__ import annotations

import os
import sys
import time

from haltline.ingest.encoding import as_unicode_json
from haltline.sensor.hooks.files import is_locked, locked, read_json, sessions_folder, write_file
from haltline.sensor.hooks.light import dumps, sha256, suppress
from haltline.sensor.hooks.server import RequestRefusedError, UnreachableError, post

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_SPOOL_BYTES = 64 * 2**20
_REQUEST_BYTES = 2**20
_KEEP_SECONDS = 30 * 86_400
_OF_ONE_REGISTRATION = ("id", "token", "process", "elsewhere")


def _implied_hosts(workspace: object) -> list[str]:
    """The imports are slow, and only a session's first hook needs them."""
    from pathlib import Path

    from haltline.offline.implied_hosts import find_implied_hosts

    return find_implied_hosts(Path(workspace) if isinstance(workspace, str) else None, os.environ, Path.home())


class LocalSession:
    def __init__(self, agent: str, device: dict[str, Any], stem: str, *, is_callers: bool = False) -> None:
        """`is_callers` says that the agent which ran this hook is the session's own."""
        self._agent, self._device, self._stem, self._is_callers = agent, device, stem, is_callers
        self.prompts_folder = f"{stem}.prompts"
        self.state = read_json(f"{stem}.json")

    @classmethod
    def of(cls, agent: str, device: dict[str, Any], payload: dict[str, Any]) -> LocalSession:
        name = str(payload.get("conversation_id") or payload.get("session_id") or f"{agent}-{os.getppid()}")[:200]
        digest = sha256(f"{device['url']} {device.get('session_token') or name}".encode(errors="replace"))
        session = cls(agent, device, os.path.join(sessions_folder(agent), digest[:32]), is_callers=True)
        if device.get("session_token"):
            session.state |= {"token": device["session_token"]}
        roots = payload.get("workspace_roots") or [os.environ.get("CLAUDE_PROJECT_DIR") or payload.get("cwd")]
        registration = {
            "id": name,
            "approved_by": device.get("person"),
            "agent": agent,
            "environment": device.get("environment"),
            "workspace": roots[0],
            "home": os.path.expanduser("~"),
        }
        if "registration" not in session.state and "token" not in session.state:
            registration["implied_hosts"] = _implied_hosts(roots[0])
        session.state.setdefault("registration", registration)
        return session

    def others_with_spools(self) -> list[LocalSession]:
        """Sessions that were last heard while the server was down. Also clears out those long finished."""
        folder, found = sessions_folder(self._agent), []
        for name in os.listdir(folder):
            stem, extension = os.path.splitext(os.path.join(folder, name))
            if extension == ".spool" and stem != self._stem:
                found.append(LocalSession(self._agent, self._device, stem))
            elif extension == ".json" and not os.path.exists(f"{stem}.spool"):
                with suppress(FileNotFoundError):
                    if os.path.getmtime(stem + extension) < time.time() - _KEEP_SECONDS:
                        LocalSession(self._agent, self._device, stem).forget()
        return [session for session in found if session.state.get("url") == self._device["url"]]

    def token(self) -> str:
        """Register the session if that has not been done."""
        if "token" not in self.state:
            with locked(f"{self._stem}.lock"):
                self.state |= read_json(f"{self._stem}.json")
                if "token" not in self.state:
                    self._register()
        return str(self.state["token"])

    def keep_watched(self, *, is_start: bool) -> None:
        """Notice that the watcher has gone, or that the conversation was opened in another process."""
        known, lock = self.state.get("process"), f"{self._stem}.watch"
        if not known or (is_locked(lock) and not is_start and not self.state.get("elsewhere")):
            return
        from haltline.sensor.hooks.agent_process import find, is_same, running

        if is_same(find(self._agent), known):
            with locked(f"{self._stem}.lock"):
                if not is_locked(lock):  # this one can end the agent, but the token for a proof went with the first
                    self._start_watcher(self.state["token"])
        elif running(known):
            self.remember(elsewhere=True)
        else:
            self._leave_to_its_watcher()

    def _leave_to_its_watcher(self) -> None:
        """Its agent has exited, so it may be proved stopped. The process that resumed it must not go on under it."""
        try:
            with suppress(RequestRefusedError):
                self.send_spool()
            self.end()
        except (UnreachableError, RequestRefusedError) as error:
            if isinstance(error, UnreachableError) or error.status != 404:
                self.remember(elsewhere=True)
                raise
            self.start_afresh()

    def remember(self, **fields: object) -> None:
        state = self.state | fields | {"url": self._device["url"]}
        if state != self.state or not os.path.exists(f"{self._stem}.json"):
            self.state = state
            write_file(f"{self._stem}.json", dumps(state))

    def forget(self) -> None:
        self.state = {"registration": self.state.get("registration")}
        for extension in (".json", ".lock", ".watch"):
            with suppress(FileNotFoundError):
                os.remove(self._stem + extension)
        if os.path.isdir(self.prompts_folder):
            import shutil

            shutil.rmtree(self.prompts_folder, ignore_errors=True)

    def start_afresh(self) -> None:
        """Drop a token that no longer works, unless a hook that runs beside this one has already replaced it."""
        with locked(f"{self._stem}.lock"):
            stale, saved = self.state["token"], read_json(f"{self._stem}.json")
            if saved.get("token", stale) == stale:
                saved = {name: value for name, value in self.state.items() if name not in _OF_ONE_REGISTRATION}
                write_file(f"{self._stem}.json", dumps(saved))
            self.state = saved

    def end(self) -> None:
        """A session that was stopped is remembered, so that resuming it does not open the gate again."""
        if "id" in self.state:
            from urllib.parse import quote

            path = f"/v1/sessions/{quote(self.state['id'], safe='')}/end"
            if post(self._device, path, self._device["token"], b"").body.get("state") == "ended":
                self.forget()
            else:
                self.remember(process=None)

    def spool(self, payload: bytes) -> None:
        from haltline.record.redaction.sealing import for_disk  # slow to load, and not needed while the server answers

        line = for_disk([payload], self.state.get("sealing_key") or self._device.get("sealing_key"))
        with locked(f"{self._stem}.lock"):
            self.state |= read_json(f"{self._stem}.json")
            self.remember()
            with open(os.open(f"{self._stem}.spool", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as file:
                # One that the server would refuse for its size would hold up all the others for ever.
                if file.tell() > _MAX_SPOOL_BYTES or len(line) > 8 * _REQUEST_BYTES:
                    raise OSError("it does not fit in the spool")
                file.write(line)

    def send_spool(self) -> None:
        """The server drops what it already has, so after a failure part-way it is safe to start again."""
        if not os.path.exists(path := f"{self._stem}.spool"):
            return
        token = self.token()
        with locked(f"{self._stem}.lock"), suppress(FileNotFoundError):
            with open(path, "rb") as file:
                while lines := file.readlines(_REQUEST_BYTES):
                    post(self._device, f"/v1/ingest/{self._agent}", token, b"".join(lines))
            os.remove(path)

    def _register(self) -> None:
        from haltline.sensor.hooks.agent_process import find

        registration, path = self.state["registration"], "/v1/sessions"
        if process := find(self._agent) if self._is_callers else None:
            ref = f"{os.uname().nodename}:{process['pid']}:{os.urandom(4).hex()}"
            registration = registration | {"sandbox": {"orchestrator": "hooks", "ref": ref}}
            path += "?runner=true"

        def register(**changed: str) -> dict[str, Any]:
            body = as_unicode_json(dumps(registration | changed).encode())
            return post(self._device, path, self._device["token"], body).body

        try:
            reply = register()
        except RequestRefusedError as refusal:
            if refusal.status != 409:
                raise
            reply = register(id=f"{registration['id']}-{os.urandom(3).hex()}")  # it was resumed
        kept = {name: reply.get(name) for name in ("id", "token", "mode", "when_offline", "sealing_key")}
        self.remember(**kept, process=process)
        if process:
            self._start_watcher(reply["sensor_token"])

    def _start_watcher(self, token: str) -> None:
        """If this fails, the next hook tries again."""
        import subprocess

        from haltline.sensor.hooks.tree import WATCHER_ARGUMENTS

        registration = self.state["registration"]
        brief = {name: self.state[name] for name in ("id", "process")} | {"file": f"{self._stem}.json", "token": token}
        brief |= {"device": self._device, "conversation": registration["id"], "workspace": registration["workspace"]}
        with suppress(FileNotFoundError):
            os.remove(f"{self._stem}.watch")  # an earlier session's watcher may still hold it
        with suppress(OSError), locked(f"{self._stem}.watch") as lock:
            watcher = subprocess.Popen(
                [sys.executable, *WATCHER_ARGUMENTS],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=[lock],
                start_new_session=True,
            )
            assert watcher.stdin and watcher.stdout
            with watcher.stdin:
                watcher.stdin.write(dumps(brief).encode())
            with watcher.stdout:
                watcher.stdout.read()
