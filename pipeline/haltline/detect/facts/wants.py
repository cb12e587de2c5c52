"""Which views the rules could match. The rest need not be built: a session's state is kept up all the same."""

from typing import NamedTuple

EVENTFUL = frozenset({"destroyed", "rewritten", "sensitive", "moved_from", "controls_hooks", "disables_hooks"})
"""The fields of a `file_access` view that an ordinary read, write or creation lacks."""


class Wants(NamedTuple):
    ordinary_files: bool = True
    """`file_access` views with none of `EVENTFUL`."""
    created_files: bool = True
    """`file_event` views."""
    processes: bool = True
    """`process_creation` views."""


EVERYTHING = Wants()
