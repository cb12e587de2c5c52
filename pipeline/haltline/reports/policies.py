"""The policy that judged a record, which need not be today's."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from haltline.model.bundle import Bundle
from haltline.model.policy import Policy, parse_policy
from haltline.runtime.config import LiveConfig


@dataclass(frozen=True)
class ShippedRule:
    name: str
    id: str


SECRET_TAKEN = ShippedRule("secret-taken", "bbf28c5f-214b-4734-81fd-79fbb9e55cc5")
SENSITIVE_EDIT = ShippedRule("sensitive-edit", "af0d0ef5-99f9-405a-9538-584ea04ee996")
SENSOR_SILENT = ShippedRule("sensor-silent", "ad54b715-6869-45f8-83aa-52f581e94a35")


@dataclass(frozen=True)
class Version:
    bundle: Bundle
    policy: Policy
    known: bool = True
    """False where the store has outlived the Kafka that held its text. It then allows and vouches for nothing."""

    def relies_on(self, rule: ShippedRule) -> bool:
        """Whether a lack of findings means anything: it was loaded and on, and no exception named it."""
        names = {rule.name, rule.id}
        return (
            any(rule.id in source for source in self.bundle.rules.values())
            and not any(self.policy.rules[name].action == "off" for name in names & self.policy.rules.keys())
            and not any(names & {*exception.rules} for exception in self.policy.exceptions)
        )


async def versions(config: LiveConfig, names: Iterable[str]) -> dict[str, Version]:
    lost = Version(Bundle(), Policy(), known=False)
    return await asyncio.to_thread(
        lambda: {name: _version(config, name) if config.knows(name) else lost for name in names}
    )


@lru_cache(maxsize=32)
def _version(config: LiveConfig, name: str) -> Version:
    bundle = config.bundle_of(name)
    return Version(bundle, parse_policy(bundle.policy, bundle.policy_name))
