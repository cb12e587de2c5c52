"""List, add and lift the locks that refuse new sessions."""

from typing import Annotated, Any

import typer

from haltline.urls import segment
from haltline_api.cli.client import Client
from haltline_api.cli.output import OutputFormat, OutputOption, print_list, print_result

app = typer.Typer(help=__doc__)

_COLUMNS = ("id", "approved_by", "agent", "tenant", "by", "since", "reason")


@app.callback(invoke_without_command=True)
def list_locks(context: typer.Context, output: OutputOption = OutputFormat.text) -> None:
    if not context.invoked_subcommand:
        _print(list(Client.connect().items("/v1/locks")), output)


@app.command()
def add(
    approved_by: str | None = None,
    agent: str | None = None,
    tenant: str | None = None,
    reason: Annotated[str, typer.Option(help="Whoever is refused is told this.")] = "",
    output: OutputOption = OutputFormat.text,
) -> None:
    """Refuse new sessions that match every option given. To stop running ones too, use `haltline kill --lock`."""
    body = {"approved_by": approved_by, "agent": agent, "tenant": tenant, "reason": reason}
    _print([Client.connect().post("/v1/locks", body)], output)


@app.command()
def lift(lock: Annotated[str, typer.Argument(help="The lock's id.")], output: OutputOption = OutputFormat.text) -> None:
    """Let such sessions start again."""
    lifted = Client.connect().request("DELETE", f"/v1/locks/{segment(lock)}").json()
    print_result(output, lifted, f"Lifted {lifted['id']}.")


def _print(locks: list[dict[str, Any]], output: OutputFormat) -> None:
    print_list(output, locks, _COLUMNS, row=lambda lock: [lock[key] or "*" for key in _COLUMNS], empty="No locks.")
