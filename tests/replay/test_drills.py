"""Drills against the real system. The orchestrator, the pager and Slack are fakes; the drill's own sandbox is real."""

import json
import shlex
import subprocess
import sys

import pytest
from aiohttp import web

from tests.respond.drivers.server import Server
from tests.sensor.run.tracing import start_tree
from tests.support.orchestrator import LIE
from tests.support.slack import FakeSlack
from tests.support.system import System, bearer
from tests.support.waiting import eventually

TENANT = "drilled"


def drill(system, *options, env=None):
    done = system.cli("drill", "--tenant", TENANT, "-o", "json", *options, env=env)
    assert done.returncode in (0, 1), done.stderr
    result = json.loads(done.stdout)
    assert result["passed"] == (done.returncode == 0)
    return result


def failed(result):
    return [check["name"] for check in result["checks"] if not check["passed"]]


def filed(system, result):
    return eventually(lambda: result in system.items("/v1/drills", tenant=TENANT), "the filed result")


def test_with_no_set_up_a_real_process_is_stopped_and_the_result_verifies(common_system, tmp_path):
    start_tree(["true"], []).close()  # skips where this machine allows no namespaces
    result = drill(common_system)
    assert result["passed"], result["summary"]
    [step] = result["steps"]
    assert (step["via"], step["status"]) == ("run", "verified")
    assert "was killed" in step["detail"]
    assert 0 < result["stop_ms"] <= result["contained_ms"]
    assert filed(common_system, result)

    key, file = common_system.http.get("/v1/key").text, tmp_path / "result.json"
    file.write_text(json.dumps(result))
    assert common_system.cli("verify", file, f"--key={key}").returncode == 0


def test_the_operators_own_sandbox_serves_once(common_system):
    options = ("--sandbox", "dr-sbx", "--credential", "dr-token")
    result = drill(common_system, *options)
    assert result["passed"], result
    assert [common_system.orchestrator.states[ref] for ref in ("dr-sbx", "dr-token")] == ["terminated", "rotated"]
    assert failed(drill(common_system, *options)) == ["stopped", "rotated"]

    assert filed(common_system, result)
    report = {"session_id": result["session_id"], "started": 0, "failure": "second thoughts"}
    assert common_system.http.post("/v1/drills", json=report).json()["result"] == result
    outsider = bearer(common_system.token("analyst", tenant="nobody"))
    assert common_system.http.get("/v1/drills", headers=outsider).json()["items"] == []
    assert result not in common_system.items("/v1/drills", until=result["started"])


def test_an_orchestrator_that_lies_fails_it(common_system):
    common_system.orchestrator.always("terminate", "dr-liar", LIE)
    setup = shlex.join(["echo", json.dumps({"sandbox": {"ref": "dr-liar"}})])
    result = drill(common_system, "--setup", setup, "--within", "1s")
    common_system.orchestrator.states["dr-liar"] = "terminated"
    assert (result["passed"], result["contained_ms"]) == (False, None)


def test_shadow_fails_it(common_system):
    result = drill(common_system, "--sandbox", "dr-shadow", "--environment", "trial")
    assert "Shadow: nothing was touched" in result["summary"]


def test_a_mistyped_option_is_an_error_and_no_evidence(common_system):
    done = common_system.cli("drill", "--region", "mars")
    assert (done.returncode, done.stdout, 'unknown region "mars"' in done.stderr) == (2, "", True)


def test_only_a_drill_can_be_filed_as_one(common_system):
    agent = common_system.register(id="drill-in-name-only")
    assert common_system.http.post("/v1/drills", json={"session_id": agent.id, "started": 0}).status_code == 409
    assert common_system.http.post("/v1/drills", json={"session_id": "drill-none", "started": 0}).status_code == 404


class FakePager(Server):
    def __init__(self):
        self.pages = []

    async def handle(self, request):
        self.pages.append(await request.json())
        return web.Response(status=202)

    def about(self, result):
        return [page for page in list(self.pages) if page["session"]["id"] == result["session_id"]]


@pytest.mark.slow
def test_a_failed_drill_pages_whichever_part_is_down(broker, tmp_path):
    setup = ("--setup", shlex.join(["echo", json.dumps({"sandbox": {"orchestrator": "run", "ref": "none"}})]))
    quick = (*setup, "--within", "0.5s", "--page")
    with FakePager() as pager, FakeSlack() as slack:
        outputs = {"HALTLINE_PAGER_URL": pager.url, **slack.env}
        servers_only = dict.fromkeys(outputs, "")
        with System(broker, tmp_path, env=outputs) as system:
            command = [sys.executable, "-m", "haltline_api", "drill", "--setup", "false", "--every", "1s", "-o", "json"]
            with subprocess.Popen(command, env=system.env | servers_only, stdout=subprocess.PIPE) as schedule:
                results = [json.loads(schedule.stdout.readline()) for _ in range(2)]
                schedule.terminate()
            assert "--setup gave no sandbox: exit status 1" in results[0]["summary"]
            eventually(lambda: all(map(pager.about, results)), "a page for each scheduled drill")

            system.kill("api")
            unfiled = drill(system, *quick)
            assert ("signature" in unfiled, len(pager.about(unfiled))) == (False, 1)
            system.start("api")
            system.wait_ready()

            system.kill("responder")
            result = drill(system, *quick, env=servers_only)
            assert (failed(result), len(pager.about(result))) == (["detected"], 1)
            assert slack.about(result["session_id"], "The drill failed")
            assert filed(system, result)
            eventually(lambda: unfiled["session_id"] in [each["session_id"] for each in system.items("/v1/drills")])

            system.kill("engine")
            result = drill(system, *quick, env=servers_only)
            assert (failed(result), len(pager.about(result))) == (["detected"], 1)
