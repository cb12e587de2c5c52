"""Show or rotate the key that signs evidence."""

from pathlib import Path
from typing import Annotated

import typer

from haltline.model.errors import InvalidError
from haltline.record.evidence.signing import KEY_FILE, Keyring, SigningSettings
from haltline.settings import Settings
from haltline_api.cli.client import Client
from haltline_api.cli.output import say

app = typer.Typer(help=__doc__, no_args_is_help=True)


@app.command()
def show() -> None:
    """Print the public key as PEM, followed by those it replaced."""
    say(Client.connect().request("GET", "/v1/key").text.strip())


@app.command()
def rotate(data_dir: Annotated[Path | None, typer.Option(help="The system's data folder.")] = None) -> None:
    """Replace the key file on this machine. Running roles take it up at once, and old signatures still verify."""
    settings = Settings.load()
    path = SigningSettings.load().signing_key_file or (data_dir or settings.data_dir) / KEY_FILE
    if not path.exists():
        raise InvalidError(f"there is no signing key at {path}: use --data-dir or HALTLINE_SIGNING_KEY_FILE")
    say(f"now signing with key {Keyring(path).rotate()}, kept in {path}")
    say("Copy that file to every machine that runs a role, and give auditors the output of `haltline keys show`.")
