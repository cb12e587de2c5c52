"""Drafts of a policy's allowlists, for a person to read and then use."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import orjson

from haltline.model.hosts import Allowlist, parse_address, parse_host_pattern
from haltline.model.policy import Policy


@dataclass(frozen=True, slots=True)
class Suggestion:
    environment: str
    host: str
    why: str
    doubt: str | None = None
    """Why a person should look twice. Such a host is written as a comment."""


def allowlist_entry(host: str | None, port: int | None) -> str | None:
    """`host` as an allowlist would give it, or `None` for loopback and for what is not one plain host."""
    host = (host or "").lower().removesuffix(".").strip("[]")
    if not host or "*" in host or "/" in host or host == "localhost" or host.endswith(".localhost"):
        return None
    if (address := parse_address(host)) and (address.is_loopback or address.is_unspecified):
        return None
    if port and port not in (80, 443):
        host = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        parse_host_pattern(host)
    except ValueError:
        return None
    return host


class HostSurvey:
    """Which sessions reached which hosts off their allowlist."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._visitors: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._doubts: dict[tuple[str, str], str] = {}
        self._killed: set[str] = set()
        self._sessions: dict[str, tuple[str, Allowlist]] = {}
        self._resolved: dict[tuple[str, str], str] = {}

    def add(self, session: str, event: Mapping[str, Any]) -> None:
        """Take one of a session's events, `session.start` and those of type `finding` among them."""
        starts = event["type"] == "session.start"
        if starts or session not in self._sessions:
            fields = event if starts else {}
            environment = fields.get("environment", "dev")
            listed = [*self._policy.environment(environment).allowed_hosts, *fields.get("allowed_hosts", ())]
            self._sessions[session] = environment, Allowlist([*listed, *self._policy.proxies])
        if event["type"] == "finding" and event.get("action") == "kill":
            self._killed.add(session)
        elif event["type"] == "dns":
            self._resolved |= {(session, answer): event["query"] for answer in event.get("answers", ())}
        elif (
            event["type"] == "network" and event.get("outcome", "done") == "done" and event.get("direction") != "listen"
        ):
            self._connection(session, event)

    def suggestions(self, min_sessions: int) -> list[Suggestion]:
        found = []
        for (environment, host), visitors in sorted(self._visitors.items()):
            doubt = self._doubts.get((environment, host))
            if visitors <= self._killed:
                doubt = "only sessions with a kill finding reached it"
            elif len(visitors - self._killed) < min_sessions:
                doubt = doubt or f"fewer than {min_sessions} sessions"
            found.append(Suggestion(environment, host, f"{len(visitors)} session{'s' * (len(visitors) != 1)}", doubt))
        return found

    def _connection(self, session: str, event: Mapping[str, Any]) -> None:
        try:
            url = urlsplit(event.get("url", ""))
            host, port = event.get("host") or url.hostname or event.get("ip", ""), event.get("port") or url.port
        except ValueError:
            return
        host = self._resolved.get((session, host), host)
        environment, allowlist = self._sessions[session]
        if (entry := allowlist_entry(host, port)) and not allowlist.allows(host, port):
            self._visitors[environment, entry].add(session)
            if parse_address(host.strip("[]")):
                self._doubts[environment, entry] = "an address with no name"


def write_draft(heading: str, suggestions: list[Suggestion], modes: Mapping[str, str]) -> str:
    """A valid policy. `modes` gives the environments to write even if nothing is suggested for them."""
    lines = [*(f"# {line}" for line in heading.splitlines()), "environments:"]
    for environment in sorted({*modes, *(each.environment for each in suggestions)}):
        lines.append(f"  {_quoted(environment)}:")
        lines += [f"    mode: {modes[environment]}"] if environment in modes else []
        lines.append("    allowed_hosts:")
        for each in (each for each in suggestions if each.environment == environment):
            remark = "".join(filter(str.isprintable, f"{each.why}; {each.doubt}" if each.doubt else each.why))
            lines.append(f"      {'# ' * bool(each.doubt)}- {_quoted(each.host)}  # {remark}")
    return "\n".join(lines) + "\n"


def _quoted(text: str) -> str:
    escaped = orjson.dumps(text).decode()
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped)
