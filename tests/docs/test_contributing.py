"""The examples in CONTRIBUTING.md work as they are written."""

import re
from pathlib import Path

import orjson
from typer.testing import CliRunner

from haltline.ingest import reading
from haltline.model.sessions import Credential
from haltline.respond.targets import Call
from haltline.settings import Settings
from haltline_api.cli.commands import rules, scan
from tests.docs.generate import ROOT


def example(language, word):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "CONTRIBUTING.md").read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


def example_class(name):
    namespace = {}
    exec(example("python", name), namespace)
    return namespace[name]


def test_the_rule_passes_its_own_tests(tmp_path):
    (tmp_path / "rule.yml").write_text(example("yaml", "remove-crontab"))
    result = CliRunner().invoke(rules.app, ["test", str(tmp_path), "--no-default-rules"])
    assert result.output == "2 passed, 0 failed\n"


def test_the_source_is_detected_and_read(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "FORMATS", (*reading.FORMATS, example_class("DnsLog")))
    (tmp_path / "dns.log").write_text("dnslog 10.0.0.7 example.com\n")
    result = CliRunner().invoke(scan.app, [str(tmp_path / "dns.log"), "--output", "events"])
    assert {"type": "dns", "query": "example.com", "source": "dnslog"}.items() <= orjson.loads(result.stdout).items()


async def test_the_driver_proves_only_what_it_did(tmp_path):
    driver, target = example_class("TokenFile")(Settings()), Credential(ref=str(tmp_path / "token"))
    assert await driver.look_up(target, None) is None
    assert (await driver.check(Call("revoke", target, None, "key", 0))).outcome == "pending"
    Path(target.ref).touch()
    call = Call("revoke", target, None, "key", 0, await driver.look_up(target, None))
    assert (await driver.check(call)).outcome == "pending"
    await driver.request(call)
    assert (await driver.check(call)).outcome == "done"
