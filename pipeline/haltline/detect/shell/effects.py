"""The result of reading a command."""

from typing import Literal, NamedTuple

from haltline.detect.shell.values import Source

Kind = Literal[
    "delete", "move", "write", "make", "fill", "unpack", "wipe_disk", "print", "load", "connect", "listen",
    "run_download", "push", "publish", "change_infrastructure", "reset_database", "install_scripts",
    "disable_haltline", "unchecked_agent", "edit_service", "edit_git_hook", "git_work",
]  # fmt: skip
"""`make` creates a folder that may already exist; `fill` creates one that cannot have. `load` uses a file's values
without showing them."""

Client = Literal["web", "socket", "ssh", "lookup", "other"]


class Step(NamedTuple):
    """One simple command, expanded."""

    words: tuple[str, ...]
    cwd: str
    wrappers: tuple[tuple[str, ...], ...] = ()
    """The same command with `sudo`, `env` and the like still in front."""


class Effect(NamedTuple):
    kind: Kind
    step: Step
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
    steps: tuple[Step, ...]
    effects: tuple[Effect, ...]
    complete: bool
    """False if the budget of work ran out. The effects found until then still hold."""
    work: int
    failure: Exception | None = None
    """A bug that kept part of the command from being read."""
