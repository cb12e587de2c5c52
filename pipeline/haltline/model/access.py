"""Who is calling, and what they may see."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from haltline.model.base import Model, Strict
from haltline.model.sessions import Session
from haltline.model.times import Instant

TokenRole = Literal["admin", "orchestrator", "sensor", "analyst", "responder", "developer", "device"]

PERSONAL_ROLES = ("developer", "device")
"""They see only the sessions that their person approved. An agent can read a `device` token, so it decides nothing."""

SignInKind = Literal["login", "console"]

AUDIT_TENANT = "haltline"
"""Holds the record of who used haltline. It is seen only when asked for by name, and can only be read."""


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: str
    """A `TokenRole`; `ci`; or, bound to one session, `session` (the sandbox) or `runner` (`haltline run`)."""
    tenant: str | None = None
    """`None` is every tenant."""
    regions: tuple[str, ...] | None = None
    """`None` is every region."""
    session_uid: str | None = None
    person: str | None = None
    """The human behind the token, where that is known."""
    token_id: str | None = None
    environment: str | None = None
    """The only environment in which it may register sessions."""

    @property
    def actor(self) -> str:
        """Whom a record names for what this caller does."""
        return self.person or self.name

    @property
    def only_approver(self) -> str | None:
        """The one person whose sessions it sees, if its role is that narrow."""
        return self.person or "" if self.role in PERSONAL_ROLES else None

    def sees(self, session: Session) -> bool:
        if self.session_uid:
            return session.uid == self.session_uid
        if self.role in PERSONAL_ROLES and session.approved_by.casefold() != (self.person or "").casefold():
            return False
        return self.covers(session.tenant, session.region)

    def covers(self, tenant: str, region: str) -> bool:
        tenants = (tenant,) if tenant == AUDIT_TENANT else (tenant, None)
        return self.tenant in tenants and (self.regions is None or region in self.regions)

    def spans(self, tenant: str | None, regions: Collection[str] | None) -> bool:
        """Whether this scope holds all of another, such as a token's or a lock's."""
        within = self.regions is None or (regions is not None and set(regions) <= set(self.regions))
        return within and self.tenant in (None, tenant)


class Grant(Strict):
    """What the members of one of the identity provider's groups may do."""

    role: Literal["admin", "responder", "analyst", "developer"]
    tenant: str | None = None
    regions: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    environment: str = "dev"
    """The only one in which their machines register sessions, after `haltline login`."""


class Token(Model):
    """What is kept of a token, under its hash."""

    id: str
    name: str
    role: TokenRole
    tenant: str | None = None
    regions: tuple[str, ...] | None = None
    person: str | None = None
    environment: str | None = None
    created: Instant
    created_by: str
    expires: Instant | None = None
    sign_in: SignInKind | None = None
    """It was given for a sign-in at the identity provider, and is valid only while the provider renews that."""

    def caller(self) -> Caller:
        return Caller(self.name, self.role, self.tenant, self.regions, None, self.person, self.id, self.environment)
