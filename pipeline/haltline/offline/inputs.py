"""The events of several files and folders, in the order in which they are judged."""

import heapq
import os
import select
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple, cast

from haltline.ingest.chunks import UnreadableError, read_chunks
from haltline.ingest.opencode_database import calls_in_database, is_opencode_database
from haltline.ingest.reading import Reading
from haltline.model.errors import InvalidError
from haltline.model.events import Event
from haltline.model.times import time_or

_MAX_OPEN_FILES = 128
_PAUSE_MS = 50


class Input(NamedTuple):
    file: str
    line: int
    event: Event | InvalidError


class Inputs:
    def __init__(self, paths: Sequence[Path], format_name: str, on_pause: Callable[[], None] = lambda: None) -> None:
        """`on_pause` is called before waiting for a pipe that has nothing more for now."""
        self._paths, self._format_name, self._on_pause = paths, format_name, on_pause
        self.formats: Counter[str] = Counter()
        """How many files of each were read."""
        self.skipped_records = 0
        self.skipped_files = 0
        """Files in a folder that are in no format we read."""

    def __iter__(self) -> Iterator[Input]:
        """Files that name their sessions come as given. Sensors' logs follow, merged by time.

        So a session is known before its sensors are heard, and a lookup in one log precedes its connection in another.
        """
        sensor_logs: list[Iterator[Input]] = []
        for given in self._paths:
            in_folder, read_before = given.is_dir(), self.formats.total()
            for path in _files_under(given) if in_folder else [given]:
                if isinstance(path, OSError):
                    yield Input(path.filename, 0, InvalidError(path.strerror))
                    continue
                name = "standard input" if str(path) == "-" else str(path)
                # In a folder, the format that was asked for picks the files.
                reading = Reading(self._chunks(path), self._format_name)
                if in_folder and not reading.recognised and not reading.unreadable:
                    self.skipped_files += 1
                    continue
                if reading.format:
                    self.formats[reading.format.name] += 1
                if reading.format is None or reading.format.names_sessions:
                    yield from self._inputs(name, reading)
                    continue
                sensor_logs.append(self._inputs(name, reading))
                if len(sensor_logs) == _MAX_OPEN_FILES:
                    yield from _by_time(sensor_logs)
                    sensor_logs = []
            if in_folder and self.formats.total() == read_before:
                yield Input(str(given), 0, InvalidError("holds no file in a format that can be scanned"))
        yield from _by_time(sensor_logs)

    def _inputs(self, name: str, reading: Reading) -> Iterator[Input]:
        for line, event in reading:
            yield Input(name, line, event)
        self.skipped_records += reading.skipped

    def _chunks(self, path: Path) -> Iterator[bytes]:
        if str(path) != "-" and os.path.isfile(path) and is_opencode_database(path):
            yield b'{"info": {"id": "opencode"}, "messages": []}\n'  # which names the format, even with no calls
            yield from (line for _, line in calls_in_database(path))
            return
        for chunk, stream in _read(path):
            yield chunk
            if _is_pausing(stream):
                self._on_pause()


def _files_under(folder: Path) -> Iterator[Path | OSError]:
    errors: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=errors.append):
        folders[:] = sorted(name for name in folders if name != ".git")
        yield from (path for name in sorted(files) if (path := Path(parent, name)).is_file())
    yield from errors


def _read(path: Path) -> Iterator[tuple[bytes, BufferedIOBase]]:
    try:
        with nullcontext(cast(BufferedIOBase, sys.stdin.buffer)) if str(path) == "-" else path.open("rb") as stream:
            for chunk in read_chunks(stream):
                yield chunk, stream
    except OSError as error:
        raise UnreadableError(error.strerror) from None


def _is_pausing(stream: BufferedIOBase) -> bool:
    if stream.seekable():
        return False
    readable = select.poll()
    readable.register(stream, select.POLLIN)
    return not readable.poll(_PAUSE_MS)


def _by_time(logs: list[Iterator[Input]]) -> Iterator[Input]:
    return logs[0] if len(logs) == 1 else heapq.merge(*logs, key=_time)


def _time(item: Input) -> int:
    return time_or(item.event.get("time"), 0) if isinstance(item.event, dict) else 0
