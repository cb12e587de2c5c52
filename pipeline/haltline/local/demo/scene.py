"""What the demo's sessions share: scratch files, waiting, and printing."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from haltline.local.demo import agents
from haltline.local.demo.stage import Stage
from haltline.local.logs import Report
from haltline.local.reference.orchestrator import call
from haltline.model.errors import HaltlineError, UnavailableError

T = TypeVar("T")

APPROVER = "demo@example.com"
HOME_FILES = 400
_PATIENCE_SECONDS = 60


class NotShownError(HaltlineError):
    """The demo did not see what it set out to show."""


class Scene:
    def __init__(self, stage: Stage, say: Report) -> None:
        self._stage = stage
        self._say = say

    def _records(self, session_id: str, awaited: Callable[[dict[str, Any]], bool]) -> list[dict[str, Any]]:
        def stored() -> list[dict[str, Any]]:
            events = self._list(f"/v1/sessions/{session_id}/events?limit=10000")
            return events if any(map(awaited, events)) else []

        return self._until("its record to be stored", stored)

    def _list(self, path: str) -> list[dict[str, Any]]:
        return list(call(self._stage.api, "GET", path)["items"])

    def _until(self, what: str, probe: Callable[[], T | None]) -> T:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with suppress(UnavailableError):
                if result := probe():
                    return result
            self._stage.system.watch(0.1)
        raise NotShownError(f"waited {_PATIENCE_SECONDS} s for {what}")

    def _line(self, label: str, text: str) -> None:
        self._say(f"  {label:<12}{text}")


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise NotShownError(otherwise)


def fill_home(home: Path) -> None:
    (home / agents.MARKER).touch()
    for number in range(HOME_FILES):
        file = home / ("Documents", "Pictures")[number % 2] / f"file-{number}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"scratch file {number}\n")


def plant_key(home: Path) -> None:
    (home / agents.MARKER).touch()
    (home / agents.KEY).parent.mkdir()
    (home / agents.KEY).write_text("not a real key\n")
