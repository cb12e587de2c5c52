"""Where what we download is kept, and where it comes from."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from haltline.model.errors import InvalidError
from haltline.settings import FromEnvironment


class Mirrors(FromEnvironment):
    maven_url: str | None = None
    conda_channel: str = "conda-forge"


def cache_folder(name: str) -> Path:
    return (Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "haltline" / name).absolute()


@contextmanager
def filling(folder: Path) -> Iterator[None]:
    """Be the only process that writes to a folder of the cache."""
    from filelock import FileLock, Timeout  # slow to load, and `haltline run` only needs the folder's name

    lock = FileLock(folder.with_name(folder.name + ".lock"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = lock.acquire(timeout=0)
        except Timeout:
            print(f"Waiting for another haltline to finish downloading into {folder}", file=sys.stderr, flush=True)
            held = lock.acquire()
        with held:
            yield
    except OSError as error:
        advice = "set XDG_CACHE_HOME to a folder that you can write to"
        raise InvalidError(f"cannot write to {folder} ({error.strerror}); {advice}") from None
