"""Telling build output from the user's files that are only named like it, such as `src/cache/lru.py` or `ship.obj`.

The rules go by the name alone, so that a clean-up is never killed. For undo, a wrong guess would lose the file.
"""

import os
import stat
import time
from pathlib import Path

from haltline.detect.analysis import SessionPaths
from haltline.sensor.undo.repositories import is_ignored, root_of
from haltline.sensor.undo.tracker import Place, path_of


class BuildOutput:
    def __init__(self, workspace: Path, home: Path) -> None:
        self._paths = SessionPaths.of(str(home), str(workspace))
        self._workspace, self._root = workspace, root_of(workspace)
        self._started_ns = time.time_ns()
        self._holds_users_files: set[Path] = set()

    def is_mistaken(self, place: Place) -> bool:
        """Whether a file that the rules call replaceable must be kept all the same."""
        if place.status is None:
            return False
        is_folder, is_new = stat.S_ISDIR(place.status.st_mode), place.status.st_mtime_ns > self._started_ns
        if is_new and not (is_folder and self._holds_users_files):
            return False
        path = Path(os.fsdecode(path_of(place)))
        if is_new:  # emptying a folder has changed its time
            return path in self._holds_users_files
        if not self._paths.guessed(str(path)) or self._is_output(path, is_folder):
            return False
        if path.parent not in self._holds_users_files:
            self._holds_users_files.update(path.parents)
        return True

    def _is_output(self, path: Path, is_folder: bool) -> bool:
        """It is if git ignores it. Without a repository, only a folder at the top of the workspace is."""
        inside = self._paths.place(str(path)) == "workspace"
        if root := (inside and self._root) or root_of(path.parent):
            return ".git" not in path.parts and is_ignored(path, root, is_folder=is_folder)
        return inside and self._paths.replaceable(str(Path(*path.parts[: len(self._workspace.parts) + 1])))
