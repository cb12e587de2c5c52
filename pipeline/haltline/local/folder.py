"""The data folder: who is using it, and whether we can read it."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from haltline.model.errors import InvalidError
from haltline.record.store.schema import refuse_newer

BROKER = "kafka"
BROKER_DATA = "kafka/data"
STORE_FORMAT = "store/FORMAT"

_TIMEOUT_SECONDS = 1


@contextmanager
def claim(folder: Path, advice: str) -> Iterator[None]:
    """Be the only one to use a folder that exists.

    The lock is on the folder itself, so taking it writes nothing, and the kernel frees it however we end.
    """
    with ExitStack() as stack:
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            # A restore may have put another folder in its place while we waited.
            ours = _lock(descriptor) and os.path.samestat(os.fstat(descriptor), folder.stat())
        except OSError as error:
            raise unusable(folder, error) from None
        if not ours:
            raise InvalidError(f"the data folder {folder} is in use by another haltline. {advice}")
        yield


def unusable(folder: Path, error: OSError) -> InvalidError:
    cause = "it is not a folder" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
    return InvalidError(f"cannot use {folder} as the data folder: {cause}")


def store_format(folder: Path) -> int | None:
    """The embedded store's format version, if there is one. Raises `InvalidError` if it is newer than ours."""
    file = folder / STORE_FORMAT
    try:
        version = int(file.read_bytes())
    except (OSError, ValueError):
        return None
    refuse_newer(version, f"the store in {file.parent}")
    return version


def _lock(descriptor: int) -> bool:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            return True
    return False
