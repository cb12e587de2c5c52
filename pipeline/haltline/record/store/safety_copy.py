"""Hard links to the embedded engine's files, as they were when it was last known that every write had succeeded.

chDB drops the error of a failed write. On a full disk a merge can thus make a part with empty files, and then delete
the parts that it was made from. The links keep those, and cost no room while the engine has them too.

The engine never changes a part or a table's definition in place: it renames a finished one into its folder. So what
those folders hold at one moment is a state that a crash could have left, and the engine can start from it. A mixture
of two moments is not, so the copy is only what its manifest lists, and one rename replaces that.
"""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson
import structlog

from haltline.model.errors import InvalidError
from haltline.record.folders import delete, replace_file, sync

log = structlog.get_logger()

_Listing = dict[str, int]
"""The inode at each path within the engine's folder. A name can be taken over, by a part too."""


class _Kept(NamedTuple):
    slot: str
    """Its name in the copy."""
    files: int


class SafetyCopy:
    """Not for several threads at once. Any step may be cut off by a crash or a power cut."""

    def __init__(self, live: Path) -> None:
        self._live, self._copy = live, live / "safety"
        self._manifest = self._copy / "manifest.json"
        # Overwritten when a copy is given up. A stale copy, as rsync leaves without --delete, then no longer matches.
        self._stamp = live / "safety.id"
        self._listing: _Listing = {}
        self._kept: dict[str, _Kept] = {}

    def begin(self) -> None:
        """Call before the engine starts, and after `end`."""
        self._copy.mkdir(parents=True)
        self._restamp()
        self.advance(lambda: None)
        sync(self._live)

    def advance(self, vouch: Callable[[], None]) -> None:
        """Catch up with the engine. `vouch` must raise, unless every write so far has succeeded."""
        listing, kept = self._link_news()
        vouch()
        if listing == self._listing and self._manifest.exists():
            return
        sync(self._copy)
        entries = {name: tuple(each) for name, each in kept.items()}
        replace_file(self._manifest, orjson.dumps({"id": self._stamp.read_text(), "entries": entries}))
        sync(self._copy)
        self._listing, self._kept = listing, kept
        for name in set(os.listdir(self._copy)) - {self._manifest.name, *(each.slot for each in kept.values())}:
            delete(self._copy / name)

    def end(self) -> None:
        """Call while no engine runs. It undoes what came after the last `advance`, also of a process that crashed."""
        if not self._copy.exists():
            return
        if self._manifest.exists():
            self._go_back(self._read_manifest())
            self._manifest.unlink()
        sync(self._copy)
        shutil.rmtree(self._copy)
        self._listing, self._kept = {}, {}
        self._restamp()

    def _link_news(self) -> tuple[_Listing, dict[str, _Kept]]:
        listing = _settled_listing(self._live)
        while True:
            same = {name: self._kept[name] for name, inode in listing.items() if self._listing.get(name) == inode}
            try:
                return listing, same | self._link((name, self._live / name) for name in listing.keys() - same.keys())
            except FileNotFoundError:  # a merge has replaced one of them meanwhile
                before, listing = listing, _settled_listing(self._live)
                if listing == before:
                    raise

    def _link(self, sources: Iterable[tuple[str, Path]]) -> dict[str, _Kept]:
        linked: dict[str, _Kept] = {}
        folders: list[Path] = []
        for name, source in sources:
            slot = secrets.token_hex(8)
            linked[name] = _Kept(slot, _link_all(source, self._copy / slot, folders))
        sync(*folders)
        return linked

    def _read_manifest(self) -> dict[str, _Kept]:
        """Going back deletes what the copy lacks, so the copy must be whole, and must be this folder's."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            manifest = orjson.loads(self._manifest.read_bytes())
            kept = {name: _Kept(*each) for name, each in manifest["entries"].items()}
            whole = all(len(_inodes(self._copy / each.slot)) == each.files for each in kept.values())
            inside = all(_is_entry(name) and each.slot.isalnum() for name, each in kept.items())
            if whole and inside and manifest["id"] == self._stamp.read_text():
                return kept
        raise InvalidError(
            f"{self._copy} is incomplete, or is left over from an older copy of this folder. Nothing was changed. "
            "Copy the folder again, whole and to an empty place; or move that one folder away, to take the store "
            "as it is, and run `haltline verify --live`."
        )

    def _go_back(self, kept: dict[str, _Kept]) -> None:
        """Cut off, it leaves the engine's folders in pieces, and is done again before the engine starts."""
        slots = {name: self._copy / each.slot for name, each in kept.items()}
        changed, removed = set(), 0
        for name in _listing(self._live):  # first, for the room
            if name in slots and _inodes(slots[name]) == _inodes(self._live / name):
                del slots[name]
            else:
                delete(self._live / name)
                changed.add((self._live / name).parent)
                removed += 1
        folders: list[Path] = []
        for name, slot in slots.items():
            (self._live / name).parent.mkdir(parents=True, exist_ok=True)
            _link_all(slot, self._live / name, folders)
            changed.update(self._live / parent for parent in Path(name).parents)
        sync(*folders, *changed)
        if changed:
            log.info("the store went back to its safety copy", removed=removed, put_back=len(slots))

    def _restamp(self) -> None:
        with open(os.open(self._stamp, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:  # in place: it takes no room
            file.write(secrets.token_hex(16).encode())
            file.flush()
            os.fsync(file.fileno())


def _listing(live: Path) -> _Listing:
    """The definitions of databases and tables, and what is in each table's folder. The engine makes the rest anew."""
    listing = {}
    tables = [f"store/{group}/{name}" for group in _names(live / "store") for name in _names(live / "store" / group)]
    for within in ("metadata", *tables):
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(live / within) as entries:
            for entry in entries:
                if entry.name != "detached" and not entry.is_symlink():
                    listing[f"{within}/{entry.name}"] = entry.inode()
    return listing


def _names(folder: Path) -> list[str]:
    """Unlike `glob`, this never takes a folder that cannot be read for an empty one."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _settled_listing(live: Path) -> _Listing:
    """Less what is half written or half deleted. Read until it stands still: one pass can miss what is renamed."""
    before = None
    while (listing := {name: inode for name, inode in _listing(live).items() if not _is_passing(name)}) != before:
        before = listing
    return listing


def _is_passing(name: str) -> bool:
    return "/tmp" in name or "/delete_tmp_" in name or name.endswith(".tmp")


def _is_entry(name: str) -> bool:
    """A manifest can come from a backup, and must not lead out of the engine's folder."""
    steps = name.split("/")
    return (steps[0], len(steps)) in (("metadata", 2), ("store", 4)) and not {"", ".", ".."} & set(steps)


def _inodes(path: Path) -> dict[str, int]:
    """Of the files at or under `path`."""
    if not path.is_dir():
        return {"": path.stat().st_ino}
    inodes: dict[str, int] = {}
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_dir():
                inodes |= {f"{entry.name}/{name}": inode for name, inode in _inodes(path / entry.name).items()}
            else:
                inodes[entry.name] = entry.inode()
    return inodes


def _link_all(source: Path, target: Path, folders: list[Path]) -> int:
    """Return the number of files, and add the folders made to `folders`."""
    if not source.is_dir():
        os.link(source, target)
        return 1
    target.mkdir()
    folders.append(target)
    files = sum(_link_all(source / name, target / name, folders) for name in os.listdir(source))
    source.stat()  # the engine renames a part before it deletes its files, so one that is still here was whole
    return files
