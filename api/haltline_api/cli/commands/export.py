"""Save a session's signed evidence."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from haltline.model.errors import explaining_os_errors
from haltline.urls import segment
from haltline_api.cli.client import Client
from haltline_api.cli.output import say

app = typer.Typer()


@app.command(help=f"{__doc__} Check it with `haltline verify`.")
def export(
    session: Annotated[str, typer.Argument(help="The session's id.")],
    file: Annotated[Path | None, typer.Option("--file", "-f", help="Instead of standard output.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Where several tenants have this id.")] = None,
) -> None:
    evidence = Client.connect(timeout=600).request("GET", f"/v1/sessions/{segment(session)}/export", tenant=tenant)
    if file:
        with explaining_os_errors(f"cannot write {file}"):
            file.write_bytes(evidence.content)
    elif sys.stdout.isatty():
        say(evidence.text.rstrip("\n"))
    else:
        sys.stdout.buffer.write(evidence.content)
