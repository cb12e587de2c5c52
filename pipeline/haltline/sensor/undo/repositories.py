"""What a git repository says about its files. Git itself is not run, because the command can change what git runs."""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_MAX_BYTES = 2**16


def root_of(folder: Path) -> Path | None:
    return next((above for above in (folder, *folder.parents) if os.path.lexists(above / ".git")), None)


def git_folder_of(root: Path) -> Path:
    """A worktree or a submodule has a `.git` file, which names a folder inside the main repository's `.git`."""
    named = Path(os.path.realpath(root / _read(root / ".git").removeprefix("gitdir:").strip()))
    return next((above for above in named.parents if above.name == ".git"), root / ".git")


def is_ignored(path: Path, root: Path, *, is_folder: bool) -> bool:
    for folder in path.parents:
        name = str(path.relative_to(folder)) + "/" * is_folder
        if (patterns := _patterns(folder)) and (ignored := patterns.check_file(name).include) is not None:
            return ignored
        if folder == root:
            break
    return False


@lru_cache(maxsize=1024)
def _patterns(folder: Path) -> "GitIgnoreSpec | None":
    if lines := _read(folder / ".gitignore").splitlines():
        from pathspec import GitIgnoreSpec  # slow to load, and most sessions never ask

        with suppress(ValueError):
            return GitIgnoreSpec.from_lines(lines)
    return None


def _read(file: Path) -> str:
    with suppress(OSError):
        if file.is_file():
            with file.open(encoding="utf-8-sig", errors="surrogateescape") as text:
                return text.read(_MAX_BYTES).replace("\0", "")
    return ""
