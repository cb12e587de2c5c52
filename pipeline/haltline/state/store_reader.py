"""The record as every role but the recorder reads it. Nothing expired or erased comes out of it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from haltline.ingest.intake import concealed
from haltline.model.log import Record
from haltline.model.sessions import Session
from haltline.record.evidence.signing import Keyring
from haltline.record.queries import search
from haltline.record.store.database import Database, literal
from haltline.record.store.relay import Relay
from haltline.record.store.scope import Readable, Scope
from haltline.record.store.settings import StoreSettings
from haltline.record.store.tables import of_session, read_page
from haltline.runtime.context import Runtime
from haltline.state.ledger import Ledger
from haltline.state.stores import Servers, embedded_folder


class StoreReader:
    """Every read raises `UnavailableError` while a store that it needs is down."""

    def __init__(self, runtime: Runtime, ledger: Ledger) -> None:
        self.ledger = ledger
        self.keys = Keyring.open(runtime.settings)
        self._redactor = runtime.redactor
        self._servers = Servers(runtime, StoreSettings.load())
        self._embedded = Relay(embedded_folder(runtime))

    @classmethod
    async def open(cls, runtime: Runtime) -> "StoreReader":
        return cls(runtime, await Ledger.open(runtime))

    def database(self, region: str) -> Database:
        return self._servers.of(region) or self._embedded

    def stores(self, scope: Scope) -> list[tuple[Database, Readable]]:
        """Each store that holds some of `scope`, and what may be read of it now."""
        regions: dict[Database, list[str]] = {}
        for region in self.ledger.readable(scope).cutoffs:
            regions.setdefault(self.database(region), []).append(region)
        return [(db, self.ledger.readable(replace(scope, regions=names))) for db, names in regions.items()]

    def readable_of(self, session: Session) -> str:
        """The condition on rows of `session` that may be read now."""
        readable = self.ledger.readable(Scope(session.tenant, [session.region]))
        mine = {session.uid}
        narrowed = replace(readable, held=mine.intersection(readable.held), erased=mine.intersection(readable.erased))
        return f"{of_session(session.tenant, session.uid)} AND {narrowed.sql()}"

    async def page(
        self, session: Session, after: int = 0, limit: int = 1000, types: Sequence[str] = ()
    ) -> tuple[list[Record], bool]:
        """The records that follow `seq` `after`, and whether there are more. Very large records make a short page."""
        where = self.readable_of(session) + (f" AND type IN {literal(types)}" if types else "")
        records, more = await read_page(self.database(session.region), where, after, limit)
        return [concealed(record, session, self._redactor) for record in records], more

    async def records(
        self, session: Session, after: int = 0, limit: int = 1000, types: Sequence[str] = ()
    ) -> list[Record]:
        """Like `page`, but fewer than `limit` only at the end."""
        records, more = await self.page(session, after, limit, types)
        while more and records and len(records) < limit:
            following, more = await self.page(session, records[-1].seq, limit - len(records), types)
            records += following
        return records

    async def findings(
        self,
        scope: Scope,
        sessions: Sequence[Session] | None = None,
        *,
        wanted: dict[str, str] | None = None,
        after: search.Position | None = None,
        limit: int = 1000,
        newest_first: bool = False,
        last_seq: int | None = None,
    ) -> list[search.StoredFinding]:
        """With `last_seq`, as they stood at that record of a session."""
        uids = None
        if sessions is not None:
            sessions = [session for session in sessions if scope.covers(session.tenant, session.region)]
            uids, scope = [session.uid for session in sessions], replace(scope, regions={s.region for s in sessions})
            if len(sessions) == 1:  # the tenant starts the table's key
                scope = replace(scope, tenant=sessions[0].tenant)
        reads = (
            search.read_findings(db, readable, uids, wanted or {}, after, limit, newest_first, last_seq)
            for db, readable in self.stores(scope)
        )
        found = [finding for part in await asyncio.gather(*reads) for finding in part]
        return sorted(found, key=lambda finding: finding.position, reverse=newest_first)[:limit]

    async def sessions_with(
        self,
        scope: Scope,
        *,
        command: str | None = None,
        path: str | None = None,
        host: str | None = None,
        secret: str | None = None,
    ) -> set[str]:
        """The uids of the sessions that have a record for each criterion given."""
        criteria = (
            (search.command_contains, command),
            (search.path_contains, path),
            (search.host_is, host),
            (search.holds_secret, secret),
        )
        matches = []
        for condition in [make(value) for make, value in criteria if value] or ["1"]:
            reads = (search.sessions_where(db, readable, condition) for db, readable in self.stores(scope))
            matches.append(set[str]().union(*await asyncio.gather(*reads)))
        return set.intersection(*matches)
