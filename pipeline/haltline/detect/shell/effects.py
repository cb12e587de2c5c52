"""The result of reading a command."""

from typing import Literal, NamedTuple

from haltline.detect.shell.values import Source

Kind = Literal[
    "delete", "move", "write", "make", "fill", "unpack", "wipe_disk", "print", "load", "connect", "listen",
    "run_download", "push", "publish", "change_infrastructure", "reset_database", "install_scripts",
    "disable_haltline", "unchecked_agent", "edit_service", "edit_git_hook", "git_work", "clone", "open", "alter",
    "start_haltline", "unhooked_agent", "discard_work", "remove_volumes", "sync_deletes", "delete_if_empty",
]  # fmt: skip
"""`make` creates a folder that may already exist; `fill` creates one that cannot have, and `clone` a repository.
`load` uses a file's values without showing them. A program that is not modelled may `open` or `alter` a path that it is
given. `delete_if_empty` is what a delete becomes if the variables that the command does not set are empty."""

Client = Literal["web", "socket", "ssh", "lookup", "other"]


class SimpleCommand(NamedTuple):
    """One simple command, expanded."""

    words: tuple[str, ...]
    cwd: str
    wrappers: tuple[tuple[str, ...], ...] = ()
    """The same command with `sudo`, `env` and the like still in front."""


class Effect(NamedTuple):
    kind: Kind
    step: SimpleCommand
    path: str = ""
    new_path: str = ""
    recursive: bool = False
    certain: bool = True
    """False where the path rests on an assumed working folder, or the host is only a description."""
    sources: frozenset[Source] = frozenset()
    host: str = ""
    port: int | None = None
    client: Client = "other"
    url: str = ""
    payload: str = ""
    """The literal text that a connection carries, or that a file is overwritten with."""
    shell: bool = False


class Analysis(NamedTuple):
    steps: tuple[SimpleCommand, ...]
    effects: tuple[Effect, ...]
    complete: bool
    """False if the budget of work ran out. The effects found until then still hold."""
    work: int
    failure: Exception | None = None
    """A bug that kept part of the command from being read."""
