"""Put a backup in a data folder's place, with later erasures applied again, and verify it."""

import logging
import shlex
import signal
from pathlib import Path
from typing import Annotated

import structlog
import typer

from haltline.local.backup import restore as restoring
from haltline.local.signals import until_stopped
from haltline.model.times import format_time
from haltline.settings import Settings
from haltline_api.cli.commands._local import HALTLINE, report
from haltline_api.cli.output import say, visible

app = typer.Typer()


@app.command(help=f"{__doc__} Exit 0: intact; 1: restored, but a chain is broken; 2 or 3: nothing was changed.")
def restore(
    file: Annotated[Path, typer.Argument(help="An archive from `haltline backup`.")],
    data_dir: Annotated[Path | None, typer.Option(help="The data folder to make.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Set aside a data folder that is not empty.")] = False,
    old_data_dir: Annotated[
        Path | None, typer.Option(help="The folder that knows what was decided since (default: the one replaced).")
    ] = None,
    erasures: Annotated[
        list[Path] | None, typer.Option(help="Proofs: `haltline erase --list`, or the checkpoint file. Repeatable.")
    ] = None,
    key: Annotated[Path | None, typer.Option(metavar="PEM", help="The public key, if it was rotated since.")] = None,
    hold: Annotated[list[str] | None, typer.Option(help="A session to put under legal hold. Repeatable.")] = None,
) -> None:
    settings = Settings.load().model_copy(update={"data_dir": data_dir} if data_dir else {})
    request = restoring.RestoreRequest(file, replace, old_data_dir, erasures or (), key, hold or ())
    # What is logged is only retries, while the private broker starts.
    logging.disable()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    with until_stopped(signal.SIGHUP):
        restored = restoring.restore(settings, request, HALTLINE, report)
        say(f"Restored {settings.data_dir} to {format_time(restored.manifest.created)}.")
        _show_decisions(restored, bool(erasures))
        _show_verification(restored)
        if restored.set_aside:
            say(f"The old folder is now {restored.set_aside}. Nothing expires in it: delete it when you can.")
        say(f"Start it with `haltline up --data-dir {shlex.quote(str(settings.data_dir))}` and your usual policy.")
        raise typer.Exit(1 if restored.outcome.broken else 0)
    report("haltline: the restore was interrupted")
    raise typer.Exit(3)


def _show_decisions(restored: restoring.Restored, has_proofs: bool) -> None:
    outcome = restored.outcome
    if restored.learnt_from or has_proofs:
        say(f"Erasures applied again: {outcome.erased}.")
    else:
        say(
            "WARNING: with neither the old data folder nor --erasures, no later erasure was applied again. "
            "Any session that was erased after the backup is back."
        )
    if restored.learnt_from:
        say("Holds, tokens, locks, pauses and incidents were brought up to date from the old folder.")
    else:
        say(
            "WARNING: without the old data folder, holds, tokens, locks, pauses and incidents are as they were at the "
            "backup. Revoke again any token that was revoked since. A session held since can expire at the next start: "
            "to prevent that, restore with --hold."
        )
    if restored.unreadable:
        say(f"WARNING: the old folder is damaged, so later decisions may be missing: {', '.join(restored.unreadable)}")
    for session in outcome.kept:
        say(f"Not erased, because it is under a later legal hold: {visible(session)}")
    say(f"Sessions under legal hold: {outcome.holds}.")
    for session in outcome.unfinished:
        say(f"The response to {visible(session)} was under way, and carries on at the next start.")


def _show_verification(restored: restoring.Restored) -> None:
    for item in restored.outcome.broken:
        name = visible(item["id"] or f"with uid {item['uid']}")
        say(f"ALTERED: session {name} of {visible(item['tenant'])}: {visible(item['fault']['message'])}")
    states = ", ".join(f"{count} {state}" for state, count in sorted(restored.outcome.states.items()))
    say(f"Verified every session: {states or 'there are none'}.")
