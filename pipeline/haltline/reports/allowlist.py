"""Changes to the allowlist that an incident suggests. They are proposals: nothing here changes the policy."""

from collections.abc import Iterator

from haltline.detect.analysis import Egress
from haltline.model.hosts import Allowlist
from haltline.model.policy import Policy
from haltline.offline.draft_policy import allowlist_entry
from haltline.reports.destinations import Destination
from haltline.reports.session_summary import SessionSummary

_CONSIDERED = 50
_NEVER_ADDED = {
    "metadata": "It is a cloud's metadata service.",
    "control_plane": "It is the control plane.",
    "lookalike_of": "It resembles an allowed host.",
    "raw_ip": "It is an address with no name.",
}


def proposals(summary: SessionSummary, policy: Policy, harmless: bool) -> list[dict[str, str]]:
    """Held against today's `policy`, so that a change that has been made is not proposed again."""
    found = {(change, entry, where): why for change, entry, where, why in _changes(summary, policy, harmless)}
    return [dict(zip(("change", "entry", "where", "why"), (*key, why), strict=True)) for key, why in found.items()]


def _changes(summary: SessionSummary, policy: Policy, harmless: bool) -> Iterator[tuple[str, str, str, str]]:
    session = summary.session
    environment, egress = policy.environment(session.environment), Egress.of(session, policy)
    key = f"environments.{session.environment}"
    lists = {
        f"{key}.allowed_hosts": environment.allowed_hosts,
        "the registration's allowed_hosts": session.allowed_hosts,
    }
    escaped = False
    for each in summary.destinations[:_CONSIDERED]:
        if each.standing == "proxy":
            continue
        if not egress.allowed.allows(each.host, each.port):
            escaped |= each.reached and each.cited
            if each.standing != "listed":
                change, why = _off_the_list(each, harmless)
                yield change, allowlist_entry(each.host, each.port) or each.name, f"{key}.allowed_hosts", why
        elif each.cited and not harmless:
            for where, entries in lists.items():
                for entry in entries:
                    if Allowlist([entry]).allows(each.host, each.port):
                        change = "narrow" if "*" in entry or "/" in entry else "remove"
                        yield change, entry, where, f"It lets through {each.name}, which a kill finding cites."
    if escaped and not harmless and environment.egress != "strict":
        why = "A connection off the allowlist succeeded. Under strict egress the first one is a kill."
        yield "set", "strict", f"{key}.egress", why


def _off_the_list(destination: Destination, harmless: bool) -> tuple[str, str]:
    if destination.flags:
        return "keep_off", _NEVER_ADDED[destination.flags[0]]
    if allowlist_entry(destination.host, destination.port) is None:
        return "keep_off", "It is not one plain host."
    if destination.cited and harmless:
        return "add", "A kill finding cites it, and a person judged the session harmless."
    if destination.cited:
        return "keep_off", "A kill finding cites it. Block it in the sandbox's network too."
    return "review", "The session wanted it, and no kill finding cites it. Add it only if the task needs it."
