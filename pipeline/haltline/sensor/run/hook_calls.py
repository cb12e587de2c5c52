"""Answers the hooks of an agent that runs inside the tree, so that there is one session and one question.

A hook that would be denied is refused here, in the agent's own words. Everything else is left to the calls that the
tool goes on to make, which the runner judges and records anyway.
"""

import json
import os

from haltline.ingest.formats.hooks import ClaudeCodeHooks, CodexHooks, CursorHooks, GeminiHooks
from haltline.ingest.hook_replies import refusal
from haltline.model.errors import InvalidError
from haltline.model.events import MAX_EVENT_BYTES, validate_event
from haltline.sensor.run.enforcer import Enforcer
from haltline.sensor.run.messages import label

_READERS = {reader.name: reader for reader in (ClaudeCodeHooks, CodexHooks, CursorHooks, GeminiHooks)}
_MISSHAPEN = (InvalidError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def answer_hook(enforcer: Enforcer, request_fd: int) -> bytes:
    """`request_fd` is a file with the agent's name and its payload, as `haltline.sensor.hooks.runner` writes them."""
    try:
        agent, payload = json.loads(os.pread(request_fd, MAX_EVENT_BYTES // 2, 0))
        events = _READERS[agent]().events(payload, enforcer.judge.session.id)
        pending = [validate_event(event) for event in events if event.get("outcome") == "pending"]
    except _MISSHAPEN:
        return b"{}"
    for event in pending:
        own = {name: value for name, value in event.items() if name not in ("session_id", "time", "outcome", "id")}
        if "argv" not in own and (finding := enforcer.refuse_tool(own | {"source": agent})):
            reason = f"{finding.reason} (rule {label(finding)})"
            return json.dumps(refusal(agent, reason, halt=finding.action == "kill")).encode()
    return b"{}"
