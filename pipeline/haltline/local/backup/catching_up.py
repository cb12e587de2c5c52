"""Waits until a restored store has caught up with Kafka, so that it can be verified."""

import asyncio
import time

from haltline.model.errors import UnavailableError
from haltline.runtime.context import Runtime
from haltline.runtime.health import Health
from haltline.state.ledger import Ledger
from haltline.state.unstored import unstored

_TIMEOUT_SECONDS = 600


async def wait_for_the_recorder(runtime: Runtime, ledger: Ledger) -> None:
    """Until it has stored what waited in Kafka, and purged what is erased. A long backlog is no reason to give up."""
    health = Health()
    await runtime.tables.subscribe("health", health.apply, from_end=True)
    least, since = None, time.monotonic()
    while True:
        beats = [beat for beat in health.alive() if beat.role == "recorder" and beat.ready]
        unpurged = sum(map(ledger.is_erased, ledger.erasures.keys() - ledger.purged.keys()))
        left = await unstored(runtime, runtime.regions) + unpurged + (not beats)
        if not left:
            return
        if least is None or left < least:
            least, since = left, time.monotonic()
        if time.monotonic() - since > _TIMEOUT_SECONDS:
            cause = beats[0].detail.get("degraded", "it is stuck") if beats else "it does not start"
            raise UnavailableError(f"the recorder cannot work with the restored store: {cause}")
        await asyncio.sleep(0.3)
