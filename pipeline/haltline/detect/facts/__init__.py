"""Works out what happened in a session, as flat views that rules match."""

from haltline.detect.facts.fields import FIELDS, SOURCES, Field
from haltline.detect.facts.files import observe_ordinary
from haltline.detect.facts.session import Facts
from haltline.detect.facts.state import THRESHOLDS
from haltline.detect.facts.views import EVIDENCE
from haltline.detect.facts.wants import EVENTFUL, Wants

__all__ = ["EVENTFUL", "EVIDENCE", "FIELDS", "SOURCES", "THRESHOLDS", "Facts", "Field", "Wants", "observe_ordinary"]
