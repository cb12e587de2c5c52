"""Where an agent's hooks say too little, or are run twice."""

from __future__ import annotations

import os
import time

from haltline.record.folders import Descriptor
from haltline.sensor.hooks.files import read_json, sessions_folder, write_file
from haltline.sensor.hooks.light import dumps, loads, sha256, suppress
from haltline.sensor.hooks.managed import MANAGED_SETTINGS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_TAIL_BYTES = 2**18


def is_left_to_another_hook(agent: str, payload: dict[str, Any]) -> bool:
    """Cursor and Copilot also run Claude Code's hooks. Cursor names an MCP tool's server only to its hooks for MCP."""
    if agent == "claude-code" and "COPILOT_PROJECT_DIR" in os.environ and "transcript_path" not in payload:
        return any(
            " hook copilot" in str(each) for each in _hooks_of("copilot", f"{copilot_home()}/hooks/haltline.json")
        )
    if "cursor_version" not in payload:
        return False
    hook = str(payload.get("hook_event_name"))
    if agent != "cursor":
        other = hook[:1].lower() + hook[1:]
    elif str(payload.get("tool_name")).startswith("MCP:") and hook in ("preToolUse", "postToolUse"):
        other = "beforeMCPExecution" if hook == "preToolUse" else "afterMCPExecution"
    else:
        return False
    entries = str([hooks.get(other) for hooks in _hooks_of("cursor", os.path.expanduser("~/.cursor/hooks.json"))])
    return "haltline" in entries and " hook cursor" in entries


def _hooks_of(agent: str, users_file: str) -> list[dict[str, Any]]:
    found = (read_json(path).get("hooks") for path in (users_file, MANAGED_SETTINGS[agent]))
    return [hooks for hooks in found if isinstance(hooks, dict)]


def with_workdir(payload: dict[str, Any]) -> dict[str, Any]:
    """Codex does not tell a hook which folder a command runs in, but has by then written the call to its transcript."""
    given, call_id = payload.get("tool_input"), payload.get("tool_use_id")
    if payload.get("tool_name") != "Bash" or not call_id:
        return payload
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        with Descriptor(os.open(payload["transcript_path"], os.O_RDONLY | os.O_NONBLOCK)) as descriptor:
            tail = os.pread(descriptor, _TAIL_BYTES, max(0, os.fstat(descriptor).st_size - _TAIL_BYTES))
        for line in reversed(tail.split(b"\n")):
            if b'"function_call"' in line and f'"{call_id}"'.encode() in line:
                workdir = loads(loads(line)["payload"]["arguments"].encode()).get("workdir")
                return payload | {"tool_input": {"workdir": workdir or payload["cwd"]} | given}  # type: ignore[operator]
    return payload


def copilot_home() -> str:
    return os.environ.get("COPILOT_HOME") or os.path.expanduser("~/.copilot")


def with_server(payload: dict[str, Any]) -> dict[str, Any]:
    """Copilot joins an MCP server and its tool with a hyphen, which both may hold. Its settings tell them apart."""
    name, project = payload.get("tool_name"), payload.get("cwd")
    if not isinstance(name, str) or "-" not in name:
        return payload
    servers: list[str] = []
    for path in (f"{copilot_home()}/mcp-config.json", f"{project}/.mcp.json", f"{project}/.github/mcp.json"):
        listed = read_json(path).get("mcpServers") if os.path.isfile(path) else None
        servers += listed if isinstance(listed, dict) else ()
    if server := max((each for each in servers if name.startswith(f"{each}-")), key=len, default=""):
        return payload | {"mcp_context": {"server_name": server, "tool_name": name[len(server) + 1 :]}}
    return payload


def in_root_session(payload: dict[str, Any]) -> dict[str, Any]:
    """Copilot gives each subagent a session id of its own, with which it would escape its parent's kill.

    A payload names only the parent, so a subagent that starts others leaves a note of the root.
    """
    if not (parent := payload.get("parent_agent_id")) or payload.get("hook_event_name") == "SessionEnd":
        return payload

    def note(session_id: object) -> str:
        return os.path.join(sessions_folder("copilot"), f"root-{sha256(dumps(session_id).encode())[:32]}.json")

    root = read_json(note(parent)).get("root", parent)
    if payload.get("tool_name") == "Agent":
        with suppress(OSError):
            write_file(note(payload.get("session_id")), dumps({"root": root}))
    return payload | {"session_id": root}


def outlast(work: Callable[[], object], seconds: float) -> None:
    """Do `work` in a process that goes on if it needs longer than the agent gives its hook."""
    if child := os.fork():
        deadline = time.monotonic() + seconds
        while not os.waitpid(child, os.WNOHANG)[0] and time.monotonic() < deadline:
            time.sleep(0.005)
        return
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):  # the agent reads its pipes until they close
            os.dup2(nowhere, descriptor)
        work()
    finally:
        os._exit(0)
