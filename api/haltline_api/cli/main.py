"""The `haltline` command."""

import sys


def main() -> None:
    if sys.argv[1:2] == ["hook"]:  # runs before each of an agent's tool calls, so it cannot wait for Typer to load
        from haltline_api.cli import hook

        sys.exit(hook.main(sys.argv[2:]))
    from haltline_api.cli.group import run

    run(sys.argv[1:] or ["--help"])
