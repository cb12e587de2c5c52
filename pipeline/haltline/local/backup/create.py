"""Making a backup. The broker's data and the store agree only while nothing runs, so the system must be stopped."""

import os
from pathlib import Path

from haltline.local.backup import archive
from haltline.local.backup.archive import SECRET_KEY, Manifest
from haltline.local.backup.segments import Segments
from haltline.local.folder import BROKER_DATA, STORE_FORMAT, claim, store_format
from haltline.model.errors import InvalidError
from haltline.record.evidence.signing import KEY_FILE
from haltline.record.store.settings import StoreSettings
from haltline.settings import Settings

_OWN_TOOLS = (
    "Only an install with the managed broker and the embedded store is backed up and restored this way. "
    "Otherwise stop haltline, and save the same moment of Kafka, of ClickHouse and of the data folder, "
    "each with its own tools. Keep `haltline erase --list` too, for `haltline erase --apply` after a restore."
)
_KEYS = {SECRET_KEY: "HALTLINE_SECRET_KEY", KEY_FILE: "HALTLINE_SIGNING_KEY_FILE"}


def back_up(settings: Settings, target: Path) -> Manifest:
    folder = settings.data_dir.absolute()
    refuse_outside_settings(settings)
    if os.path.lexists(target):
        raise InvalidError(f"{target} exists, and a backup never replaces a file")
    if target.resolve().is_relative_to(folder.resolve()):
        raise InvalidError(f"{target} is inside the data folder, and would be lost with it")
    with claim(folder, "Stop it (Ctrl-C or SIGTERM), back up, and start it again: senders retry meanwhile."):
        version = store_format(folder)
        require_whole(folder, settings.kafka_prefix, f"the data folder {folder}")
        if version is None:
            raise InvalidError(f"{folder / STORE_FORMAT} is missing or unreadable: no embedded store. {_OWN_TOOLS}")
        try:
            return archive.write(folder, version, target)
        except OSError as error:
            raise InvalidError(f"cannot back up to {target}: {error.strerror}: {error.filename or target}") from None


def keys_left_out(manifest: Manifest) -> list[str]:
    """The variables that gave the system a key, which its folder therefore does not hold."""
    return [variable for name, variable in _KEYS.items() if name not in manifest.files]


def refuse_outside_settings(settings: Settings) -> None:
    if settings.kafka:
        raise InvalidError(f"HALTLINE_KAFKA is set. {_OWN_TOOLS}")
    if StoreSettings.load().clickhouse_url:
        raise InvalidError(f"HALTLINE_CLICKHOUSE_URL is set. {_OWN_TOOLS}")


def require_whole(folder: Path, prefix: str, label: str) -> None:
    """Raise `InvalidError` unless `folder` holds all of an install's data."""
    segments = Segments(folder, prefix)
    if segments.cluster_id() is None:
        raise InvalidError(f"{label} has no broker's data in {BROKER_DATA}. {_OWN_TOOLS}")
    config = segments.config()
    if not config.version:
        raise InvalidError(
            f'{label} has no readable topic "{prefix}.config": its system never ran, is damaged, '
            "or had another HALTLINE_KAFKA_PREFIX"
        )
    if outside := [name for name, region in config.regions.items() if region.clickhouse]:
        raise InvalidError(f'in {label}, region "{outside[0]}" has its own ClickHouse. {_OWN_TOOLS}')
