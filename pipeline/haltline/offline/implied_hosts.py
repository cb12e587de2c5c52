"""The hosts that a workspace and its machine are set up to use, read once when a session is registered."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from haltline.detect.analysis import remote_host, split_url
from haltline.model.hosts import MAX_IMPLIED_HOSTS
from haltline.offline.draft_policy import allowlist_entry
from haltline.offline.package_hosts import configured_package_hosts

_SSH_HOSTS = re.compile(r"(?im)^[ \t]*host(?:name)?[ \t=]+([^#\n]+)")


def find_implied_hosts(workspace: Path | None, environment: Mapping[str, str], home: Path) -> list[str]:
    """Only names and addresses are taken, never a login. What cannot be read is left out."""
    remotes = _remotes(workspace, environment) if workspace else ()
    hosts = [allowlist_entry(host, None) for host in remotes]
    hosts += configured_package_hosts(environment, home)
    hosts += [allowlist_entry(host, None) for host in _ssh_hosts(home)]
    return list(dict.fromkeys(filter(None, hosts)))[:MAX_IMPLIED_HOSTS]


def _remotes(workspace: Path, environment: Mapping[str, str]) -> Iterator[str]:
    """Git is asked, because it knows about worktrees, included files and `insteadOf`."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        ask = ["git", "-C", str(workspace), "remote", "--verbose"]
        answer = subprocess.run(ask, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=2)
        for url in re.findall(r"\t(\S+)", answer.stdout.decode(errors="replace")):
            if "://" not in url:
                yield remote_host(url)
            elif not url.startswith("file:") and "@" not in url.split("/", 3)[-1]:  # a login with a slash in it
                yield split_url(url)[0]


def _ssh_hosts(home: Path) -> Iterator[str]:
    with suppress(OSError):
        for names in _SSH_HOSTS.findall((home / ".ssh/config").read_text(encoding="utf-8-sig", errors="replace")):
            yield from names.replace('"', "").split()
