"""What the rules remember of a running command, and of what its process tree has done so far."""

from dataclasses import dataclass, field

from haltline.detect.facts.views import Fields


@dataclass(slots=True, eq=False)
class ProcessTree:
    id: str
    line: str
    program: str
    taken: dict[str, int] = field(default_factory=dict)
    """When each store was first taken."""
    evidence: list[str] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)
    """Stores that the command's text only loads, or takes one token from."""
    installing: bool = False
    remote_shell: bool = False
    metadata_credentials: bool = False
    wipes_workspace: bool = False
    seen: bool = True
    """Its command was reported. If not, it may be a part of the agent, which talks to allowed hosts all the time."""
    served: list[str] = field(default_factory=list)
    """Stores that it was seen to use: it connected to their own service, or loaded them as settings."""
    upload: Fields | None = None
    """The latest, in case the read before it is reported late."""


@dataclass(slots=True, eq=False)
class TrackedProcess:
    """A command, standing also for its descendants that have no command event of their own."""

    event_id: str
    image: str
    line: str
    programs: list[str]
    cwd: str
    at_us: int
    tree: ProcessTree | None
    trusted: bool
    """Reported from outside the sandbox."""
    ppid: int | None = None
    user: str = ""
    parent_image: str = ""
    hosts: bool = False
    """Each command that it starts is the root of a tree."""
    may_be_agent: bool = False
    wraps: bool = False
    """A shell or wrapper, which may turn into its command under the same pid."""
    feeds_shell: bool = False
    """Its text starts a shell, as `curl ... | sh` does. That shell is part of the command."""
    git_folder: str = ""
    """Where its text has git change files."""
    approved: bool = False
    named: frozenset[int] = frozenset()
    """Subfolders of the workspace."""
    allowed: frozenset[int] = frozenset()
    """The paths, hosts and steps of an approved or role-allowed command."""
    text: str = ""
    """More of `line`, for rules to match."""
    timed: bool = False
    """`at_us` is the time that its sender gave."""
    skew_us: int = 0
    """How far the sender's clock has jumped back since it started."""
    pid: int | None = None
    """The command's own, which tells it from those descendants."""
    tools: str = ""
    """The kinds of sender that it runs, with spaces between."""
