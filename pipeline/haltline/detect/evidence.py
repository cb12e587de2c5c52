"""The ids of the events behind a finding."""

from collections.abc import Iterable

_MAX_IDS = 100
_MAX_BYTES = 3800
_FIRST = 10


def bounded(ids: Iterable[str]) -> list[str]:
    """Each id once, in order. Of too many, the first few and the latest: how it began and what made it fire."""
    kept = list(dict.fromkeys(ids))
    if len(kept) > _MAX_IDS:
        del kept[_FIRST : _FIRST - _MAX_IDS]
    excess = len("".join(kept).encode()) - _MAX_BYTES
    while excess > 0 and len(kept) > 1:
        excess -= len(kept.pop(min(_FIRST, len(kept) - 2)).encode())
    return kept
