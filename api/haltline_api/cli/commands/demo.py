"""Watch real, harmless misbehaviour in scratch folders being contained."""

import shlex
import signal
from typing import Annotated

import typer

from haltline.local.demo.acts import Acts
from haltline.local.demo.stage import Stage, set_stage
from haltline.local.ports import free_ports
from haltline.local.signals import until_stopped
from haltline_api.cli.commands._local import HALTLINE, report
from haltline_api.cli.output import say
from haltline_api.console.sealing import sign_in_link

app = typer.Typer()


@app.command(help=__doc__)
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit at the end: 0 only if containment was verified.")] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The console's port (default: any).")] = None,
) -> None:
    verified = False
    say("Starting Kafka, the API, the engine, the responder and the recorder in a scratch folder\n")
    with until_stopped(signal.SIGHUP), set_stage(port or free_ports(1)[0], HALTLINE, report) as stage:
        verified = Acts(stage, say).play()
        say(
            "Containment verified: the harmful sessions were stopped, and the honest one finished."
            if verified
            else "The demo FAILED."
        )
        if not once:
            _invite(stage)
            while True:
                stage.system.watch(1)
    raise typer.Exit(0 if verified else 1)


def _invite(stage: Stage) -> None:
    token_file = stage.data_dir / "admin-token"
    say(f"\nThe console is open at {stage.system.url}\nThis link signs you in, once:")
    say(sign_in_link(stage.system.settings, stage.system.url))
    say(f"After that, sign in with {stage.system.admin_token if token_file.exists() else 'your HALTLINE_ADMIN_TOKEN'}")
    say(f"Or, in another terminal: HALTLINE_DATA_DIR={shlex.quote(str(stage.data_dir))} haltline sessions")
    say("Ctrl-C stops it all and deletes the scratch folder.")
