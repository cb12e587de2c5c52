"""The record of who used haltline. Each region's is a session of a reserved tenant, chained and kept like any other."""

import asyncio
from typing import Any

import structlog

from haltline.kafka.retries import until_it_works
from haltline.model.access import AUDIT_TENANT
from haltline.model.errors import UnavailableError
from haltline.model.log import Entry
from haltline.model.times import now_us
from haltline.runtime.context import Runtime
from haltline.state.registrar import Registrar, new_session

log = structlog.get_logger()

_WAIT_SECONDS = 1.0
_MAX_UNWRITTEN = 10_000


class AccessLog:
    def __init__(self, runtime: Runtime, registrar: Registrar) -> None:
        self._runtime, self._registrar = runtime, registrar
        self._unwritten = 0

    async def record(self, region: str, event: dict[str, Any]) -> None:
        """Wait briefly for Kafka to have `event`, and go on trying after that.

        Raises `UnavailableError` once too many wait: the caller must then withhold what it would have shown.
        """
        if self._unwritten >= _MAX_UNWRITTEN:
            raise UnavailableError("Kafka is away, so access cannot be recorded")
        self._unwritten += 1
        writing = self._runtime.spawn(self._write(region, self._runtime.redactor.event(event), now_us()))
        await asyncio.wait([writing], timeout=_WAIT_SECONDS)

    async def record_durably(self, region: str, event: dict[str, Any]) -> None:
        """Return once Kafka has an event of haltline's own."""
        self._unwritten += 1
        await self._write(region, event, now_us())

    async def record_config_changes(self) -> None:
        """Record each change of rules or policy. Every API does, under one id, so that one record results."""
        config, recorded = self._runtime.config, None
        while True:
            if (change := config.change) == recorded:
                await config.changed()
                continue
            versions = {"rules_version": config.bundle.rules_version, "policy_version": config.bundle.policy_version}
            event = {"type": "config", "id": f"config-{change['at']}", "actor": change["by"], **versions}
            self._unwritten += 1
            await self._write(config.policy.default_region, event, change["at"])
            recorded = change

    async def _write(self, region: str, event: dict[str, Any], at_us: int) -> None:
        fields = {"id": f"audit-{region}", "tenant": AUDIT_TENANT, "region": region, "approved_by": AUDIT_TENANT}
        try:
            async for attempt in until_it_works(UnavailableError):
                with attempt:
                    if region not in self._runtime.regions:
                        raise UnavailableError(f"the topics of region {region} have not been found yet")
                    session = await self._registrar.adopt(new_session(**fields, registered=False), "")
                    await self._runtime.log.append(region, [Entry.own(session, event, at_us)])
        finally:
            self._unwritten -= 1
