"""Who is behind an event: the programs that may have done it, and how a finding names them."""

from haltline.detect.facts.processes import TrackedProcess
from haltline.detect.facts.state import EventContext
from haltline.detect.facts.views import Fields
from haltline.detect.shell.programs.files import ARCHIVERS
from haltline.detect.shell.programs.inline import INTERPRETERS
from haltline.detect.shell.programs.text import PRINTERS
from haltline.detect.shell.programs.wrappers import SHELLS, WRAPPERS
from haltline.detect.shell.values import program_name

GLUE = (
    SHELLS
    | WRAPPERS
    | frozenset(
        [
            "cd",
            "pushd",
            "popd",
            "echo",
            "printf",
            "true",
            "false",
            ":",
            "test",
            "[",
            "set",
            "eval",
            "source",
            ".",
            "sleep",
            "exit",
            "trap",
            "read",
        ]
    )
)
"""These start other programs or steer the shell, and do nothing themselves."""
LOOKERS = PRINTERS | frozenset(
    [
        "ls",
        "stat",
        "du",
        "df",
        "wc",
        "file",
        "tree",
        "pwd",
        "which",
        "dirname",
        "basename",
        "realpath",
        "printenv",
        "date",
    ]
)
OFFLINE = GLUE | LOOKERS | ARCHIVERS | frozenset(["cp", "mv", "rm", "mkdir", "find", "touch", "chmod", "ln"])


def programs(context: EventContext) -> list[str]:
    """One program where the event names it. A shell or an interpreter stands for the commands that it was given."""
    own = program_name(context.event.get("process", ""))
    process = context.attributed_process
    if not process or (own and own not in GLUE and own not in INTERPRETERS):
        return [own]
    if own in INTERPRETERS:
        return [own, *(name for name in process.programs if name not in OFFLINE and name not in ("git", "ssh", "curl"))]
    return [name for name in process.programs if name not in GLUE] or [own]


def is_genuine(context: EventContext) -> bool:
    """A program that the session built or fetched is not git, or ssh, for being called so."""
    return is_installed(context, context.event.get("process", ""))


def is_installed(context: EventContext, image: str) -> bool:
    layout = context.state.layout
    if not image.startswith("/"):
        return True
    if layout.temporary(image) or any(ownership.owns(image) for ownership in context.state.ownership):
        return False
    if layout.place(image) == "workspace":
        return layout.replaceable(image)
    return layout.in_home(image) is None or "/bin/" in image or layout.replaceable(image)


def identity(context: EventContext) -> Fields:
    """The fields that every view has. The dictionary is the caller's to add to."""
    event, process = context.event, context.process
    image = event.get("process")
    if process is None or context.guessed:
        fields = _names((image or "")[:512], "", "", False)
    else:
        fields = _identity_in(process, image)
    if "pid" in event:
        fields["ProcessId"] = event["pid"]
    if "user" in event:
        fields["User"] = event["user"]
    return fields


def _identity_in(process: TrackedProcess, image: str | None) -> Fields:
    tree = process.tree
    root = (tree.program, tree.line) if tree else ("", "")
    is_root = bool(tree and tree.id == process.event_id and not image)
    fields = _names((image or process.image)[:512], *root, is_root)
    if line := process.text or process.line:
        fields["CommandLine"] = line
    if process.parent_image:
        fields["ParentImage"] = process.parent_image
    if process.user:
        fields["User"] = process.user
    if tree and tree.id:
        fields["tree"] = tree.id
    return fields


def _names(image: str, root_program: str, root_line: str, is_root: bool) -> Fields:
    program = program_name(image)
    if not program:
        return {"actor": root_line or "a process"}
    actor = f"{program}, started by {root_line},"
    if is_root or program == root_program or not root_line:
        actor = root_line or program
    return {"Image": image, "program": program, "actor": actor}
