"""What the commands that start a local system share."""

import sys
from contextlib import suppress

from haltline_api.cli.output import complain

# -P: the current folder may be an agent's, so import nothing from it.
HALTLINE = [sys.executable, "-P", "-m", "haltline_api"]


def report(line: str) -> None:
    """A closed terminal or pipe must not stop the supervisor."""
    with suppress(OSError):
        complain(line)
