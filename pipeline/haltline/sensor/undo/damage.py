"""What became of each file in a journal, and whether what has its place now is the session's or later work."""

import os
import re
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

from haltline.sensor.undo.contents import (
    ABSENT,
    fingerprint,
    has_contents_of,
    is_empty_file,
    is_hashed,
    parent_of,
    status_of,
    with_inode,
)
from haltline.sensor.undo.journal import PENDING, KeptFile, UndoJournal, ancestors, inode_of, is_under
from haltline.sensor.undo.store import SessionFolder

Kind = Literal["deleted", "emptied", "rewritten", "replaced", "moved", "edited", "agent_state"]
"""`edited` is any change inside the workspace that destroyed nothing; `agent_state`, one to an agent's own records."""

AGENT_STATE = re.compile(
    rb"/\.(?:claude(?:\.json(?:\.[^/]+)?$|/(?:projects|sessions|tasks|teams|plans|ide|backups|telemetry|logs)/"
    rb"|/(?:history\.jsonl|\.credentials\.json|\.claude\.json[^/]*|[\w-]+-cache\.json)$)"
    rb"|codex/(?:(?:sessions|archived_sessions|shell_snapshots|log)/|(?:auth|version|\w+_cache)\.json$"
    rb"|[^/]+\.(?:jsonl|sqlite[^/]*)$)"
    rb"|gemini/(?:history/|(?:oauth_creds|google_accounts|state|projects)\.json$)"
    rb"|qwen/(?:tmp|projects)/|cursor/(?:chats|projects)/|aider/"
    rb"|copilot/(?:(?:history-)?session-state/|logs/|command-history-state\.json$)"
    rb"|local/(?:share|state)/(?:opencode|goose|amp)/(?!worktree))"
)
"""Transcripts, histories and logins, which an agent keeps up to date. Its settings and instructions are the user's."""
_ROTATED = re.compile(rb"(?:\.lock|-wal|-shm|-journal|\.backup(?:\.\d+)?)$")
_DYING_NS = 100_000_000
"""How long after a killed runner's last sign of life its command may still have written."""


@dataclass(frozen=True, slots=True)
class Occupant:
    """What has a path now."""

    status: os.stat_result
    fingerprint: str


def occupant_of(path: bytes) -> Occupant | None:
    with suppress(OSError), parent_of(path) as (folder, name):
        if status := status_of(name, folder):
            return Occupant(status, fingerprint(name, folder))
    return None


class Damage:
    def __init__(self, folder: SessionFolder, journal: UndoJournal) -> None:
        self._journal, self._copies = journal, folder.copies
        self._workspace = folder.workspace()
        self._moved_folders = journal.has_moved_folders()
        self._former_inodes = cache(folder.former_inodes)
        self.ended_ns = folder.last_alive_ns() + _DYING_NS

    def destination(self, entry: KeptFile, moved_back: Container[bytes] = ()) -> bytes:
        """Its origin; or, while a folder above that stays renamed, the same place in that folder."""
        for folder in ancestors(entry.origin) if self._moved_folders else ():
            above = None if folder in moved_back else self._journal.from_origin(folder)
            if above and above.location and self.is_where_left(above):
                return above.location + entry.origin[len(folder) :]
        return entry.origin

    def kind(self, entry: KeptFile) -> Kind | None:
        """`None` if there is nothing to put back."""
        path = self.destination(entry)
        now = occupant_of(path)
        taken = entry.location != path and self._journal.at(path) is not None
        if not taken and _is_intact(entry, path, now) and not self._differs_from_copy(entry, path, now):
            return None
        kind = "replaced" if taken and now and entry.location is None else self._kind(entry, path, now)
        if not self._in_workspace(entry.origin):
            stays = kind == "rewritten" or (kind == "moved" and AGENT_STATE.search(entry.location or b""))
            return "agent_state" if (stays or _ROTATED.search(path)) and AGENT_STATE.search(path) else kind
        leaves = entry.location and not self._in_workspace(entry.location)
        if kind == "rewritten" or (kind == "moved" and not leaves) or self._is_git_bookkeeping(entry):
            return "edited"
        return kind

    def is_the_sessions(self, path: bytes, now: Occupant) -> bool:
        if (change := self._journal.change(path)) == PENDING:
            return now.status.st_ctime_ns <= self.ended_ns
        return any(change == with_inode(now.fingerprint, inode) for inode in self._inodes(now))

    def is_where_left(self, entry: KeptFile) -> bool:
        """Whether a file that the session moved is still there, and nobody else has changed it."""
        if not entry.location or not (now := occupant_of(entry.location)):
            return False
        if entry.is_folder:
            return stat.S_ISDIR(now.status.st_mode) and entry.inode_number in self._inodes(now)
        if entry.fingerprint or entry.lost:
            return self.is_the_sessions(entry.location, now) or now.fingerprint == entry.fingerprint
        return entry.mtime == str(now.status.st_mtime_ns) and entry.inode_number in self._inodes(now)

    def _inodes(self, now: Occupant) -> Iterator[int]:
        """Its number, then those that it had before later sessions destroyed it and were undone."""
        found = [now.status.st_ino]
        for inode in found:
            yield inode
            found.extend(self._former_inodes().get(inode, set()).difference(found))

    def _differs_from_copy(self, entry: KeptFile, path: bytes, now: Occupant | None) -> bool:
        """A large file is known by its size and time, and a program can set the time back."""
        if not (entry.copy and now) or is_hashed(now.fingerprint):
            return False
        with suppress(OSError):
            copy = self._copies / entry.copy
            return now.status.st_ctime_ns >= copy.stat().st_mtime_ns and not has_contents_of(path, os.fsencode(copy))
        return False

    def _in_workspace(self, path: bytes) -> bool:
        return any(is_under(path, folder) for folder in self._workspace)

    def _kind(self, entry: KeptFile, path: bytes, now: Occupant | None) -> Kind:
        if entry.location is None and now is None:
            return "deleted"
        left = self._journal.change(entry.location or path)
        if left == PENDING:
            there = occupant_of(entry.location or path)
            left = there.fingerprint if there else ABSENT
        if entry.location is None and left in (None, ABSENT):
            return "deleted"
        if left and left != ABSENT and left[0] != stat.filemode(entry.mode)[0]:
            return "replaced"
        if left and is_empty_file(left) and not is_empty_file(entry.fingerprint or ""):
            return "emptied"
        return "moved" if entry.location not in (None, path) else "rewritten"

    def _is_git_bookkeeping(self, entry: KeptFile) -> bool:
        """Git deletes refs when it packs them, and state files when a merge ends. Old ones would mislead it."""
        repository, found, inner = entry.origin.partition(b"/.git/")
        if not found or inner.partition(b"/")[0] in (b"objects", b"lfs", b"hooks", b"info", b"config", b"index"):
            return False
        head = self._journal.from_origin(repository + b"/.git/HEAD")
        if head and (head.location is None or is_empty_file(self._journal.change(head.location) or "")):
            return False
        return self._journal.from_origin(repository + b"/.git/refs") is None


def _is_intact(entry: KeptFile, path: bytes, now: Occupant | None) -> bool:
    if not (entry.fingerprint or entry.lost):
        return entry.location == path
    if now is None or now.status.st_mode != entry.mode or entry.location not in (None, path):
        return False
    if entry.is_folder:
        return True
    same = inode_of(now.status) == entry.inode if entry.lost else now.fingerprint == entry.fingerprint
    return same and str(now.status.st_mtime_ns) == entry.mtime
