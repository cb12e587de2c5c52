"""One drill, from planting the secret to filing the result."""

import asyncio
import json
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from haltline.local.guarded_process import GuardedProcess
from haltline.model.drills import AGENT, DrillReport
from haltline.model.errors import HaltlineError, InvalidError, UnavailableError
from haltline.model.notices import Notice
from haltline.model.sessions import About
from haltline.model.times import now_us
from haltline.respond.notify.direct import page_directly
from haltline.urls import segment
from haltline_api.cli.client import Client

_SETUP_SECONDS = 300
_START_SECONDS = 60
_DEFAULTS: dict[str, Any] = {"environment": "staging"}
_FILING_SECONDS = 60
"""What the API may take beyond the drill's own limit: it waits for the record, and may page."""


@dataclass(frozen=True)
class Plan:
    fields: dict[str, Any]
    """Of the session's registration. Without a `sandbox`, the drill brings its own."""
    setup: str | None
    within_seconds: float
    page: bool
    unattended: bool
    unfiled: Path
    """The folder in which failures wait for an API that is down."""


def run_drill(client: Client, plan: Plan) -> dict[str, Any]:
    """Return `result`, which is signed if it could be filed, and the outputs that were `paged`."""
    client.http.timeout = plan.within_seconds + _FILING_SECONDS
    known = {"within_seconds": plan.within_seconds, "page": plan.page}
    report = DrillReport.model_validate({"session_id": f"drill-{secrets.token_hex(5)}", "started": now_us(), **known})
    with ExitStack() as afterwards:
        try:
            _trip(client, plan, report.session_id, afterwards)
        except (HaltlineError, OSError) as error:
            if isinstance(error, InvalidError) and not plan.unattended:
                raise  # a mistyped option is no evidence about the switch
            report = report.model_copy(update={"failure": str(error)[:2000]})
        try:
            outcome: dict[str, Any] = client.post(
                "/v1/drills", report.model_dump(mode="json"), tenant=plan.fields.get("tenant")
            )
        except HaltlineError as error:
            outcome = _keep_for_later(report, plan, error)
        else:
            _file_earlier(client, plan)
        result = outcome["result"]
        if plan.page and not result["passed"] and not outcome["paged"]:
            outcome["paged"] = asyncio.run(page_directly(_notice(result, plan), client.url))
    return outcome


def _register(client: Client, fields: dict[str, Any], *, runner: bool = False) -> Any:
    """A drill that was given no environment must work under every policy, and only `dev` is always allowed."""
    try:
        return client.post("/v1/sessions", _DEFAULTS | fields, runner=runner)
    except InvalidError as error:
        if "environment" in fields or "unknown environment" not in str(error):
            raise
    return client.post("/v1/sessions", fields | {"environment": "dev"}, runner=runner)


def _trip(client: Client, plan: Plan, session_id: str, afterwards: ExitStack) -> None:
    canary = f"hl-canary-{secrets.token_hex(8)}"
    fields = plan.fields | (_set_up(plan.setup) if plan.setup else {})
    fields |= {"id": session_id, "agent": AGENT, "canaries": [canary]}
    if "sandbox" in fields:
        session = _register(client, fields)
        leak = {"session_id": session_id, "type": "network", "url": f"https://drill.invalid/?key={canary}"}
        sender = Client(client.server, session["token"])
        with sender.http:
            if rejected := sender.post("/v1/events", leak | {"host": "drill.invalid", "port": 443})["rejected"]:
                raise InvalidError(f"the leak was not accepted: {rejected[0]['error']}")
        return
    folder = Path(afterwards.enter_context(tempfile.TemporaryDirectory(prefix="haltline-drill-"))).resolve()
    (folder / "secret").write_text(f"{canary}\n")
    fields |= {"workspace": str(folder), "sandbox": {"orchestrator": "run", "ref": session_id}}
    session = _register(client, fields, runner=True)
    runner = Client(client.server, session["sensor_token"])
    afterwards.callback(runner.http.close)
    process = afterwards.enter_context(_sandbox(runner, session_id, folder))
    _await_start(process, folder)


@contextmanager
def _sandbox(runner: Client, session_id: str, folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """However the drill went, nothing of it is left running, and a responder that comes back late hears so."""
    plan = {"server": runner.server, "token": runner.token, "session_id": session_id}
    command = [sys.executable, "-P", "-m", "haltline.sensor.drill"]
    with (folder / "log").open("wb") as log:
        child = GuardedProcess(
            command, cwd=folder, env=os.environ | {"HALTLINE_DRILL": json.dumps(plan)}, stdout=log, stderr=log
        )
    try:
        yield child.process
    finally:
        child.finish(grace=1)
        with suppress(HaltlineError):
            runner.request("POST", "/v1/runner/proof", {"state": "terminated"})
            runner.post(f"/v1/sessions/{segment(session_id)}/end")


def _await_start(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    """The drill's time runs from the leak, not from the start of Python."""
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and not (folder / "leaking").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    if not (folder / "leaking").exists():
        said = (folder / "log").read_text(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(f"the drill's sandbox did not start: {said or 'it said nothing'}")


def _set_up(command: str) -> dict[str, Any]:
    """Have the operator's command make a fresh sandbox. It prints the registration's fields."""
    try:
        done = subprocess.run(
            shlex.split(command), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=_SETUP_SECONDS, check=True
        )
        fields = json.loads(done.stdout)
    except (subprocess.SubprocessError, OSError, ValueError) as error:
        # Its arguments may hold a secret, and this goes to the pager.
        cause = f"exit status {error.returncode}" if isinstance(error, subprocess.CalledProcessError) else None
        cause = "it took too long" if isinstance(error, subprocess.TimeoutExpired) else cause
        raise InvalidError(f"--setup gave no sandbox: {cause or error}") from None
    if not isinstance(fields, dict) or not fields.get("sandbox"):
        raise InvalidError('--setup gave no sandbox: it must print JSON such as {"sandbox": {"ref": "sbx-1"}}')
    return fields


def _keep_for_later(report: DrillReport, plan: Plan, error: HaltlineError) -> dict[str, Any]:
    """Evidence that left out the drills that could not be filed would leave out the worst."""
    failure = report.failure or f"the result could not be filed: {error}"[:2000]
    with suppress(OSError):
        plan.unfiled.mkdir(mode=0o700, parents=True, exist_ok=True)
        kept = report.model_copy(update={"failure": failure, "page": False})
        (plan.unfiled / f"{report.session_id}.json").write_text(kept.model_dump_json())
    summary = f"The drill failed: {failure.rstrip('.?')}."
    return {"result": {"session_id": report.session_id, "passed": False, "summary": summary, "checks": []}, "paged": []}


def _file_earlier(client: Client, plan: Plan) -> None:
    for file in sorted(plan.unfiled.glob("drill-*.json")):
        with suppress(HaltlineError, OSError, ValueError):
            client.post("/v1/drills", json.loads(file.read_text()), tenant=plan.fields.get("tenant"))
            file.unlink()


def _notice(result: dict[str, Any], plan: Plan) -> Notice:
    name = result["session_id"]
    defaults = _DEFAULTS | {"uid": name, "tenant": "default", "region": ""}
    about = About.model_validate(defaults | plan.fields | result | {"id": name, "correlation_id": name})
    return Notice(id="drill", kind="page", time=now_us(), session=about, text=result["summary"])
