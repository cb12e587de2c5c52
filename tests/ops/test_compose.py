"""compose/ as Docker Compose reads it. No container is started: test_topology.py runs its parts as processes."""

import json
import os
import shutil
import stat
import subprocess
import sys

import pytest
import yaml

from haltline.local.jars import pinned
from haltline.respond.drivers.orchestrators.webhook import WebhookSettings
from tests.ops.tools import program
from tests.ops.topology import APIS, COMPOSE, SERVICES
from tests.support.system import clean_environment


@pytest.fixture
def folder(tmp_path):
    folder = shutil.copytree(COMPOSE, tmp_path / "compose", ignore=shutil.ignore_patterns(".env"))
    subprocess.run([folder / "make-env"], check=True, capture_output=True)
    return folder


def secrets_in(folder):
    return dict(line.split("=", 1) for line in (folder / ".env").read_text().splitlines())


def config(folder):
    command = [program("docker-compose"), "config", "--format", "json"]
    env = {"PATH": os.defpath, "HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def services(folder):
    result = config(folder)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def test_every_service_is_checked_restarted_and_published_on_loopback_only(folder):
    found = services(folder)
    assert {name.partition("-")[0] for name in found} == {
        "kafka", "clickhouse", "api", "engine", "responder", "recorder", "orchestrator", "prometheus"
    }  # fmt: skip
    for service in found.values():
        assert service["healthcheck"]["test"] and service["restart"] == "unless-stopped"
        for volume in service.get("volumes", []):
            assert volume["type"] == "volume" or (os.path.isdir(volume["source"]) and volume["read_only"])
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_it_does_not_start_without_each_of_its_secrets(folder):
    secrets = secrets_in(folder)
    for left_out in secrets:
        (folder / ".env").write_text("".join(f"{name}={secrets[name] * (name != left_out)}\n" for name in secrets))
        result = config(folder)
        assert result.returncode != 0 and left_out in result.stderr and "make-env" in result.stderr


def test_a_secret_reaches_only_the_services_that_use_it(folder):
    found, secrets = services(folder), secrets_in(folder)

    def holders(secret):
        return {name.partition("-")[0] for name, service in found.items() if secrets[secret] in json.dumps(service)}

    assert holders("HALTLINE_ADMIN_TOKEN") == {"api", "orchestrator"}
    assert holders("HALTLINE_ORCHESTRATOR_SECRET") == {"responder", "orchestrator"}
    assert holders("CLICKHOUSE_PASSWORD") == {"api", "recorder", "clickhouse"}


def test_secrets_are_fresh_private_and_never_replaced(folder):
    secrets = secrets_in(folder)
    assert len({value[-48:] for value in secrets.values()}) == len(secrets)
    assert stat.S_IMODE((folder / ".env").stat().st_mode) == 0o600
    assert WebhookSettings(orchestrator_secret=secrets["HALTLINE_ORCHESTRATOR_SECRET"]).orchestrator_secret
    assert subprocess.run([folder / "make-env"], capture_output=True).returncode == 2
    assert secrets_in(folder) == secrets


def test_the_image_does_not_run_as_root():
    users = [line.split()[1] for line in (COMPOSE / "Dockerfile").read_text().splitlines() if line.startswith("USER ")]
    assert int(users[-1].partition(":")[0]) > 0


def test_the_brokers_are_the_release_that_the_tests_run():
    version = SERVICES["kafka-1"]["image"].partition(":")[2]
    assert f"kafka-clients-{version}.jar" in {jar.file.name for jar in pinned()}


def test_prometheus_scrapes_every_api():
    [job] = yaml.safe_load((COMPOSE / "prometheus" / "prometheus.yml").read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"{name}:8470" for name in APIS]}]


def test_the_reference_orchestrator_takes_its_arguments():
    """It gets as far as asking for its token, which is left out so that it starts nothing."""
    command = [sys.executable, *SERVICES["orchestrator"]["command"][1:]]
    result = subprocess.run(command, env=clean_environment(), capture_output=True, text=True)
    assert "HALTLINE_TOKEN: Field required" in result.stderr
