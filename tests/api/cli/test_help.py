"""What `--help` and `--version` print, for every command."""

import pkgutil
import re
from importlib import import_module
from importlib.metadata import version

import pytest
import typer

from haltline_api.cli import commands
from haltline_api.cli.group import run

NAMES = [module.name for module in pkgutil.iter_modules(commands.__path__) if not module.name.startswith("_")]


@pytest.fixture
def printed(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def printed(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            run(list(arguments))
        assert ended.value.code == status
        return "".join(capsys.readouterr())

    return printed


def paths(command, *path):
    yield path
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from paths(subcommand, *path, name)


@pytest.mark.parametrize("name", NAMES)
def test_no_help_shows_a_python_type(printed, name):
    for path in paths(typer.main.get_command(import_module(f"{commands.__name__}.{name}").app), name):
        text = printed(*path, "--help")
        assert f"Usage: haltline {' '.join(path)} " in text
        assert not re.findall(r"<bool|list\[|Path\b|--install-completion", text)


def test_the_overview_says_what_each_command_does(printed):
    text = printed("--help")
    assert [name for name in NAMES if not re.search(rf" {name} +[A-Z]", text)] == []
    assert ("--version" in text, "<bool>" in text) == (True, False)


def test_the_version_is_the_packages(printed):
    assert printed("--version") == f"haltline {version('haltline')}\n"


def test_a_misspelt_command_gets_a_suggestion(printed):
    assert "Did you mean 'sessions'?" in printed("sesions", status=2)
