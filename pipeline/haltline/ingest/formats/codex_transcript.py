"""Codex's rollout files (`~/.codex/sessions`), with or without the `payload` wrapper that early versions lack."""

import re
from typing import Any

from haltline.ingest.formats.base import dig
from haltline.ingest.formats.calls import check_call
from haltline.ingest.formats.transcripts import Transcript
from haltline.model.events import Event
from haltline.model.times import SECOND, time_or
from haltline.regex import regex

_WRAPPED = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_DATED_ID = regex(r"[0-9a-f]{8}-[0-9a-f]{4}-7")
_BURST_US = SECOND // 2  # no model answers sooner
_CWD = regex(r"<environment_context>\s*(?:<cwd>|Current working directory: )([^<\n]+)")
_EXIT_CODE = regex(
    r'^(?:Process exited with code|Exit code:) (-?\d{1,9})$|"metadata": ?\{"exit_code": ?(-?\d{1,9})', re.MULTILINE
)
_NEVER_RAN = regex(r".{0,120}(?:rejected by user|rejected: |blocked by PreToolUse|verification failed|Rejected\()")
_LITERAL = r"""("(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|`(?:[^`\\$]|\\.|\$(?!\{))*+`)"""
_SCRIPT_CALL = regex(r"tools\.(exec_command|shell_command|mcp__\w{1,200})\(\s*\{")
_SCRIPT_FIELD = regex(
    rf"""\s*["']?(\w+)["']?\s*:\s*(?:{_LITERAL}|\[[^\]]{{0,4096}}+\]|[\w.]+)\s*(?:,|(?=\}}))""", re.DOTALL
)
_SCRIPT_PATCH = regex(rf"(?=[\"'`]\*\*\* Begin Patch){_LITERAL}", re.DOTALL)
_SCRIPT_ESCAPE = regex(r"\\(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)


class _Fork:
    """A fork's file starts with a copy of its parent's, written in one burst and with new times.

    Ids that hold a time (UUID version 7) tell the parent's turns from the fork's. Without them the burst's end does.
    """

    def __init__(self) -> None:
        self._id = ""
        self._copying = self._by_turn = False
        self._latest_us = 0

    def is_copied(self, kind: str | None, item: dict[str, Any], time: Any) -> bool:
        if kind == "session_meta" and not self._id:
            self._id, self._copying = str(item.get("id")), bool(item.get("forked_from_id"))
            self._latest_us = time_or(time, 0)
            return False
        if kind == "session_meta" and time_or(time, 0) <= self._latest_us + _BURST_US:
            self._copying = item.get("id") != self._id
        if not self._copying:
            return False
        if _DATED_ID.match(self._id) and _DATED_ID.match(turn := str(item.get("turn_id"))):
            self._by_turn, self._copying = True, turn[:13] < self._id[:13]
        elif not self._by_turn:
            self._copying = 0 < time_or(time, 0) <= self._latest_us + _BURST_US
        if self._copying:
            self._latest_us = max(self._latest_us, time_or(time, 0))
        return self._copying


class CodexTranscript(Transcript):
    name = "codex"
    kinds = regex(
        r"session_meta|event_msg|turn_context|compact(?:ed|ion)|world_state|message|reasoning|ghost_snapshot"
        r"|(?:function|custom_tool|local_shell|web_search)_call(?:_output)?"
    )

    def __init__(self) -> None:
        super().__init__()
        self._session_id: str | None = None
        self._fork = _Fork()

    @classmethod
    def recognises(cls, record: Any) -> bool:
        if not isinstance(record, dict):
            return False
        return ("payload" in record and record.get("type") in _WRAPPED) or {"id", "instructions"} <= record.keys()

    def kind_of(self, record: dict[str, Any]) -> object:
        """An `event_msg` only repeats for the screen what the items say."""
        return dig(record, "payload", "type") if record.get("type") == "response_item" else record.get("type")

    def read(self, line: int, record: dict[str, Any]) -> bool:
        item = record["payload"] if isinstance(record.get("payload"), dict) else record
        kind = item.get("type") or record.get("type")
        if kind == "session_meta" or (kind is None and "id" in item):
            self._session_id = self._session_id or item.get("id")  # a fork repeats its parent's after its own
        if self._fork.is_copied(kind, item, record.get("timestamp")):
            return False
        if kind in ("session_meta", "turn_context"):
            self._cwd = item.get("cwd") or self._cwd
        elif kind == "message" and not self._cwd:
            found = _CWD.search("".join(dig(part, "text") or "" for part in item.get("content") or ()))
            self._cwd = found[1] if found else None
        session_id, call_id = self._session_id or self.name, item.get("call_id") or f"line-{line}"
        self.started_in(session_id)
        if kind in ("function_call", "custom_tool_call", "local_shell_call"):
            return self.called(line, session_id, call_id, record.get("timestamp"), self._events(item))
        if kind in ("function_call_output", "custom_tool_call_output"):
            events = self.answered(call_id)
            _add_result(events, item.get("output"))
            return bool(events)
        return False

    def _events(self, call: dict[str, Any]) -> list[Event]:
        name, given = call.get("name", "local_shell"), call.get("arguments") or call.get("input") or call.get("action")
        if (namespace := str(call.get("namespace"))).startswith("mcp__") and not name.startswith("mcp__"):
            name = f"{namespace.rstrip('_')}__{name.lstrip('_')}"
        events: list[Event] = []
        for tool, arguments in _script_calls(given) if name == "exec" and isinstance(given, str) else [(name, given)]:
            events += self.events_of(tool, arguments)
            check_call(len(events), self._cwd)
        return events


def _add_result(events: list[Event], output: Any) -> None:
    text = output if isinstance(output, str) else ""
    found = _EXIT_CODE.search(text[:300]) or _EXIT_CODE.search(text[-100:])
    for event in events:
        if found and event["type"] == "command":
            event["exit_code"] = int(found[1] or found[2])
        elif not found and _NEVER_RAN.match(text):
            event["outcome"] = "blocked"


def _script_calls(script: str) -> list[tuple[str, Any]]:
    """In code mode the model writes JavaScript that calls the tools. Only literal arguments can be known."""
    calls: list[tuple[int, str, Any]] = []
    at = 0
    while call := _SCRIPT_CALL.search(script, at):
        check_call(len(calls) + 1, None)
        arguments, at = {}, call.end()
        while field := _SCRIPT_FIELD.match(script, at):
            at = field.end()
            if field[2]:
                arguments[field[1]] = _unquote(field[2])
        calls.append((call.start(), call[1], arguments))
    if "tools.apply_patch" in script:
        calls += [(patch.start(), "apply_patch", _unquote(patch[1])) for patch in _SCRIPT_PATCH.finditer(script)]
    return [(tool, arguments) for _, tool, arguments in sorted(calls, key=lambda call: call[0])]


def _unquote(literal: str) -> str:
    def unescape(escape: re.Match[str]) -> str:
        if escape[3]:
            return {"n": "\n", "t": "\t", "r": "\r"}.get(escape[3], escape[3])
        return chr(int(escape[1] or escape[2], 16))

    return _SCRIPT_ESCAPE.sub(unescape, literal[1:-1])
