"""Show or confirm how long each region keeps its records."""

from typing import Annotated

import typer

from haltline_api.cli.client import Client, segment
from haltline_api.cli.output import OutputFormat, OutputOption, print_json, print_table, say

app = typer.Typer(help=__doc__, no_args_is_help=True)


@app.command()
def show(
    if_kept: Annotated[str | None, typer.Option("--if", help="Count for this retention, such as 30d.")] = None,
    output: OutputOption = OutputFormat.text,
) -> None:
    """Each region's retention, and what the policy's would delete where it is shorter."""
    regions = Client.connect().get("/v1/retention", retention=if_kept)["items"]
    if output is OutputFormat.json:
        for region in regions:
            print_json(region)
        return
    rows = ((one["region"], one["retention"], one["policy"], _amount(one["would_delete"])) for one in regions)
    print_table(("region", "in force", "policy", "would delete"), rows)
    for one in regions:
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
