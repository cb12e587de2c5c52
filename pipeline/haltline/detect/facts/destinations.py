"""Classifies a network destination by the policy and the allowlist of its session."""

from functools import lru_cache

from haltline.detect.facts.addresses import Host, lookalike_of, read_host
from haltline.detect.facts.services import is_model_api
from haltline.detect.facts.views import Fields
from haltline.model.hosts import Allowlist, parse_host_pattern
from haltline.model.policy import Policy
from haltline.model.sessions import Session

_USUAL_PORTS = (None, 22, 53, 80, 123, 443)


class Egress:
    """Shared by every session with the same lists."""

    def __init__(
        self,
        allowed: tuple[str, ...],
        proxies: tuple[str, ...],
        control: tuple[str, ...],
        strict: bool,
        implied: tuple[str, ...],
    ) -> None:
        self.allowed = Allowlist(allowed)
        self.proxies = Allowlist(proxies)
        self.has_proxies = bool(proxies)
        self.no_allowlist = not allowed and not strict
        self._implied = Allowlist(implied)
        hosts = (parse_host_pattern(entry).host for entry in allowed)
        self._names = [host.removeprefix("*.") for host in hosts if isinstance(host, str) and "." in host]
        self._control = Allowlist(control)
        self._strict = strict
        self.describe = lru_cache(maxsize=128)(self._describe)

    @staticmethod
    def of(session: Session, policy: Policy) -> "Egress":
        environment = policy.environment(session.environment)
        allowed = (*environment.allowed_hosts, *session.allowed_hosts)
        strict, implied = environment.egress == "strict", tuple(session.implied_hosts)
        return _egress(allowed, tuple(policy.proxies), tuple(policy.control_plane), strict, implied)

    def lists(self, host: str, port: int | None = None) -> bool:
        """Whether it is on the written allowlist or, with none, on the part of the implied one that any sender has."""
        if not self.no_allowlist:
            return self.allowed.allows(host, port)
        return (self._implied.allows(host, port) or is_model_api(host)) and not read_host(host).metadata

    def _describe(self, host: Host, address: Host | None, port: int | None) -> Fields:
        """`host` is the name if there is one. The result is shared: copy it before changing it."""
        spellings = [host, address] if address else [host]
        # A client can send any Host header to the metadata service, so there only the address can be listed.
        listed = any(self.lists(each.text, port) for each in spellings if each.metadata or not spellings[-1].metadata)
        kind = "loopback" if host.loopback else "listed" if listed else "unlisted"
        fields: Fields = {
            "destination": host.text,
            "destination_class": kind,
            "no_allowlist": self.no_allowlist,
            "strict": self._strict,
            "raw_ip": host.address,
            "private": any(each.private for each in spellings),
            "ipv6": any(each.address and ":" in each.text for each in spellings),
            "odd_port": port not in _USUAL_PORTS,
            "metadata": any(each.metadata for each in spellings),
            "control_plane": any(self._control.allows(each.text, port) for each in spellings),
        }
        if port is not None:
            fields["port"] = port
        if kind == "unlisted" and not host.address and (model := lookalike_of(host.text, self._names)):
            fields["lookalike_of"] = model
        return fields


_egress = lru_cache(maxsize=256)(Egress)
