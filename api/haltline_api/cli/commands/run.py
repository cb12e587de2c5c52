"""Run a command as a watched session on this machine."""

import gc
import os
import secrets
import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from haltline.local.cache import cache_folder
from haltline.model.errors import HaltlineError, InvalidError, UnavailableError
from haltline.model.runners import RunnerProof
from haltline.offline.implied_hosts import find_implied_hosts
from haltline.sensor.hooks.files import login_file
from haltline.sensor.hooks.inventory import note_run
from haltline.sensor.run.abi import Abi
from haltline.settings import Settings
from haltline.urls import segment
from haltline_api.cli.ci_identity import job_client
from haltline_api.cli.client import Client
from haltline_api.cli.commands._enrolment import enrolled_client, whoever_is_here
from haltline_api.cli.commands._ensure_system import ensure_system
from haltline_api.cli.commands._local import report

app = typer.Typer()

_SETTLE_SECONDS = 10


@app.command(help=__doc__, context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...")],
    workspace: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="The folder that it is meant to change (default: this one)."),
    ] = None,
    approved_by: Annotated[
        str | None, typer.Option(help="Who answers for it (default: the enrolled person, or git's user.email).")
    ] = None,
    environment: Annotated[
        str | None, typer.Option(help="An environment of the policy (default: the enrolled one, or dev).")
    ] = None,
    role: Annotated[str | None, typer.Option(help="A role of the policy.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Add a host to this session's allowlist.")] = None,
    source_ip: Annotated[
        str | None, typer.Option(help="Claim what a proxy or another network sensor logs from this address.")
    ] = None,
    session_id: Annotated[str | None, typer.Option("--id", help="The session's id (default: made up).")] = None,
) -> None:
    gc.disable()  # loading makes many objects and no garbage
    Abi.native()  # what follows can only be imported on Linux
    from haltline.sensor.run.calls import text
    from haltline.sensor.run.delivery import deliver, deliver_in_background
    from haltline.sensor.run.link import Link
    from haltline.sensor.run.privacy import environment_for_command, paths_to_hide
    from haltline.sensor.run.shortcuts import library
    from haltline.sensor.run.spool import ServerFolder, SpoolHeader
    from haltline.sensor.run.startup import open_session
    from haltline.sensor.undo.store import UndoStore

    library()  # fails before there is a session to leave behind
    program, here, settings = _find(command[0]), _current_folder(), Settings.load()
    workspace, home = (workspace or here).resolve(), Path.home().resolve()
    sensors = source_ip and [{"source_ip": source_ip}]
    job = job_client()
    remote, enrolment = (job, {}) if job else enrolled_client(os.path.basename(command[0]))
    environment = environment or enrolment.get("environment")
    given = {"environment": environment, "role": role, "allowed_hosts": allow_host, "sensors": sensors}
    registration = {
        "id": session_id or f"run-{secrets.token_hex(5)}",
        "approved_by": approved_by or enrolment.get("person") or whoever_is_here("--approved-by"),
        "agent": text(os.fsencode(os.path.basename(command[0]))),
        "workspace": text(bytes(workspace)),
        "home": text(bytes(home)),
        "implied_hosts": find_implied_hosts(workspace, os.environ, home),
        "sandbox": {"orchestrator": "run", "ref": f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"},
        **{name: value for name, value in given.items() if value},
    }
    folder = ServerFolder.of(settings.data_dir, remote.url if remote else None)
    store = UndoStore.from_environment()
    with ensure_system(settings, _say, remote) as (operator, ours), ThreadPoolExecutor(1) as background:
        link = Link(operator.http, folder.new_spool(SpoolHeader(registration=registration)))
        opening = background.submit(open_session, link, folder, _say)
        from haltline.sensor.run import runner  # the rule compiler loads while the server registers the session
        from haltline.sensor.undo.keeper import Keeper

        config, offline = opening.result()
        if job and offline:  # neither its identity nor its disk would last until the server is back
            raise UnavailableError(f"a CI job does not start while {job.url} is away ({offline})")
        try:
            folders = [
                settings.data_dir,
                Settings.model_construct().data_dir,
                cache_folder(""),
                Path(login_file()),
                *map(Path, config.hide),
            ]
            hidden = paths_to_hide([*folders, store.folder], os.environ, needed=(here, workspace))
            variables = environment_for_command(os.environ, operator.token)
            keeper = Keeper(store, link.session_id, workspace, home)
            background.submit(note_run, enrolment)
            if not (offline or job):
                background.submit(store.sync, operator.post)  # if this fails, the next run does it
                if folder.spools():
                    (deliver if ours else deliver_in_background)(folder, operator.http)
            gc.freeze()  # what is loaded stays loaded, so neither the tracer nor the exit need walk through it
            gc.enable()
            status = runner.run(
                runner.RunSpec(program, command, variables, hidden, config, folder, keeper, offline), link, _say
            )
        except BaseException:
            with suppress(HaltlineError):
                if link.spool.header.token and not link.spool.header.proof:
                    link.prove(RunnerProof(state="terminated"))
                    link.call("POST", f"/v1/sessions/{segment(link.session_id)}/end")
            raise
        finally:
            if link.spool.header.proof and not ours:
                deliver_in_background(folder, operator.http)
        if offline and not link.spool.header.proof:  # it was registered on the way
            background.submit(store.sync, operator.post)
        if ours:
            _let_it_settle(operator, f"/v1/sessions/{segment(link.session_id)}")
    raise typer.Exit(status)


def _say(line: str) -> None:
    report(f"haltline: {line}")


def _find(name: str) -> str:
    """Exit as a shell does, before there is a session to leave behind."""
    if program := shutil.which(name):
        return program
    exists = os.sep in name and os.path.exists(name)
    _say(f"{name}: {'not executable' if exists else 'command not found'}")
    raise typer.Exit(126 if exists else 127)


def _current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InvalidError("the current folder no longer exists") from None


def _let_it_settle(operator: Client, path: str) -> None:
    """Our system is about to stop: let it record the end, and finish an incident."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    with suppress(HaltlineError):
        while operator.get(path)["state"] in ("active", "containing") and time.monotonic() < deadline:
            time.sleep(0.05)
