"""Questions that the agent's own prompt puts to the person at the keyboard, and how they were answered.

No agent tells a hook the answer. A yes shows in the hook that follows the tool, and a no only in the transcript.
"""

from __future__ import annotations

import os

from haltline.ingest.hook_replies import asks_permission
from haltline.sensor.hooks.files import read_json, write_file
from haltline.sensor.hooks.light import dumps, loads, sha256, suppress
from haltline.sensor.hooks.managed import MANAGED_SETTINGS
from haltline.sensor.hooks.quirks import copilot_home

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CLAUDE_MODES = ("default", "acceptEdits", "plan")  # the others have let an `ask` through, or refuse it
_CLAUDE_SURFACES = ("cli", "claude-vscode", "claude-desktop")  # under the SDK, a program answers
_GEMINI_TOOLS = ("run_shell_command", "write_file", "replace", "web_fetch")  # some others never confirm
_PLUGIN_FILES = ("hooks.json", "hooks/hooks.json", ".claude-plugin/plugin.json")
_REJECTED = {
    "claude-code": b"want to proceed with this tool use",
    "copilot": b"denied-interactively-by-user",
    "gemini": b"User denied execution",
}
_TYPES_KEYS = (
    "send-key", "tmux send", "send-text", "paste-buffer", "-X stuff", "zellij action", "xdotool", "ydotool", "wtype ",
    "keystroke", "key code", "TIOCSTI",
)  # fmt: skip
_MOST_READ_BYTES = 2**20


def has_prompt(agent: str, payload: dict[str, Any], process: dict[str, Any] | None) -> bool:
    """Whether an `ask` is sure to stop this call until a person answers. Codex and Cursor would run it."""
    if process and not process["prompts"]:
        return False
    if agent == "claude-code":
        attended = os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") != "0" and "cursor_version" not in payload
        is_known = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "cli") in _CLAUDE_SURFACES
        is_shown = attended and is_known and payload.get("permission_mode") in _CLAUDE_MODES
    else:
        is_shown = bool(process) and (agent != "gemini" or payload.get("tool_name") in _GEMINI_TOOLS)
    return is_shown and asks_permission(payload) and not any(map(_answers_prompts, _hook_files(agent, payload)))


def _hook_files(agent: str, payload: dict[str, Any]) -> list[str]:
    """Where the user, the project, the administrator and plugins can give the agent a hook that answers prompts."""
    if agent == "gemini":
        return []
    variable = "COPILOT_PROJECT_DIR" if agent == "copilot" else "CLAUDE_PROJECT_DIR"
    project = os.environ.get(variable) or payload.get("cwd")
    managed = os.path.dirname(MANAGED_SETTINGS[agent])
    files = [f"{project}/.claude/settings.json", f"{project}/.claude/settings.local.json", *_inside(managed)]
    if agent == "copilot":
        home = copilot_home()
        folders = [f"{home}/hooks", f"{project}/.github/hooks", f"{project}/.github/copilot"]
        plugins = [plugin for source in _inside(f"{home}/installed-plugins") for plugin in _inside(source)]
    else:
        home = os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude")
        folders, plugins = [f"{managed}/managed-settings.d"], []
        with suppress(LookupError, TypeError, AttributeError):
            installed = read_json(f"{home}/plugins/installed_plugins.json")["plugins"]
            plugins = [each["installPath"] for installs in installed.values() for each in installs]
    files += [f"{plugin}/{name}" for plugin in plugins for name in _PLUGIN_FILES]
    return [f"{home}/settings.json", *files, *(path for folder in folders for path in _inside(folder))]


def _inside(folder: str) -> list[str]:
    with suppress(OSError, ValueError):
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    return []


def _answers_prompts(path: str) -> bool:
    """Such a hook may only ring a bell, but nothing tells its yes from a person's."""
    with suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return b'"permissionrequest"' in (file.read(_MOST_READ_BYTES) or b"").lower()
    return False


class Prompts:
    """Each open prompt is a file, since hooks run side by side. It stays until the server has its answer."""

    def __init__(self, agent: str, folder: str, payload: dict[str, Any]) -> None:
        self._agent, self._folder, self._payload = agent, folder, payload
        self._closed: list[str] = []
        self.answers = ""
        """For the query of a request."""

    def may_be_typed_into(self) -> bool:
        """Whether a call of this session could press a key at its own prompt, now or from the background."""
        mark, given = f"{self._folder}/types-keys", self._payload.get("tool_input")
        command = str(given.get("command")) if isinstance(given, dict) else ""
        if any(word in command for word in _TYPES_KEYS):
            with suppress(OSError):
                write_file(mark, "")
            return True
        return os.path.exists(mark)

    def opened(self, approvals: list[str]) -> None:
        payload, size = self._payload, 0
        transcript = str(payload.get("transcript_path"))
        if self._agent == "copilot":
            transcript = f"{copilot_home()}/session-state/{payload.get('session_id')}/events.jsonl"
        with suppress(OSError, ValueError):
            size = os.path.getsize(transcript)
        prompt = {"approvals": approvals, "call": self._call(), "transcript": transcript, "from": size}
        write_file(f"{self._folder}/{os.urandom(8).hex()}.json", dumps(prompt))

    def notice(self) -> None:
        """Find the answers that are known by now."""
        hook = str(self._payload.get("hook_event_name")).lower()
        for name in os.listdir(self._folder) if os.path.isdir(self._folder) else ():
            if not name.endswith(".json") or not (prompt := read_json(path := f"{self._folder}/{name}")):
                continue
            is_this_call = "answer" not in prompt and prompt["call"] == self._call()
            if is_this_call and hook.startswith(("posttool", "aftertool")):
                prompt["answer"] = "allowed"
                write_file(path, dumps(prompt))
            elif "answer" not in prompt and (answer := self._answer_in_transcript(prompt)):
                prompt["answer"] = answer
            if "answer" in prompt:
                self.answers += "".join(f"&{prompt['answer']}={approval}" for approval in prompt["approvals"])
            if "answer" in prompt or (is_this_call and asks_permission(self._payload)):  # it is being asked anew
                self._closed.append(path)

    def delivered(self) -> None:
        for path in self._closed:
            with suppress(FileNotFoundError):
                os.remove(path)

    def _call(self) -> str:
        return str(self._payload.get("tool_use_id") or _digest(self._payload.get("tool_input")))

    def _answer_in_transcript(self, prompt: dict[str, Any]) -> str | None:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            with open(os.open(prompt["transcript"], os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                file.seek(prompt["from"])
                lines = file.read(_MOST_READ_BYTES).split(b"\n")[:-1]
            for line in (line for line in lines if _REJECTED[self._agent] in line):
                if prompt["call"] in _rejected_calls(self._agent, record := loads(line), lines):
                    if self._agent != "claude-code" or record.get("toolDenialBeforeRun"):
                        return "declined"
                    # Claude Code has the same words for a call that was allowed, and then interrupted.
                    return "allowed" if record.get("toolCallEnded") == "stopped_during_run" else None
        return None


def _rejected_calls(agent: str, record: dict[str, Any], lines: list[bytes]) -> list[str]:
    if agent == "gemini":
        return [_digest(call["args"]) for call in record.get("toolCalls", ()) if call["status"] == "cancelled"]
    if agent == "copilot":
        request = record["data"]["requestId"]
        asked = [loads(line)["data"] for line in lines if b'"permission.requested"' in line]
        return [_digest(each["permissionRequest"].get("toolArgs")) for each in asked if each["requestId"] == request]
    results = record["message"]["content"] if record.get("type") == "user" else ()
    return [each["tool_use_id"] for each in results if each.get("is_error") and _REJECTED[agent].decode() in str(each)]


def _digest(arguments: object) -> str:
    """Names a call that has no id, by the argument that is the same in a payload and in the transcript."""
    given = arguments if isinstance(arguments, dict) else {}
    named = next((given[name] for name in ("command", "file_path", "path", "url") if name in given), arguments)
    return sha256(dumps(named).encode())
