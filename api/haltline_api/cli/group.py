"""The group of all commands. It imports only the one that is called, so that each starts quickly."""

import ast
import gc
import importlib
import io
import pkgutil
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from haltline.model.errors import HaltlineError, UnavailableError
from haltline_api.cli import commands
from haltline_api.cli.output import complain

_LIST = re.compile(r"<list\[(.+)\]>\.*")


class _LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        names = (module.name for module in pkgutil.iter_modules(commands.__path__) if module.name[0] != "_")
        options["commands"] = [TyperCommand(name) for name in names]
        super().__init__(**options)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, command in self.commands.items():
            source = Path(commands.__path__[0], f"{name}.py").read_bytes()
            command.help = (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]
        super().format_help(ctx, formatter)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        gc.disable()  # loading makes many objects and no garbage
        module = importlib.import_module(f"{commands.__name__}.{name}")
        gc.enable()
        module.app._add_completion = False
        return name, _without_python_types(typer.main.get_command(module.app)), rest


app = typer.Typer(cls=_LazyGroup, add_completion=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("haltline", version("haltline"))
        raise typer.Exit


@app.callback()
def haltline(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """The audit log and kill switch for AI coding-agent sessions."""


def _without_python_types(command: Any) -> Any:
    """Typer's help shows each parameter's annotation, such as `<bool>` for a flag and `<list[Path]>` for files."""
    context = typer.Context(command)
    for parameter in command.get_params(context):
        shown = parameter.display_type_rich(context) or ""
        plain = None if shown == "<bool>" else _LIST.sub(lambda found: f"<{found[1].lower()}>...", shown)
        parameter.display_type_rich = lambda ctx, plain=plain: plain
    for subcommand in getattr(command, "commands", {}).values():
        _without_python_types(subcommand)
    return command


def run(arguments: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whatever the locale: JSON must be UTF-8, and agents write anything
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx's optional CLI, which is slow to import
    try:
        # Not `app()`, whose tracebacks can show local variables, tokens among them.
        _without_python_types(typer.main.get_command(app))(arguments, prog_name="haltline")
    except HaltlineError as error:
        complain(f"haltline: {error}")
        sys.exit(3 if isinstance(error, UnavailableError) else 2)
