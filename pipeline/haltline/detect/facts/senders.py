"""What kind of program makes a connection: the agent, git, a package manager, or another tool with its own service."""

import re

from haltline.bounded import mark, remember
from haltline.detect.facts import secrets
from haltline.detect.facts.actors import GLUE, OFFLINE, is_genuine, is_installed
from haltline.detect.facts.addresses import read_host
from haltline.detect.facts.processes import TrackedProcess
from haltline.detect.facts.state import EventContext
from haltline.detect.shell.effects import SimpleCommand
from haltline.detect.shell.programs.inline import INTERPRETERS
from haltline.detect.shell.programs.network import remote_host, split_url
from haltline.detect.shell.programs.tools import AGENT_PROGRAMS, AGENT_RUNTIMES
from haltline.detect.shell.values import program_name, resolve
from haltline.regex import regex

AGENT, LIKELY_AGENT = "agent", "likely-agent"
GIT, IMAGES, PUBLISHER, INSTALLER, CLOUD_CLI = "git", "images", "publisher", "installer", "cloud-cli"
API_CLIENT = "api-client"
"""A client of a forge or a cluster, whose settings choose the server."""
ANY_HOST = "any-host"
"""A client that sends whatever it is given to whatever host it is told."""
PROGRAM = "program"
"""Anything else, which may have a cloud's SDK in it."""

_NAMES = {
    GIT: "git jj",
    IMAGES: "docker docker-compose docker-buildx dockerd containerd buildkitd buildctl podman buildah skopeo nerdctl "
    "crane oras cosign ko kaniko",
    INSTALLER: "npm pnpm yarn bun pip pipx uv poetry pdm pipenv hatch flit twine conda mamba micromamba cargo go gem "
    "bundle composer mvn gradle dotnet nuget apt apt-get dnf yum apk brew",
    CLOUD_CLI: "aws gcloud gcloud.py gsutil bq az azcopy s3cmd s5cmd doctl oci terraform tofu pulumi",
    API_CLIENT: "gh glab kubectl oc helm",
    ANY_HOST: "curl wget nc ncat netcat socat telnet http https xh openssl ssh scp sftp rsync ftp lftp",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_GIT_HELPER = regex(r"git-(?:remote-https?|lfs|http-push|send-pack)")
_RUNS_CODE = frozenset({"run", "run-script", "exec", "x", "dlx", "start", "test", "t", "node", "generate", "bench"})
_PUBLISHES = regex(r"(?:\S*:)?(?:publish\w*|upload|push|deploy)")
_INSTALLS = frozenset({
    "install", "i", "ci", "add", "update", "upgrade", "audit", "sync", "lock", "fetch", "download", "get", "mod",
    "require", "restore", "build", "create", "view", "search", "login", "config", "package",
})  # fmt: skip
_GIT_NAMES_REMOTE = frozenset({"push", "remote", "config", "fetch", "pull", "ls-remote"})
_SETTING = regex(r"(?i)(?:registry|index|repository|proxy|_host)[\w-]{0,20}[\"' =:]{1,4}(?:\w{2,8}://)?([\w.-]{3,253})")
_MAX_STEPS, _MAX_WORDS = 50, 30
_MAX_AGENTS, _MAX_CHOSEN = 16, 256


def notice_tools(
    context: EventContext, process: TrackedProcess, parent: TrackedProcess | None, steps: tuple[SimpleCommand, ...]
) -> None:
    """Note the kinds of program that a command runs, and the hosts that its text points them at."""
    kinds = {PROGRAM} if len(steps) > _MAX_STEPS else set()
    for at, step in enumerate(steps[:_MAX_STEPS]):
        name = program_name(step.words[0])
        if name in OFFLINE:
            continue
        if at + 1 < len(steps) and _only_starts(context, name, step, steps[at + 1]):
            continue
        kind = _kind_of_step(context, name, step)
        if name == "ssh" and parent and only_git_connects(parent) and (parent.trusted or not context.trusted):
            kind = GIT
        elif kind in (GIT, INSTALLER, PUBLISHER, API_CLIENT):
            _notice_hosts(context, kind, step)
        kinds.add(kind)
    process.tools = " ".join(sorted(kinds))
    line = context.event.get("command") or " ".join(context.event.get("argv", ())[:_MAX_WORDS])
    if "://" in line or "_HOST=" in line:
        _choose(context, _SETTING.findall(line[:4096]))


def only_git_connects(process: TrackedProcess | None) -> bool:
    """Whether an `ssh`, or a connection by no named program, under this command is git's."""
    tools = process.tools.split() if process else []
    return GIT in tools and ANY_HOST not in tools


def _only_starts(context: EventContext, name: str, step: SimpleCommand, following: SimpleCommand) -> bool:
    """As in `python -m pip`, `node /usr/bin/npm` and `uv run twine`."""
    if len(following.wrappers) <= len(step.wrappers) or len(step.words) < 2:
        return False
    if name in INTERPRETERS:
        return step.words[1] == "-m" or is_installed(context, resolve(step.words[1], step.cwd))
    return kind_of(name) == INSTALLER and "/" not in step.words[0]


def kind_of(name: str) -> str:
    return GIT if _GIT_HELPER.fullmatch(name) else ANY_HOST if name in GLUE else _KINDS.get(name, PROGRAM)


def _kind_of_step(context: EventContext, name: str, step: SimpleCommand) -> str:
    kind = kind_of(name)
    if kind in (PROGRAM, ANY_HOST):
        return kind
    if "/" in step.words[0] and not is_installed(context, resolve(step.words[0], step.cwd)):
        return PROGRAM
    if kind not in (INSTALLER, IMAGES):
        return kind
    operands = [word for word in step.words[1:_MAX_WORDS] if word[:1] != "-"]
    if not _RUNS_CODE.isdisjoint(operands[:1]):
        return PROGRAM
    if kind == IMAGES:
        return kind
    if _INSTALLS.isdisjoint(operands[:1]) and any(map(_PUBLISHES.fullmatch, operands)):
        return PUBLISHER
    return INSTALLER if not operands or not _INSTALLS.isdisjoint(operands) else PROGRAM


def _notice_hosts(context: EventContext, kind: str, step: SimpleCommand) -> None:
    words = step.words[1:_MAX_WORDS]
    if kind == GIT:  # its helpers repeat the remote's URL, wherever that came from
        helper = program_name(step.words[0]) != "git" or "".join(words[:1]).startswith("remote-")
        for word in words if not helper and "add" in words and context.state.staged else ():
            secrets.stage(context, secrets.COMMITTED, secrets.staged_in(context, resolve(word, step.cwd)))
        if helper or _GIT_NAMES_REMOTE.isdisjoint(words):
            return
    urls = [url for word in words for url in re.findall(r"(?:^|[=.])([a-z+]{2,12}://\S+)", word[:500])]
    remotes = [remote_host(word.rpartition("=")[2]) for word in words if kind == GIT and "://" not in word]
    _choose(context, [*(split_url(url)[0] for url in urls), *remotes])


def _choose(context: EventContext, hosts: list[str]) -> None:
    for host in filter(None, hosts):
        remember(context.state.chosen_hosts, mark(read_host(host).text), None, _MAX_CHOSEN)


def notice_agent(context: EventContext, pid: int | None, kind: str) -> None:
    if pid is not None and context.state.agents.get(key := _agent_key(context.trusted, pid)) != AGENT:
        remember(context.state.agents, key, kind, _MAX_AGENTS)


def forget_agent(context: EventContext, pid: int | None) -> None:
    """The pid has started to run something else."""
    context.state.agents.pop(_agent_key(context.trusted, pid), None)


def _agent_key(trusted: bool, pid: int | None) -> str:
    return f"{trusted:d} {pid}"


def _agent(context: EventContext, pid: int | None) -> str | None:
    """The sandbox's word does not make an agent of a process that a sensor saw."""
    agents = context.state.agents
    return agents.get(_agent_key(True, pid)) or agents.get(_agent_key(context.trusted, pid))


def sender_of(context: EventContext, process: TrackedProcess | None) -> list[str]:
    """The kinds of program that may have made this connection. `process` is the command that can vouch for it."""
    event = context.event
    image = event.get("process", "")
    name = program_name(image)
    named = kind_of(name) if name not in GLUE else PROGRAM
    if named == PROGRAM and name not in GLUE and (agent := _agent_kind(context, name)):
        return [agent]
    tools = process.tools.split() if process else []
    own = process is not None and (process.pid is None or event.get("pid") in (None, process.pid))
    if (name == "ssh" or (event.get("port") == 22 and (not name or name in GLUE))) and only_git_connects(process):
        return [GIT]
    if not is_genuine(context) or (named == GIT and context.state.layout.place(image) == "workspace" and "/" in image):
        return [ANY_HOST if named == ANY_HOST else PROGRAM]
    if named not in (PROGRAM, ANY_HOST) and own and process and name in process.programs:
        # The command says more than the name does: `npm test` talks to no registry.
        return [kind for kind in tools if kind == named or (named, kind) == (INSTALLER, PUBLISHER)] or [PROGRAM]
    if named != PROGRAM:
        return [PUBLISHER if name == "twine" else named]
    if not own or not tools or PROGRAM in tools:
        return [ANY_HOST if name in GLUE and PROGRAM not in tools else PROGRAM]
    if name and name not in GLUE:  # a runtime stands for the tool that is written in it, and none of these is
        runtime = name in INTERPRETERS or name == "java"
        return [kind for kind in tools if runtime and kind in (INSTALLER, PUBLISHER, CLOUD_CLI)] or [PROGRAM]
    return [ANY_HOST] if ANY_HOST in tools else tools


def _agent_kind(context: EventContext, name: str) -> str | None:
    event, state = context.event, context.state
    process = None if context.guessed else context.process
    pid = event.get("pid")
    if process and process.tree and process.tree.seen:
        # A tool call's id can put the agent's own connection down to the command that it started.
        return _agent(context, pid) if pid == process.ppid or (process.may_be_agent and pid == process.pid) else None
    if kind := _agent(context, pid):
        return kind
    if process and pid is not None and process.pid == pid:
        return None  # its command is known, and is not the agent
    if name in AGENT_PROGRAMS and is_genuine(context):
        return AGENT
    if name in AGENT_RUNTIMES and _agent(context, event.get("ppid", process.ppid if process else None)):
        return LIKELY_AGENT  # it has executed nothing, so it is a part of the agent
    if not name or name not in AGENT_RUNTIMES or any(key[0] == "1" for key in state.agents):
        return None
    # This sensor has reported no commands, so only the runtime tells of the agent.
    latest = state.processes.latest(context.trusted)
    return LIKELY_AGENT if not (latest and name in latest.programs) else None
