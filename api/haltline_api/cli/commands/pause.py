"""Pause all automatic response, or lift the pause."""

from typing import Annotated

import typer

from haltline.model.errors import InvalidError
from haltline_api.cli.client import Client
from haltline_api.cli.output import OutputFormat, OutputOption, print_json, say, visible

app = typer.Typer()


@app.command()
def pause(
    reason: Annotated[str, typer.Option(help="Why. It is shown to whoever asks.")] = "",
    tenant: Annotated[str | None, typer.Option(help="Only this tenant.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Arm the switch again.")] = False,
    status: Annotated[bool, typer.Option("--status", help="Only say whether it is paused.")] = False,
    output: OutputOption = OutputFormat.text,
) -> None:
    """While paused, a kill finding pages a person and touches nothing. Manual kills still work."""
    if lift and status:
        raise InvalidError("give --lift or --status, not both")
    client = Client.connect()
    method = "GET" if status else "DELETE" if lift else "PUT"
    reply = client.request(method, "/v1/pause", {"reason": reason} if method == "PUT" else None, tenant=tenant).json()
    if output is OutputFormat.json:
        print_json(reply)
        return
    for order in reply["pauses"]:
        scope = f"tenant {order['tenant']}" if order["tenant"] else "every tenant"
        scope += f" in {', '.join(order['regions'])}" if order["regions"] else ""
        say(visible(f"Paused for {scope} by {order['by']} since {order['since']}: {order['reason']}"))
    if not reply["paused"]:
        say("Automatic response is on.")
    if lift and client.get("/v1/incidents", state="awaiting_approval", limit=1, tenant=tenant)["items"]:
        say("Some incidents still wait for a person: `haltline incidents --state awaiting_approval`.")
