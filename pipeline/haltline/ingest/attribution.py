"""Finds the session of an event whose sensor knows only a pod, a container, an address or a user.

A wrong answer kills the wrong session, so where two sessions could be meant the answer is neither.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from haltline.ingest.formats.endpoints import address
from haltline.model.errors import InvalidError
from haltline.model.events import Event
from haltline.model.sessions import SensorKey, Session
from haltline.model.times import SECOND, time_or

_SHORT_ID = 12  # what Docker and Falco show of a container's id
_CLOCK_SKEW_US = 2 * SECOND
LINGER_US = 5 * SECOND  # an address or a user soon goes to a workload that nobody registers
LASTING = ("container", "pod")
"""The kinds of name that go on meaning a session after it has finished."""


@dataclass(frozen=True, slots=True)
class _Claim:
    session: Session
    container: str | None
    pod: str | None
    source_ip: str | None
    user: str | None
    since_us: int
    until_us: int | None

    def names(self) -> list[tuple[str, str]]:
        names = {
            "container": self.container and self.container[:_SHORT_ID],
            "pod": self.pod and self.pod.rpartition("/")[2],
            "source_ip": self.source_ip,
            "user": self.user,
        }
        return [(kind, name) for kind, name in names.items() if name]

    def covers(self, time_us: int) -> bool:
        return self.since_us <= time_us and (self.until_us is None or time_us <= self.until_us)

    def contradicts(self, event: Event) -> bool:
        container, pod, users = _container(event.get("container")), event.get("pod"), _users(event)
        if (
            self.container
            and container
            and not (container.startswith(self.container) or self.container.startswith(container))
        ):
            return True
        if (
            self.pod
            and pod
            and not (pod == self.pod or str(pod).endswith(f"/{self.pod}") or self.pod.endswith(f"/{pod}"))
        ):
            return True
        return bool(self.user and users and self.user not in users)


class Attribution:
    """An index of what sessions have registered under `sensors`."""

    def __init__(self) -> None:
        self._claims: dict[tuple[str, str], list[_Claim]] = {}
        self._by_session: dict[str, list[_Claim]] = {}

    def update(self, uid: str, session: Session | None) -> None:
        """Learn a session, or forget it."""
        for claim in self._by_session.pop(uid, ()):
            for name in claim.names():
                self._claims[name] = [other for other in self._claims[name] if other is not claim]
                if not self._claims[name]:
                    del self._claims[name]
        if session and session.sensors:
            self._by_session[uid] = [_claim(session, key) for key in session.sensors]
            for claim in self._by_session[uid]:
                for name in claim.names():
                    self._claims.setdefault(name, []).append(claim)

    def find(
        self,
        event: Event,
        received_us: int,
        *,
        visible: Callable[[Session], bool] = lambda session: True,
        finished_us: Callable[[Session], int | None] = lambda session: None,
    ) -> Session | None:
        """The one session that held one of the event's names at the event's time.

        `finished_us` says when a session ended or was stopped, if it has.
        """
        if not self._claims:
            return None
        time_us = event_time_us(event, received_us)
        for kind, name in event_names(event):
            running, finished = [], []
            for claim in self._claims.get((kind, name), ()):
                if claim.covers(time_us) and visible(claim.session) and not claim.contradicts(event):
                    end_us = finished_us(claim.session)
                    if end_us is None or time_us <= end_us:
                        running.append(claim)
                    elif kind in LASTING or time_us <= end_us + LINGER_US:
                        finished.append(claim)  # so that signs of life still show, until another takes the name
            claims = running or finished
            if kind == "pod" and len({(claim.pod, claim.session.tenant) for claim in claims}) == 1:
                return max(claims, key=lambda claim: claim.since_us).session  # a namespace has one pod of a name
            if claims:
                return claims[0].session if len({claim.session.uid for claim in claims}) == 1 else None
        return None


def event_time_us(event: Event, received_us: int) -> int:
    return min(received_us, time_or(event.get("time"), received_us))


def claimed_names(session: Session) -> set[tuple[str, str]]:
    """As `event_names` gives them."""
    return {name for key in session.sensors for name in _claim(session, key).names()}


def claims_since_us(session: Session) -> int:
    """The time of the earliest event that could be attributed to the session."""
    return min((_claim(session, key).since_us for key in session.sensors), default=session.started)


def check_sensor_keys(keys: list[SensorKey]) -> None:
    """Refuse a key that could never match, or the session would go unwatched without a word."""
    for key in keys:
        if not (key.pod or key.container or key.source_ip or key.user):
            raise InvalidError("sensors: each needs a pod, container, source_ip or user")
        if key.source_ip and not address(key.source_ip):
            raise InvalidError("sensors: source_ip must be one IP address")
        if key.container and len(_container(key.container)) < _SHORT_ID:
            raise InvalidError(f"sensors: container must be at least the first {_SHORT_ID} characters of its id")
        if key.since is not None and key.until is not None and key.until < key.since:
            raise InvalidError("sensors: until is before since")


def group_name(event: Event) -> str | None:
    """A name for what the event came from, where no session claims it."""
    for field, kind in (
        ("pod", "pod"),
        ("container", "container"),
        ("uid", "user"),
        ("src_ip", "ip"),
        ("user", "user"),
    ):
        if (value := event.get(field)) is not None:
            if kind == "container":
                value = _container(value)[:_SHORT_ID]
            return f"{kind}:{value}" + (f"@{event['node']}" if kind == "user" and "node" in event else "")
    return f"node:{event['node']}" if "node" in event else None


def _claim(session: Session, key: SensorKey) -> _Claim:
    # Only a container's id is never reused, so only it may claim what happened before the session was registered.
    only_container = not (key.pod or key.source_ip or key.user)
    since_us = key.since if key.since is not None else 0 if only_container else session.started - _CLOCK_SKEW_US
    return _Claim(
        session, _container(key.container) or None, key.pod, address(key.source_ip), key.user, since_us, key.until
    )


def event_names(event: Event) -> Iterator[tuple[str, str]]:
    """The event's names, the surest first."""
    if container := _container(event.get("container")):
        yield "container", container[:_SHORT_ID]
    if pod := event.get("pod"):
        yield "pod", str(pod).rpartition("/")[2]
    if ip := address(str(event.get("src_ip"))):
        yield "source_ip", ip
    if not container and not pod:  # user 1000 in a container is not the host's user 1000
        for user in _users(event):
            yield "user", user


def _container(value: object) -> str:
    return str(value or "").rpartition("://")[2].lower()


def _users(event: Event) -> list[str]:
    users = [str(event[field]) for field in ("user", "uid") if field in event]
    return [f"{user}@{event['node']}" for user in users if "node" in event] + users
