"""File operations that `pathlib` lacks: syncing a folder, deleting a tree, and replacing a file atomically."""

import os
import shutil
import tempfile
from pathlib import Path


def sync(*folders: Path) -> None:
    """Make the names in each survive a power cut."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def delete(path: Path) -> None:
    """A file, a link or a whole folder."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def replace_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step, with a file that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
