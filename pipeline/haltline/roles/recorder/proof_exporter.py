"""Copies signed proofs to a file or URL outside the store, safe from tampering. Each arrives at least once."""

import asyncio
import hashlib
import os
from contextlib import aclosing
from pathlib import Path

from haltline.model.errors import HaltlineError, UnavailableError
from haltline.record.store.database import literal
from haltline.record.store.settings import StoreSettings
from haltline.respond.drivers.outbound import Endpoint, signature
from haltline.roles.recorder.recording import Recording

_BATCH = 2000


class ProofExporter:
    def __init__(self, recording: Recording, settings: StoreSettings) -> None:
        self._recording, self._settings = recording, settings

    async def run(self) -> None:
        subject = f"sending the checkpoints of {self._recording.region}"
        while True:
            await asyncio.sleep(self._settings.checkpoint_interval)
            try:
                while self._recording.leads and await self._send_next():
                    pass
            except HaltlineError as error:
                self._recording.runtime.set_degraded(subject, str(error))
            else:
                self._recording.runtime.set_degraded(subject, None)

    async def _send_next(self) -> bool:
        """Send the latest proofs of the sessions that have new ones. Return whether more may wait."""
        db, region, ledger = self._recording.db, self._recording.region, self._recording.ledger
        rows = await db.rows(
            f"SELECT uid, type, document, written_us FROM {db.name}.proofs WHERE region = {literal(region)} "
            f"AND written_us > {ledger.exported_until.get(region, 0)} "
            f"AND written_us < {await self._recording.settled_us()} ORDER BY written_us LIMIT {_BATCH} WITH TIES",
            "upkeep",
        )
        if not rows:
            return False
        body = "".join({(uid, kind): f"{document}\n" for uid, kind, document, _ in rows}.values())
        if path := self._settings.checkpoint_file:
            await asyncio.to_thread(_append, path, body)
        if url := self._settings.checkpoint_url:
            await self._post(url, body.encode())
        await ledger.note_exported(region, rows[-1][-1])
        return len(rows) >= _BATCH

    async def _post(self, url: str, body: bytes) -> None:
        headers = signature(self._settings.checkpoint_secret, hashlib.sha256(body).hexdigest()[:32], body)
        async with aclosing(Endpoint("HALTLINE_CHECKPOINT_URL", url, timeout=10)) as endpoint:
            reply = await endpoint.send("POST", body=body, headers=headers | {"Content-Type": "application/jsonl"})
        reply.require_ok()


def _append(path: Path, body: str) -> None:
    """Only ever appends, so the file may be marked append-only."""
    try:
        with path.open("ab") as file:
            file.write(body.encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UnavailableError(f"cannot append to {path}: {error.strerror}") from None
