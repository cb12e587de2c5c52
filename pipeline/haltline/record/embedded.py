"""ClickHouse inside the recorder's process. chDB allows one such store in a process, and one process on a store."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import clickhouse_connect
from clickhouse_connect.driver.client import Client
from filelock import FileLock, Timeout

from haltline.model.errors import InvalidError, UnavailableError
from haltline.record.database import DEFAULT_NAME, Connection, Lane
from haltline.record.safety_copy import SafetyCopy
from haltline.record.schema import format_version, refuse_newer

_CONFIG = """<clickhouse>
    <timezone>UTC</timezone>
    <users_config>{users}</users_config>
    <max_server_memory_usage>{memory}</max_server_memory_usage>
    <mark_cache_size>33554432</mark_cache_size>
    <index_mark_cache_size>16777216</index_mark_cache_size>
    <uncompressed_cache_size>0</uncompressed_cache_size>
    <query_condition_cache_size>8388608</query_condition_cache_size>
    <background_pool_size>2</background_pool_size>
    <background_schedule_pool_size>4</background_schedule_pool_size>
    <max_thread_pool_free_size>16</max_thread_pool_free_size>
    <max_partition_size_to_drop>0</max_partition_size_to_drop>
    <merge_tree>
        <number_of_free_entries_in_pool_to_execute_mutation>1</number_of_free_entries_in_pool_to_execute_mutation>
        <number_of_free_entries_in_pool_to_lower_max_size_of_merge>1</number_of_free_entries_in_pool_to_lower_max_size_of_merge>
        <number_of_free_entries_in_pool_to_execute_optimize_entire_partition>1</number_of_free_entries_in_pool_to_execute_optimize_entire_partition>
    </merge_tree>
</clickhouse>
"""
# A second line behind the check of analysts' SQL: with these grants, no table function can open a file or a URL.
_USERS = f"""<clickhouse>
    <profiles><default/></profiles>
    <users><default>
        <password/>
        <grants>
            <query>GRANT ALL ON {DEFAULT_NAME}.*</query>
            <query>GRANT SELECT ON system.*</query>
        </grants>
    </default></users>
</clickhouse>
"""
_FAILED_WRITES = (
    "SELECT value FROM system.events WHERE event = 'WriteBufferFromFileDescriptorWriteFailed' "
    "SETTINGS system_events_show_zero_values = 1"
)
_TRIAL_BYTES = 8 * 2**20


class EmbeddedStore(Connection):
    """A write returns only once it is in the safety copy. After a failed write, only a new process can write again."""

    def __init__(self, folder: Path, connect: Callable[[dict[str, Any], int], Client]) -> None:
        super().__init__(DEFAULT_NAME, "the embedded store", connect)
        self.damage: str | None = None
        """Why what the engine has written cannot be trusted."""
        self._folder = folder
        self._copy = SafetyCopy(folder)
        self._copying, self._closed = threading.Lock(), False
        self._copy.begin()

    async def fetch(self, sql: str, lane: Lane) -> bytes:
        try:
            return await super().fetch(sql, lane)
        except UnavailableError:
            self._refuse_if_damaged()  # the likelier cause, and the clearer one
            raise

    async def execute(self, sql: str) -> None:
        self._refuse_if_damaged()
        await super().execute(sql)
        await self.secure()

    async def insert(self, table: str, types: dict[str, str], columns: Sequence[Sequence[Any]]) -> None:
        self._refuse_if_damaged()
        await super().insert(table, types, columns)
        await self.secure()

    async def secure(self) -> None:
        await self._run("write", self._advance)

    def has_room(self) -> bool:
        """Found out by writing, since a quota or a failing disk does not show in the free space."""
        try:
            with tempfile.TemporaryFile(dir=self._folder) as trial:
                trial.write(os.urandom(_TRIAL_BYTES))
                trial.flush()
                os.fsync(trial.fileno())
        except OSError:
            return False
        return True

    def close(self) -> None:
        with self._copying:
            self._closed = True
        super().close()
        if not (self._folder / "clickhouse" / "status").exists():  # or else the engine has not stopped
            with suppress(OSError):  # the next start does it
                self._copy.end()

    def _advance(self, client: Client) -> None:
        def vouch() -> None:
            if int(client.raw_query(_FAILED_WRITES, fmt="TabSeparated")):
                raise OSError("a write failed, most likely because the disk is full")

        with self._copying:
            if self._closed:
                raise UnavailableError(f"{self.label} is closed")
            if not self.damage:
                try:
                    self._copy.advance(vouch)
                except OSError as error:
                    self.damage = f"{error}; it goes back to its last sound state once {self._folder} takes writes"
            self._refuse_if_damaged()

    def _refuse_if_damaged(self) -> None:
        if self.damage:
            raise UnavailableError(f"cannot use {self.label}: {self.damage}") from None


@contextmanager
def open_embedded(folder: Path, memory_mb: int) -> Iterator[EmbeddedStore]:
    folder = folder.resolve()
    if "?" in str(folder):
        raise InvalidError(f'the embedded store cannot be kept in a path with a "?": {folder}')
    _check_format(folder / "FORMAT", f"the store in {folder}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with _lock(folder), _scratch(folder / "tmp"):
        (folder / "FORMAT.new").write_text(f"{format_version()}\n")
        (folder / "FORMAT.new").replace(folder / "FORMAT")
        config = folder / "config.xml"  # always named, or chDB would load the working folder's
        config.write_text(_CONFIG.format(memory=memory_mb * 2**20, users=escape(str(folder / "users.xml"))))
        (folder / "users.xml").write_text(_USERS)
        starting = threading.Lock()

        def connect(settings: dict[str, Any], _patience: int) -> Client:
            place: dict[str, Any] = {"path": str(folder / "clickhouse"), "chdb_options": {"config-file": str(config)}}
            with starting:
                return clickhouse_connect.get_client(interface="chdb", settings=settings, **place)

        db = EmbeddedStore(folder, connect)
        try:
            yield db
        finally:
            db.close()


def recover(folder: Path) -> None:
    """After a crash, make `clickhouse/` whole by itself, so that it can be copied without the safety copy."""
    copy = SafetyCopy(folder)
    if copy.exists():
        with _lock(folder):
            copy.end()


def _lock(folder: Path) -> AbstractContextManager[object]:
    try:
        return FileLock(folder / "lock").acquire(timeout=5)
    except Timeout:
        raise InvalidError(
            f"the store in {folder} is in use by another recorder; several need HALTLINE_CLICKHOUSE_URL"
        ) from None


def _check_format(file: Path, label: str) -> None:
    """Checked before the engine starts, because starting it already writes to the folder."""
    if file.exists():
        text = file.read_text(errors="replace").strip()
        if not text.isdecimal():
            raise InvalidError(f"{file} should hold the store's format version, a whole number")
        refuse_newer(int(text), label)


@contextmanager
def _scratch(folder: Path) -> Iterator[None]:
    """Inserts pass through temporary files, which must stay in the data folder and not outlive a crash."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    before = tempfile.gettempdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    try:
        yield
    finally:
        os.environ["TMPDIR"] = tempfile.tempdir = before
