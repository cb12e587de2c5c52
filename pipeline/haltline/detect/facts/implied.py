"""The implied allowlist: where none is written, a destination is listed for a sender whose own service it is."""

from collections.abc import Iterable

from haltline.detect.facts import secrets, senders, services
from haltline.detect.facts.addresses import Host
from haltline.detect.facts.bounded import mark, remember
from haltline.detect.facts.processes import Process, Tree
from haltline.detect.facts.state import Moment
from haltline.detect.facts.stores import APPLICATION_SECRETS, is_own_service
from haltline.detect.shell.values import program_name

PUBLISH = mark("publish")
"""Among a command's allowed names: wherever its registry is."""

_PERSONAL_KEYS = frozenset({"ssh", "gnupg", "system"})
"""No build or deployment has a reason to take these."""
_PROXY_PORTS = (1080, 3128, 8118)
_LARGEST_MODEL_REQUEST = 32_000_000
_LARGEST_REGISTRY_QUERY = 1_000_000
_MAX_MODEL_HOSTS = 32


def is_implied(moment: Moment, host: str, tree: Tree | None) -> bool:
    """`tree` is the one that answers for the connection."""
    process = moment.witness if tree or not moment.guessed else None
    kinds = senders.sender_of(moment, process)
    if senders.AGENT in kinds or senders.LIKELY_AGENT in kinds:
        return _is_model_host(moment, host, tree, certain=senders.AGENT in kinds)
    if PUBLISH in moment.allowed_names and not (tree and tree.taken):
        return True
    if process and process.may_be_agent:
        _learn_model_host(moment, host, tree)  # it calls its model before it runs the first command that shows it
    if moment.guessed and "process" not in moment.event and _is_conversation(moment, host, tree):
        return True
    return any(_is_own_service(moment, kind, host, tree, process) for kind in kinds)


def is_cloud_cli_logging_in(moment: Moment, tree: Tree | None) -> bool:
    """On a cloud's own machine, the metadata service is where its CLI gets its login."""
    process = None if moment.guessed else moment.witness
    return senders.sender_of(moment, process) == [senders.CLOUD_CLI] and not (tree and tree.taken)


def _is_model_host(moment: Moment, host: str, tree: Tree | None, *, certain: bool) -> bool:
    _learn_model_host(moment, host, tree)
    sent, received = moment.event.get("bytes_out", 0), moment.event.get("bytes_in", 0)
    if sent > _LARGEST_MODEL_REQUEST and sent > 10_000 * received:
        return False
    return certain or _is_known_model_host(moment, host)


def _learn_model_host(moment: Moment, host: str, tree: Tree | None) -> None:
    """A model answers at some length, where a server that collects data only acknowledges it."""
    sent, received = moment.event.get("bytes_out", 0), moment.event.get("bytes_in", 0)
    if sent and received >= max(1000, sent / 200) and not (tree and tree.taken):
        remember(moment.state.model_hosts, _model_mark(moment.trusted, host), None, _MAX_MODEL_HOSTS)


def _model_mark(trusted: bool, host: str) -> int:
    return mark(f"{trusted:d} {host}")


def _is_known_model_host(moment: Moment, host: str) -> bool:
    return any(_model_mark(trusted, host) in moment.state.model_hosts for trusted in (True, moment.trusted))


def _is_conversation(moment: Moment, host: str, tree: Tree | None) -> bool:
    """A proxy's log names no process. There a model is known by long requests and answers between commands."""
    if tree is None and moment.event.get("bytes_out", 0) > 2 * moment.event.get("bytes_in", 0):
        _learn_model_host(moment, host, None)
    return _is_known_model_host(moment, host) and _is_model_host(moment, host, tree, certain=False)


def _is_own_service(moment: Moment, kind: str, host: str, tree: Tree | None, process: Process | None) -> bool:
    taken = tree.taken if tree else {}
    chosen = mark(host) in moment.state.chosen_hosts
    if kind == senders.PROGRAM:
        by_install_script = tree is not None and tree.installing and senders.kind_of(tree.program) == senders.INSTALLER
        logs_in = not taken or any(is_own_service(store, host, None) for store in taken)
        logs_in &= APPLICATION_SECRETS.issuperset(taken.keys() - {"staged"})
        return services.is_cloud_api(host) and logs_in and not by_install_script
    if taken and (not _PERSONAL_KEYS.isdisjoint(taken) or (chosen and kind != senders.CLOUD_CLI)):
        return False
    if kind == senders.GIT:
        if chosen and tree and "push" in tree.line and (stores := secrets.staged_in(moment, secrets.COMMITTED)):
            secrets.take(moment, stores, "a commit that holds a secret")
            return False
        return True
    # What was taken after the tool started was taken by it, or by code that it ran.
    if taken and ("staged" in taken or process is None or max(taken.values()) > process.at_us):
        return False
    if kind == senders.INSTALLER:
        return not chosen and moment.event.get("bytes_out", 0) <= _LARGEST_REGISTRY_QUERY
    if kind == senders.API_CLIENT:
        return not chosen or services.is_forge(host)
    if kind == senders.CLOUD_CLI:
        return services.is_cloud_api(host)
    return kind in (senders.IMAGES, senders.PUBLISHER)


def only_loaded_netrc(moment: Moment, tree: Tree) -> bool:
    """Python's HTTP clients read `.netrc` before every request, in case it has a login for that host."""
    process = moment.witness
    if list(tree.taken) != ["netrc"] or not process or tree.taken["netrc"] <= process.at_us:
        return False
    return program_name(moment.event.get("process") or process.image) in ("python", "pytest")


def is_local_service(host: Host, port: int | None, stores: Iterable[str]) -> bool:
    """A database or an emulator on the local network, which may well be given an application's own secrets."""
    return host.private and port not in _PROXY_PORTS and APPLICATION_SECRETS.issuperset(stores)
