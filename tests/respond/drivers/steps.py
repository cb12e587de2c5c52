"""Driving a target as the responder does."""

import os
import re
from dataclasses import replace
from pathlib import Path

import yaml

from haltline.model.sessions import Session
from haltline.model.times import now_us
from haltline.respond.targets import Call

_OUTSIDE = ("HALTLINE_", "AWS_", "VAULT_", "KUBE", "DOCKER_")
NOWHERE = {
    **{f"HALTLINE_{name}_URL": "http://127.0.0.1:1" for name in ("GITHUB", "AWS", "SLACK")},
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "made-up",
    "AWS_SECRET_ACCESS_KEY": "made-up",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
"""For everything that has a default address or default credentials."""


def isolate_environment(monkeypatch, folder):
    """Leave nothing by which a driver could find a real system."""
    for name in [name for name in os.environ if name.startswith(_OUTSIDE)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HALTLINE_DATA_DIR", str(folder))
    use(monkeypatch, NOWHERE)


def use(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))


def documented(page, language):
    """The first example in a language on a page of the docs."""
    text = (Path(__file__).parents[3] / "docs" / page).read_text()
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def with_rules(system):
    """Give a system that is yet to start rules for the commands `please kill`, `please kill again` and `please ask`."""
    for number, words in enumerate(("kill", "kill again", "ask")):
        rule = {
            "title": f"Please {words}",
            "id": f"00000000-0000-4000-8000-00000000000{number}",
            "logsource": {"product": "linux", "category": "process_creation"},
            "detection": {"asked": {"CommandLine": f"please {words}"}, "condition": "asked"},
            "haltline": {"action": words.split()[0]},
        }
        (system.rules_dir / f"{number}.yml").write_text(yaml.safe_dump(rule))
    return system


def make_session(**fields):
    defaults = {"id": "s-41", "uid": "u41", "approved_by": "dana@example.com", "region": "eu", "correlation_id": "c"}
    return Session.model_validate(defaults | {"started": now_us()} | fields)


class Step:
    def __init__(self, driver, call):
        self.driver, self.call = driver, call

    @classmethod
    async def registered(cls, targets, target, verb, session=None):
        """A step on a target that is looked up now."""
        driver, session = targets.driver(target), session or make_session()
        pinned = await driver.look_up(target, session)
        return cls(driver, Call(verb, target, session, f"key-{verb}", now_us(), pinned, None, "inc-1", "a wipe"))

    def then(self, verb):
        return Step(self.driver, replace(self.call, verb=verb, key=f"key-{verb}", since_us=now_us(), receipt=None))

    def without(self, field):
        return Step(self.driver, replace(self.call, **{field: None}))

    async def request(self):
        self.call = replace(self.call, receipt=await self.driver.request(self.call))

    async def check(self):
        return await self.driver.check(self.call)

    async def outcome(self):
        return (await self.check()).outcome

    async def run(self):
        await self.request()
        return await self.outcome()
