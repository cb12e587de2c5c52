"""Putting a session's files back. Only what the session itself left in their places is ever replaced."""

import errno
import os
import secrets
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from haltline.model.errors import InvalidError
from haltline.sensor.undo import rebuild
from haltline.sensor.undo.contents import fingerprint, parent_of, status_of
from haltline.sensor.undo.damage import AGENT_STATE, Damage, Kind, Occupant, occupant_of
from haltline.sensor.undo.journal import KeptFile, UndoJournal, ancestors, is_under
from haltline.sensor.undo.store import SessionFolder

Status = Literal["restored", "already_restored", "skipped", "conflict", "failed"]
"""`skipped` is an edit or an agent's state that was not asked for, and `conflict` a file whose place has later work."""


@dataclass(frozen=True, slots=True)
class UndoResult:
    path: bytes
    is_folder: bool
    change: Kind | None
    status: Status
    reason: str | None = None
    copy: str | None = None
    """Where the contents of a file that was not put back can be read."""
    set_aside: bytes | None = None


class _ConflictError(Exception):
    pass


def restore(
    folder: SessionFolder, paths: Sequence[Sequence[bytes]] = (), *, edits: bool = False, dry_run: bool = False
) -> list[UndoResult]:
    """`paths` narrow the work to those files and folders. Of each one's absolute forms, the first known counts."""
    file = folder.journal if folder.journal.exists() else Path(":memory:")  # a session that touched nothing has none
    try:
        with folder.locked(), closing(UndoJournal(file)) as journal:
            known = [_known_form(journal, forms) for forms in paths]
            return _Restorer(folder, journal, dry_run).run(known, edits)
    except sqlite3.Error as error:
        raise InvalidError(f"cannot use {folder.journal}: {error}") from None


def _known_form(journal: UndoJournal, forms: Sequence[bytes]) -> bytes:
    for path in forms:
        folders = filter(None, map(journal.from_origin, ancestors(path)))
        moved_along = ((above.location or above.origin) + path[len(above.origin) :] for above in folders)
        if journal.covers(path) or any(map(os.path.lexists, moved_along)):
            return path
    raise InvalidError(f"the session destroyed and rewrote nothing at {_spelt(forms[0])}; --dry-run lists what it did")


def _not_asked_for(path: bytes, named: Sequence[bytes], edits: bool) -> list[Kind]:
    """`named` are the paths that the user gave which cover this one. An agent's state needs its folder named."""
    kinds: list[Kind] = [] if edits or path in named else ["edited"]
    state = AGENT_STATE.search(path)
    return kinds if state and any(len(each) > state.start() for each in named) else [*kinds, "agent_state"]


class _Restorer:
    def __init__(self, folder: SessionFolder, journal: UndoJournal, dry_run: bool) -> None:
        self._folder, self._journal, self._dry_run = folder, journal, dry_run
        self._damage = Damage(folder, journal)
        self._outcomes: dict[bytes, UndoResult] = {}
        self._displaced: dict[bytes, int | None] = {}
        """The user's files that were in another's place. They go back too, whether or not they were asked for."""
        self._made_folders: list[KeptFile] = []
        self._folder_times: dict[bytes, int | None] = {}
        self._first_names: dict[str, bytes] = {}
        self._cleared: set[bytes] = set()
        """In a dry run: where a folder would by now have taken the place of a link or a file."""
        self._moved_back: set[bytes] = set()
        """In a dry run: the origins of the folders that would by now be there again."""

    def run(self, paths: Sequence[bytes], edits: bool) -> list[UndoResult]:
        try:
            for entry, displaced in self._turns():
                named = [path for path in paths if entry.origin == path or is_under(entry.origin, path)]
                above = entry.is_folder and any(is_under(path, entry.origin) for path in paths)
                if displaced or named or above or not paths:
                    self._consider(entry, _not_asked_for(entry.origin, named, edits), displaced)
        finally:
            if not self._dry_run:
                self._finish_folders()
        return [self._outcomes[origin] for origin in sorted(self._outcomes)]

    def _turns(self) -> Iterator[tuple[KeptFile, bool]]:
        """Each entry, and whether it has had to give way to another."""
        for entry in self._in_order():
            yield entry, bool(self._displaced.pop(entry.origin, None))
        while self._displaced:  # those whose turn had passed
            yield self._journal.get(self._displaced.pop(min(self._displaced))), True

    def _in_order(self) -> Iterator[KeptFile]:
        """A deleted name of a file with several comes last, so that it can be linked to one that survived."""
        last = []
        for entry in self._journal.entries():
            if entry.links > 1 and entry.location is None and not entry.restored:
                last.append(entry)
            else:
                yield entry
        yield from last

    def _consider(self, entry: KeptFile, leave: Sequence[Kind], displaced: bool) -> None:
        path = self._damage.destination(entry)
        reported = self._damage.destination(entry, self._moved_back) if self._moved_back else path
        outcome = UndoResult(reported, entry.is_folder, None, "already_restored")
        if entry.copy and entry.links > 1 and entry.restored:
            self._first_names.setdefault(entry.copy, path)
        if not entry.restored:
            if (kind := self._damage.kind(entry)) is None:
                return
            status: Status = "skipped" if kind in leave and not displaced else "restored"
            outcome = replace(outcome, change=kind, status=status)
        database = self._database_of(entry)
        if outcome.status == "restored" and database == "skipped":
            outcome = replace(outcome, status="skipped")
        if outcome.status == "restored":
            copy = entry.copy and f"{self._folder.copies}/{entry.copy}"
            try:
                if database in ("conflict", "failed"):
                    raise _ConflictError("its database was not restored")
                outcome = replace(outcome, set_aside=self._put_back(entry, path, keep_edit=outcome.change in leave))
            except _ConflictError as error:
                outcome = replace(outcome, status="conflict", reason=str(error), copy=copy)
            except OSError as error:
                outcome = replace(outcome, status="failed", reason=error.strerror, copy=copy)
        self._outcomes[entry.origin] = outcome

    def _database_of(self, entry: KeptFile) -> Status | None:
        """What became of the database, if this is one's log. SQLite would replay an old log over newer data."""
        database, _, ending = entry.origin.rpartition(b"-")
        outcome = self._outcomes.get(database) if ending in (b"wal", b"shm", b"journal") else None
        return outcome.status if outcome else None

    def _put_back(self, entry: KeptFile, path: bytes, *, keep_edit: bool) -> bytes | None:
        """Return the new name of a folder of the session's that was in the way and is not empty.

        With `keep_edit`, a file that is moved back stays as the session edited it.
        """
        if entry.lost:
            raise OSError(errno.ENODATA, f"it was not kept: {entry.lost}")
        source = entry.location if entry.location != path else None
        if source and not self._damage.is_where_left(entry):
            if not entry.fingerprint:
                raise _ConflictError(f"the session moved it to {_spelt(source)}, where it has since changed or gone")
            source = None
        now = occupant_of(path)
        other = self._check_place(entry, path, now, moving=bool(source))
        if self._dry_run:
            self._rehearse(entry, path, now, other)
            if source and entry.is_folder:
                self._moved_back.add(entry.origin)
            return None
        with parent_of(path, create=True) as (folder, name), rebuild.writable(folder):
            self._note_folder(folder, path, entry)
            aside = self._make_way(entry, folder, path, now, other, moving=bool(source))
            if source:
                self._move_back(self._journal.get(entry.id), folder, path)
            if entry.is_folder and not source:
                self._make_folder(entry, folder, path)
            elif not (keep_edit and source and entry.fingerprint):
                if entry.fingerprint:
                    checked = now.status if now and not aside else None
                    self._make_file(entry, folder, path, status_of(name, folder) if source else checked)
                self._journal.put(replace(entry, location=None, restored=True))
            if aside and not other:
                try:
                    os.rmdir(aside, dir_fd=folder)
                except OSError:
                    return path.removesuffix(name) + aside
        return None

    def _check_place(self, entry: KeptFile, path: bytes, now: Occupant | None, *, moving: bool) -> KeptFile | None:
        """Raise unless `path` may be taken. Return the user's other file that the session moved there, if any."""
        if now is None:
            return None
        other = self._journal.at(path)
        if other and other.origin != entry.origin and self._damage.is_where_left(other):
            return other
        if not stat.S_ISDIR(now.status.st_mode):
            if now.fingerprint == entry.fingerprint or self._damage.is_the_sessions(path, now):
                return None
        elif (entry.is_folder and not moving) or (
            self._damage.is_the_sessions(path, now) and not self._holds_later_work(path)
        ):
            return None
        raise _ConflictError("it has changed since the session left it")

    def _holds_later_work(self, path: bytes) -> bool:
        return any(
            os.lstat(name, dir_fd=folder).st_mtime_ns > self._damage.ended_ns
            for _, _, names, folder in os.fwalk(path)
            for name in names
        )

    def _rehearse(self, entry: KeptFile, path: bytes, now: Occupant | None, other: KeptFile | None) -> None:
        if other and getattr(self._outcomes.get(other.origin), "status", "skipped") == "skipped":
            self._displaced[other.origin] = other.id
        if not self._cleared.isdisjoint(ancestors(path)):
            return
        with suppress(FileNotFoundError), parent_of(path) as (folder, _):
            if not rebuild.can_write(folder):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        if entry.is_folder and now and not stat.S_ISDIR(now.status.st_mode):
            self._cleared.add(path)

    def _make_way(
        self, entry: KeptFile, folder: int, path: bytes, now: Occupant | None, other: KeptFile | None, *, moving: bool
    ) -> bytes | None:
        """Free `path` unless a rename can replace what is there. Return the name that this was given instead."""
        name = os.path.basename(path)
        is_folder = now is not None and stat.S_ISDIR(now.status.st_mode)
        if other or (is_folder and (moving or not entry.is_folder)):
            aside = b"%s.haltline-%s" % (name[:200], secrets.token_hex(4).encode())
            with self._journal.transaction():
                self._journal.move(path, path.removesuffix(name) + aside)
                os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
            if other:
                self._displaced[other.origin] = other.id
            return aside
        if now and entry.is_folder and not is_folder:
            os.unlink(name, dir_fd=folder)
        return None

    def _move_back(self, entry: KeptFile, folder: int, path: bytes) -> None:
        assert entry.location
        with parent_of(entry.location) as (source_folder, source), self._journal.transaction():
            self._journal.move(entry.location, path)
            os.rename(source, os.path.basename(path), src_dir_fd=source_folder, dst_dir_fd=folder)

    def _make_folder(self, entry: KeptFile, folder: int, path: bytes) -> None:
        """Its mode comes last, since a read-only folder could not be filled."""
        name = os.path.basename(path)
        if status_of(name, folder) is None:
            os.mkdir(name, 0o700, dir_fd=folder)
            self._journal.note_change(path, fingerprint(name, folder))
            self._folder.note_remade(os.lstat(name, dir_fd=folder).st_ino, entry.inode_number)
            self._folder_times[path] = None
        self._made_folders.append(entry)

    def _make_file(self, entry: KeptFile, folder: int, path: bytes, replacing: os.stat_result | None) -> None:
        first = self._first_names.get(entry.copy or "")
        twin = occupant_of(first) if first else None
        link_to = first if twin and str(twin.status.st_mtime_ns) == entry.mtime else None
        name = os.path.basename(path)
        rebuild.make_file(entry, self._folder.copies, folder, name, replacing, link_to)
        self._folder.note_remade(os.lstat(name, dir_fd=folder).st_ino, entry.inode_number)
        if entry.copy and entry.links > 1:
            self._first_names.setdefault(entry.copy, path)

    def _note_folder(self, folder: int, path: bytes, entry: KeptFile) -> None:
        """A folder that nobody has changed since the session gets its old time back."""
        if (parent := os.path.dirname(path)) not in self._folder_times:
            untouched = os.fstat(folder).st_mtime_ns <= self._damage.ended_ns
            self._folder_times[parent] = self._journal.folder_time(os.path.dirname(entry.origin)) if untouched else None

    def _finish_folders(self) -> None:
        for path, mtime_ns in self._folder_times.items():
            if mtime_ns is not None:
                with suppress(OSError), parent_of(path) as (folder, name):
                    if stat.S_ISDIR((status := os.lstat(name, dir_fd=folder)).st_mode):
                        os.utime(name, ns=(status.st_atime_ns, mtime_ns), dir_fd=folder, follow_symlinks=False)
        for entry in reversed(self._made_folders):
            path = self._damage.destination(entry)
            mtime = str(self._journal.folder_time(entry.origin) or entry.mtime)
            try:
                with parent_of(path) as (folder, name):
                    if self._journal.change(path) == fingerprint(name, folder):  # else somebody made it again
                        rebuild.set_metadata(replace(entry, mtime=mtime), folder, name)
            except OSError as error:
                outcome = self._outcomes[entry.origin]
                self._outcomes[entry.origin] = replace(outcome, status="failed", reason=error.strerror)
            else:
                self._journal.put(replace(entry, restored=True))


def _spelt(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
