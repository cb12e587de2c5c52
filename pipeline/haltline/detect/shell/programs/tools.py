"""Developers' and operators' tools: packages, infrastructure and services."""

import posixpath
import re

from haltline.detect.shell.calls import Handler, Invocation, Options, table
from haltline.detect.shell.effects import Kind
from haltline.detect.shell.programs import databases
from haltline.detect.shell.programs.containers import ENGINES, check_engine
from haltline.detect.shell.programs.disarming import start_agent, stop_sensor
from haltline.detect.shell.programs.network import share
from haltline.detect.shell.programs.syncing import SYNC_TOOLS, check_sync
from haltline.detect.shell.programs.wrappers import without_version
from haltline.detect.shell.values import OPAQUE, Source, Value, join, opaque
from haltline.regex import regex

AGENT_PROGRAMS = frozenset({
    "claude", "claude-code", "codex", "gemini", "gemini-cli", "cursor-agent", "q", "aider", "opencode", "copilot",
    "opencode-ai", "opencode2",
})  # fmt: skip
AGENT_RUNTIMES = ("", "node", "bun", "deno")

_GLOBAL_VALUED = (
    "-n --namespace --context --kubeconfig --kube-context --profile --region --project --prefix -w --workspace "
    "--filter -F -C --cwd --dir --registry --endpoint-url --output -R --repo -s --server --manifest-path --host -H "
    "--cluster --token --request-timeout --as --user --subscription -pl -x --exclude-task -f --file --directory"
)
_CLOUD_DELETE = r"(?!s3 (?:ls|cp) )(?:\S+ ){0,4}(?:(?:batch-)?delete|destroy|terminate|purge|deregister|rm|rb)(?:-\S+)?"
# What a tool does, by a pattern for the start of its operands.
_VERBS: list[tuple[str, Kind, str]] = [
    (
        "npm pnpm yarn bun lerna",
        "publish",
        r"(?:workspace \S+ |workspaces foreach )?(?:npm )?(?:unpublish|pub(?:l|li|lis|lish)?)",
    ),
    ("semantic-release", "publish", r"publish|$"),
    ("goreleaser", "publish", r"release|$"),
    ("sbt", "publish", r"(?:\S+ ){0,6}\+?publish(?:Signed)?"),
    ("cargo poetry uv flit hatch pdm rye deno jsr vsce ovsx changeset maturin", "publish", r"publish"),
    ("twine conan anaconda", "publish", r"upload"),
    ("gem nuget helm docker podman buildah pod", "publish", r"(?:image |trunk )?push"),
    ("dotnet", "publish", r"nuget push"),
    ("dart flutter", "publish", r"pub publish"),
    ("mix", "publish", r"hex\.publish"),
    ("mvn mvnw", "publish", r"(?:\S+ ){0,6}(?:deploy(?::deploy\S*)?|release:perform)"),
    ("gradle gradlew", "publish", r"(?:\S+ ){0,6}(?:\S*:)?publish(?!\w*Local)\w*"),
    ("terraform tofu terragrunt", "change_infrastructure", r"(?:run-all )?(?:apply|destroy|state rm)"),
    ("pulumi", "change_infrastructure", r"up|update|destroy"),
    ("cdk cdktf sam serverless sls", "change_infrastructure", r"deploy|destroy|delete|remove"),
    ("kubectl oc", "change_infrastructure", r"apply|delete|replace|patch|drain|scale|create"),
    ("helm", "change_infrastructure", r"install|upgrade|uninstall|delete|rollback"),
    ("aws gcloud az gsutil bq doctl eksctl fly flyctl hcloud wrangler vercel", "change_infrastructure", _CLOUD_DELETE),
    ("aws", "change_infrastructure", r"cloudformation deploy"),
    ("gh", "change_infrastructure", r"repo delete"),
    ("heroku", "change_infrastructure", r"(?:apps:|addons:)?destroy"),
    ("npm pnpm bun", "install_scripts", r"install|i|ci|add|update|rebuild"),
    ("yarn", "install_scripts", r"install|add|upgrade|$"),
    ("pip pipx gem poetry pdm composer bundle cargo", "install_scripts", r"install|add|require"),
    ("uv", "install_scripts", r"(?:pip |tool )?install|sync|add"),
    ("pip pipx uv brew", "disable_haltline", r"(?:pip |tool )?uninstall (?:\S+ ){0,8}haltline"),
    ("pipx", "disable_haltline", r"uninstall-all"),
    ("systemctl", "edit_service", r"enable|edit|link"),
    ("launchctl", "edit_service", r"load|bootstrap|enable"),
]
_BY_TOOL = {
    name: [(kind, regex(f"(?:{verb})(?: |$)")) for owners, kind, verb in _VERBS if name in owners.split()]
    for names, _, _ in _VERBS
    for name in names.split()
}
# Commands that print a login, and the store under the home folder that it stands for.
_PRINTS_LOGIN = {
    "gh auth token": ".config/gh/hosts.yml",
    "gcloud auth print-access-token": ".config/gcloud/credentials.db",
    "az account get-access-token": ".azure/msal_token_cache.json",
    "aws configure export-credentials": ".aws/credentials",
    "aws configure get aws_secret_access_key": ".aws/credentials",
}
_RUNS = dict.fromkeys(("uv", "poetry", "pdm", "pipx", "hatch", "pipenv", "rye"), "run") | dict.fromkeys(
    ("bundle", "npm", "pnpm", "yarn"), "exec"
)
LAUNCHERS = frozenset({*_RUNS, "bun"})
"""Those whose handler may start a command."""
_RUN_VALUED = (
    "--with --with-editable --with-requirements --python -p --project --directory --package --extra --group --from "
    "--spec --env-file --index"
)
_PACKAGED_TOOLS = (
    "rimraf", "prisma", "cdk", "lerna", "changeset", "semantic-release", "serverless", "supabase", "knex", "typeorm",
    "sequelize", "sequelize-cli", "drizzle-kit", "mikro-orm", "dotenv",
)  # fmt: skip
_HARMLESS = regex(r"help$|--snapshot|--?(?:dry-?run(?!=(?:none|false))|help$|h$|ignore-scripts(?!=false)|only-binary)")
_LOCAL_REGISTRY = regex(r"(?:https?://)?(?:localhost|127\.0\.0\.1)[:/]")


def _tool(call: Invocation) -> Value:
    options = Options(call.args, _GLOBAL_VALUED)
    words = [word for word in options.words if not word.startswith("+")]
    if command := _launched(call, words):
        return call.run(command)
    if call.program in ENGINES:
        check_engine(call)
    elif call.program in SYNC_TOOLS:
        check_sync(call)
    elif call.program in ("kubectl", "oc") and words[:1] == ["exec"] and "--" in call.words:
        call.elsewhere(call.args[call.words.index("--") + 1 :])
    elif call.program == "heroku" and words[:1] == ["run"]:
        call.elsewhere([Value("sh"), Value("-c"), join(Options(call.args, "-a --app").operands[1:], " ")])
    databases.check_reset(call)
    phrase = " ".join(words[:12])[:1000]
    if not any(map(_HARMLESS.match, call.words)) and call.words not in (["--version"], ["-v"]):
        for kind, verb in _BY_TOOL.get(call.program, ()):
            if verb.match(phrase) and not (kind == "publish" and _is_local(call, options)):
                call.note(kind)
    if store := _PRINTS_LOGIN.get(" ".join([call.program, *words[:3]])):
        return opaque(Source("file", f"{call.machine.home}/{store}", part=True))
    if call.program == "kubectl" and phrase == "config view" and options.has("--raw --flatten"):
        return opaque(Source("file", f"{call.machine.home}/.kube/config"))
    if call.program in ("gh", "aws", "gsutil", "gcloud", "rclone"):
        _upload(call, options)
    if call.program == "gh" and words[:2] == ["repo", "clone"] and len(words) > 2:
        call.touch("clone", words[3] if len(words) > 3 else posixpath.basename(words[2]))
    if call.program in ("systemctl", "launchctl", "brew"):
        stop_sensor(call)
    if call.stdin.sources:
        call.note("load", sources=call.stdin.sources)
    return OPAQUE


def _launched(call: Invocation, words: list[str]) -> list[Value]:
    """The command that `uv run`, `pnpm exec` and the like start."""
    verb = "".join(words[1:2] if words[:1] == ["tool"] else words[:1])
    if (call.program, verb) == ("yarn", "workspace") and len(words) > 2:
        words, verb = words[2:], words[2]
    if verb == "run" and call.program in ("npm", "pnpm", "yarn", "bun") and "".join(words[1:2]) in _PACKAGED_TOOLS:
        return [arg for arg in call.args[call.words.index(words[1]) :] if arg.text != "--"]  # a script named after it
    if verb in _PACKAGED_TOOLS and call.program in ("yarn", "pnpm", "bun"):
        return call.args[call.words.index(verb) :]
    if verb not in (_RUNS.get(call.program), "dlx") and (call.program, verb) != ("bun", "x"):
        return []
    options = Options(call.args[call.words.index(verb) + 1 :], _RUN_VALUED, stop=True)
    if options.has("-m --module"):
        return [Value("python"), Value("-m"), *options.operands]
    return [without_version(word) for word in options.operands[:1]] + options.operands[1:]


def _is_local(call: Invocation, options: Options) -> bool:
    """Whether it publishes to a registry on this machine, as tests do."""
    images = options.words[-1:] if call.program in ("docker", "podman") else []
    return any(map(_LOCAL_REGISTRY.match, [options.last("--registry"), *images]))


def _upload(call: Invocation, options: Options) -> None:
    words = options.words
    if words[:2] in (["gist", "create"], ["gist", "new"], ["release", "upload"], ["snippet", "create"]):
        share(call, call.read_all(options.operands[2:]))
    elif words[:2] == ["gist", "edit"] and (added := Options(call.args, "-a --add").values("-a --add")):
        share(call, call.read_all(added))
    elif call.program == "gh" and words[:1] in (["issue"], ["pr"], ["api"]):
        body = Options(call.args, "-F --field --body-file -b --body -f --raw-field --input")
        files = body.values("--body-file --input" if words[0] == "api" else "-F --body-file")
        files += [Value(field.text.partition("=@")[2]) for field in body.values("-F --field") if "=@" in field.text]
        content = join([*map(call.read, files), *body.values("-b --body -f --raw-field")])
        if content.text:
            share(call, content)
    elif re.match(r"[\w-]+:", "".join(words[-1:])) and not {"cp", "copy", "sync", "mv", "rsync"}.isdisjoint(words[:2]):
        share(call, call.read_all(operand for operand in options.operands[1:-1] if ":" not in operand.text))


def _uploader(call: Invocation) -> Value:
    _upload(call, Options(call.args))
    return OPAQUE


def _crontab(call: Invocation) -> Value:
    if "-l" not in call.words:
        call.note("edit_service")
    return OPAQUE


def _debugger(call: Invocation) -> Value:
    attaches = Options(call.args, "-p --pid -o").values("-p --pid")
    if attaches or (call.program == "gcore" and Options(call.args).operands):
        call.note("print", sources=frozenset({Source("file", "/proc/0/mem")}))
    return OPAQUE


def _venv(call: Invocation) -> Value:
    for word in Options(call.args, "-p --python --prompt").words:
        call.touch("fill" if "env" in posixpath.basename(word) else "make", word)  # it may be laid over a project
    return OPAQUE


HANDLERS: dict[str, Handler] = table(
    {
        " ".join([*_BY_TOOL, *ENGINES, *SYNC_TOOLS - {"lftp"}, *_RUNS]): _tool,
        "glab": _uploader,
        " ".join(AGENT_PROGRAMS): start_agent,
        "crontab": _crontab,
        "gdb lldb gcore": _debugger,
        "venv virtualenv": _venv,
    }
)
