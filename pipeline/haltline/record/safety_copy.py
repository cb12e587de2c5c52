"""Hard links to the embedded engine's files, as they were when it was last known that every write had succeeded.

chDB drops the error of a failed write. On a full disk a merge can thus make a part with empty files, and then delete
the parts that it was made from. The links keep those, and cost no room while the engine has them too.

The engine never changes a part or a table's definition in place: it renames a finished one into its folder. So a copy
of those folders is a state that a crash could have left, and the engine starts from it as it does after a crash.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from haltline.record.folders import sync

_Listing = dict[str, int]
"""Paths within a tree. A file has its inode, since another may take its name. A part's name is never used again."""
_PART = 0
_NOTICE = "README"
"""Also the sign that the copy is whole. Going back to one that somebody has emptied would delete every record."""
_NOTICE_TEXT = "Hard links that haltline recovers its store from. Deleting them frees little, and can lose records.\n"


class SafetyCopy:
    """Not for several threads at once. Any step may be cut off by a crash or a power cut."""

    def __init__(self, store: Path) -> None:
        self._live, self._copy, self._scratch = store / "clickhouse", store / "safety", store / "safety.tmp"

    def exists(self) -> bool:
        return _NOTICE in _names(self._copy)

    def begin(self) -> None:
        """Call before the engine starts. A copy that is already there was left by a crash, and is gone back to."""
        self._clear_scratch()
        if self.exists():
            self._go_back()
        else:
            with suppress(FileNotFoundError):
                self._copy.rename(self._scratch / "emptied")
            draft = self._scratch / "first"
            draft.mkdir()
            (draft / _NOTICE).write_text(_NOTICE_TEXT)
            self._place(self._link(self._live, _settled_listing(self._live)), draft)
            sync(draft)
            draft.rename(self._copy)
            sync(self._copy.parent)

    def advance(self, vouch: Callable[[], None]) -> None:
        """Catch up with the running engine. `vouch` must raise, unless every write so far has succeeded."""
        if not self.exists():
            raise FileNotFoundError(f"{self._copy} was deleted or emptied")
        held = _listing(self._copy)
        while (listing := _settled_listing(self._live)) != held:
            self._clear_scratch()
            try:
                linked = self._link(self._live, _lacking(held, listing))
            except FileNotFoundError:
                if _settled_listing(self._live) == listing:
                    raise
                continue  # a merge has replaced one of them meanwhile
            vouch()
            self._place(linked, self._copy)
            self._remove(self._copy, held.keys() - listing.keys())
            return

    def end(self) -> None:
        """Call once the engine has stopped. What it wrote since the last `advance` is undone: nobody checked it."""
        if not self.exists():
            return
        self._clear_scratch()
        self._go_back()
        self._copy.rename(self._scratch / "last")
        sync(self._copy.parent)
        shutil.rmtree(self._scratch)

    def _go_back(self) -> None:
        held, listing = _listing(self._copy), _listing(self._live)
        self._remove(self._live, listing.keys() - held.keys())  # first, for the room
        self._place(self._link(self._copy, _lacking(listing, held)), self._live)

    def _link(self, tree: Path, entries: _Listing) -> dict[str, Path]:
        """Make a copy of each entry in the scratch folder, and say where."""
        linked = {name: self._scratch / str(number) for number, name in enumerate(entries)}
        folders: list[Path] = []
        for name, place in linked.items():
            _link_all(tree / name, place, folders)
        sync(*folders)
        return linked

    def _place(self, linked: dict[str, Path], tree: Path) -> None:
        for name, place in linked.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            place.replace(tree / name)
        sync(*{tree / folder for name in linked for folder in Path(name).parents})

    def _remove(self, tree: Path, names: set[str]) -> None:
        if names:
            for number, name in enumerate(names):  # moved out whole, so that no half of a part stays under its name
                (tree / name).rename(self._scratch / f"removed-{number}")
            sync(*{(tree / name).parent for name in names})
            self._clear_scratch()

    def _clear_scratch(self) -> None:
        self._scratch.mkdir(exist_ok=True)
        for entry in self._scratch.iterdir():
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()


def _listing(tree: Path) -> _Listing:
    """The definitions of databases and tables, and what is in each table's folder. The engine makes the rest anew."""
    listing = {}
    tables = [f"store/{group}/{name}" for group in _names(tree / "store") for name in _names(tree / "store" / group)]
    for within in ("metadata", *tables):
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(tree / within) as entries:
            for entry in entries:
                if entry.name != "detached" and not entry.is_symlink():
                    listing[f"{within}/{entry.name}"] = _PART if entry.is_dir() else entry.inode()
    return listing


def _names(folder: Path) -> list[str]:
    """Unlike `glob`, this never takes a folder that cannot be read for an empty one."""
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _settled_listing(tree: Path) -> _Listing:
    """Less what is half written or half deleted. Read until it stands still: one pass can miss what is renamed."""
    before = None
    while (listing := {name: mark for name, mark in _listing(tree).items() if not _is_passing(name)}) != before:
        before = listing
    return listing


def _is_passing(name: str) -> bool:
    return "/tmp" in name or "/delete_tmp_" in name or name.endswith(".tmp")


def _lacking(listing: _Listing, wanted: _Listing) -> _Listing:
    return {name: mark for name, mark in wanted.items() if listing.get(name) != mark}


def _link_all(source: Path, target: Path, folders: list[Path]) -> None:
    if source.is_dir():
        target.mkdir()
        folders.append(target)
        for name in os.listdir(source):
            _link_all(source / name, target / name, folders)
        source.stat()  # the engine renames a part before it deletes its files, so one that is still here was whole
    else:
        os.link(source, target)
