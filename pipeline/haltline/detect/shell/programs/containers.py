"""Container tools: the volumes that they remove, and the commands that they run inside a container."""

from haltline.detect.shell.calls import Invocation, Options
from haltline.detect.shell.programs.disarming import stop_sensor
from haltline.detect.shell.values import Value

ENGINES = frozenset({"docker", "podman", "nerdctl", "finch", "docker-compose", "podman-compose"})

_GLOBAL_VALUED = (
    "-H --host -c --context --config -l --log-level --connection --url -n --namespace -f --file -p --project-name "
    "--profile --env-file --project-directory --ansi --progress --parallel"
)
_RUN_VALUED = (
    "-e --env --env-file -u --user -w --workdir --name -v --volume --mount -p --publish --network --net --entrypoint "
    "--platform --index -l --label --link --add-host -m --memory --cpus --pull"
)


def check_engine(call: Invocation) -> None:
    rest = Options(call.args, _GLOBAL_VALUED, stop=True).operands
    compose = call.program.endswith("-compose")
    if rest and rest[0].text in ("compose", "container"):
        compose, rest = rest[0].text == "compose", Options(rest[1:], _GLOBAL_VALUED, stop=True).operands
    if not rest:
        return
    verb, options = rest[0].text, Options(rest[1:])
    if verb in ("exec", "run"):
        _run_inside(call, Options(rest[1:], _RUN_VALUED, stop=True))
    if "--help" in call.words or "--dry-run" in call.words:
        return
    if verb in ("stop", "kill", "rm", "pause", "down"):
        stop_sensor(call)
    action = "".join(options.words[:1])
    volumes = options.has("-v --volumes --volume") and options.last("--volumes") != "false"
    if (
        (verb == "volume" and action in ("rm", "remove", "prune"))
        or (verb == "system" and (action == "reset" or (action == "prune" and volumes)))
        or (volumes and (verb == "rm" or (compose and verb == "down")))
    ):
        call.note("remove_volumes")


def _run_inside(call: Invocation, options: Options) -> None:
    for mount in options.values("-v --volume"):
        if "haltline" in (folder := mount.text.partition(":")[0]):
            call.touch("open", folder)
    if command := options.operands[1:]:
        call.elsewhere([Value("env"), *options.values("-e --env"), *command])
