"""What a machine that keeps files for `haltline undo` tells the server. It names no file and holds no contents."""

from typing import Annotated

from pydantic import Field

from haltline.model.base import Strict
from haltline.model.events import Count, Name
from haltline.model.times import Instant

MAX_SESSIONS = 1000


class UndoReport(Strict):
    id: Annotated[str, Field(pattern=r"^undo-[0-9a-f]{16}$")]
    time: Instant
    restored: Count
    not_restored: Count
    edits: bool
    """Whether edits inside the workspace were asked for."""
    partial: bool
    """Whether only some paths were asked for."""


class KeptSession(Strict):
    id: Name
    uid: Name | None = None
    undos: list[UndoReport] = []


class KeptSessions(Strict):
    sessions: Annotated[list[KeptSession], Field(max_length=MAX_SESSIONS)]
