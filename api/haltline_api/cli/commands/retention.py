"""Show or confirm how long each region keeps its records."""

from typing import Annotated, Any

import typer

from haltline.urls import segment
from haltline_api.cli.client import Client
from haltline_api.cli.output import OutputFormat, OutputOption, print_list, say

app = typer.Typer(help=__doc__, no_args_is_help=True)


@app.command()
def show(
    if_kept: Annotated[str | None, typer.Option("--if", help="Count for this retention, such as 30d.")] = None,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Each region's retention, and what the policy's would delete where it is shorter."""
    regions = Client.connect().get("/v1/retention", retention=if_kept)["items"]
    print_list(output, regions, ("region", "in force", "policy", "would delete"), row=_row)
    for one in regions if output is OutputFormat.text else ():
        if one["awaits_confirmation"]:
            say(f"To shorten {one['region']} to {one['policy']}: haltline retention confirm {one['region']}")


@app.command()
def confirm(region: str, yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False) -> None:
    """Put the policy's shorter retention in force, after showing what it deletes."""
    client = Client.connect()
    [one] = client.get("/v1/retention", region=region)["items"]
    if not one["awaits_confirmation"]:
        say(f"{region} already keeps its records for {one['retention']}, as the policy says")
        return
    say(f"Shortening {region} from {one['retention']} to {one['policy']} deletes {_amount(one['would_delete'])}.")
    if not yes:
        typer.confirm("This cannot be undone. Go ahead?", abort=True)
    done = client.request("PUT", f"/v1/retention/{segment(region)}", {"retention": one["policy"]}).json()
    say(f"{region} now keeps its records for {done['retention']}")


def _amount(counts: dict[str, int]) -> str:
    return f"{counts['records']} records of {counts['sessions']} sessions" if counts["records"] else "nothing"


def _row(region: dict[str, Any]) -> list[str]:
    return [region["region"], region["retention"], region["policy"], _amount(region["would_delete"])]
