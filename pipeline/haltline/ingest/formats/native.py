"""Our own events."""

from typing import Any

from haltline.ingest.formats.base import Format
from haltline.ingest.framing import strictly
from haltline.model.errors import InvalidError
from haltline.model.events import EVENT_TYPES, Event

_TYPES = (*EVENT_TYPES, "session.start")


class Native(Format):
    name = "haltline"
    names_sessions = True

    @classmethod
    def recognises(cls, record: Any) -> bool:
        return isinstance(record, dict) and record.get("type") in _TYPES and "session_id" in record

    def convert(self, record: Any) -> list[Event]:
        if type(record) is dict:
            return [record]
        refusal = strictly(record)
        raise refusal if isinstance(refusal, InvalidError) else InvalidError("an event must be a JSON object")
