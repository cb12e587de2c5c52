"""Copies signed proofs to a file or URL outside the store, safe from tampering. Each arrives at least once."""

import asyncio
import hashlib
import os
from datetime import UTC, datetime
from pathlib import Path

import httpx
from standardwebhooks import Webhook

from haltline.model.errors import UnavailableError
from haltline.record.store.database import literal
from haltline.record.store.settings import StoreSettings
from haltline.roles.recorder.recording import Recording

_BATCH = 2000


class ProofExporter:
    def __init__(self, recording: Recording, settings: StoreSettings) -> None:
        self._recording, self._settings = recording, settings

    async def run(self) -> None:
        subject = f"sending the checkpoints of {self._recording.region}"
        async with httpx.AsyncClient(timeout=10) as http:
            while True:
                await asyncio.sleep(self._settings.checkpoint_interval)
                try:
                    while self._recording.leads and await self._send_next(http):
                        pass
                except UnavailableError as error:
                    self._recording.status.set_degraded(subject, str(error))
                else:
                    self._recording.status.set_degraded(subject, None)

    async def _send_next(self, http: httpx.AsyncClient) -> bool:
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
        if self._settings.checkpoint_url:
            await self._post(http, body)
        await ledger.note_exported(region, rows[-1][-1])
        return len(rows) >= _BATCH

    async def _post(self, http: httpx.AsyncClient, body: str) -> None:
        name, now = hashlib.sha256(body.encode()).hexdigest()[:32], datetime.now(UTC)
        headers = {
            "Content-Type": "application/jsonl",
            "webhook-id": name,
            "webhook-timestamp": str(int(now.timestamp())),
        }
        if secret := self._settings.checkpoint_secret:
            headers["webhook-signature"] = Webhook(secret.get_secret_value()).sign(name, now, body)
        try:
            response = await http.post(str(self._settings.checkpoint_url), content=body, headers=headers)
        except httpx.HTTPError as error:
            raise UnavailableError(f"cannot reach HALTLINE_CHECKPOINT_URL ({type(error).__name__})") from None
        if not response.is_success:
            raise UnavailableError(f"HALTLINE_CHECKPOINT_URL answered {response.status_code}")


def _append(path: Path, body: str) -> None:
    """Only ever appends, so the file may be marked append-only."""
    try:
        with path.open("ab") as file:
            file.write(body.encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UnavailableError(f"cannot append to {path}: {error.strerror}") from None
